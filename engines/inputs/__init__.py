"""The inputs that a model is tried on: the user's samples, and generated cases."""
