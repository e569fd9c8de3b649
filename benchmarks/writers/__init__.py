"""Each module has `write(size, folder, **options)`, which writes a model without holding it in memory."""
