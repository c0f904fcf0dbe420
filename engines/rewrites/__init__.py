"""Changes to a graph: repairs, and conversions of precision."""
