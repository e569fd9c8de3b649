"""What is known of torch's operators: argument names, categories, shapes and cost."""
