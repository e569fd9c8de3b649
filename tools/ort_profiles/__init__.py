"""Lists what each release of onnxruntime loads, for parsers/runtimes/ort. Run it with `make ort-profiles`."""
