"""Triton's model repository: its layout, its configurations, and its load requests."""
