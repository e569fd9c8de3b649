"""What tells a GGUF file, apart from its parser, which other formats' checks need not load."""

MAGIC = b"GGUF"
