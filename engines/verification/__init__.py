"""Runs a backend beside the reference, and measures a model's accuracy."""
