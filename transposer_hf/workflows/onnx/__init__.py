"""Writing and running ONNX graphs."""
