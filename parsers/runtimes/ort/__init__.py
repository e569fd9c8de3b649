"""ONNX Runtime's releases: what the CPU provider of each one registers, and what it refuses."""
