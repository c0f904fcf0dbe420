"""ONNX Runtime on a GPU, through its CUDA provider."""

NAME = "CUDAExecutionProvider"
