"""The data that the steps pass on and store. The serving process imports it without onnx."""
