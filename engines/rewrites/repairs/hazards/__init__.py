"""Finds the places where one of ONNX Runtime's fusions would change a result."""
