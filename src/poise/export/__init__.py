"""ONNX export, quantization and agreement checks."""
