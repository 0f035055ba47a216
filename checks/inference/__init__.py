"""ONNX models, and ONNX Runtime's options."""
