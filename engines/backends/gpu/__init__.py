"""What every backend on a GPU needs: the CUDA runtime, memory and sensors."""
