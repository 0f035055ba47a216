"""ONNX models: running them to benchmark, tune and size the batch."""
