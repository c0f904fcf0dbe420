"""Chooses the ranges of input shapes that an engine is built for."""

from engines.profiles.choosing import Ranges, choose_ranges, declare_ranks

__all__ = ["Ranges", "choose_ranges", "declare_ranks"]
