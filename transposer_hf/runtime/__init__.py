"""Running a finished model: batches, the predictor, ONNX graphs and timing."""
