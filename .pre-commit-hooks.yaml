- id: weighbridge
  name: weighbridge
  description: Audit the models whose files have changed.
  entry: weighbridge check --allow-none
  language: python
  require_serial: true
  files: '(?i)(\.(onnx|onnx[._]data|ort|param|bin|ncnn|ncnnmodel|pt|pth|ptl|t7|safetensors|gguf)|(^|/)model\.json)$'
