"""Decides when, and on which thread, a request runs."""
