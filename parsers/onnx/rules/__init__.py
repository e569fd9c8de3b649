"""Shape rules and costs that onnx's own inference lacks. All work on partly known shapes."""
