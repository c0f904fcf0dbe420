"""The life cycle of model versions."""
