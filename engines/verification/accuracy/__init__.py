"""How far a model's answers are from those of its float form, or of the live version."""
