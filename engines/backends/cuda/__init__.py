"""ONNX Runtime on a GPU, through its CUDA provider."""
