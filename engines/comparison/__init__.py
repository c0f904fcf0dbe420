"""Decides whether two results of one graph agree, and which differences are no fault."""
