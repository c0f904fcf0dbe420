"""The reference evaluator, which runs a graph on NumPy, and its kernels."""
