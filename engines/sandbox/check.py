"""Judges a model, and keeps nothing."""

from engines import pipeline
from engines.records.progress import OnProgress
from engines.records.report import Report
from engines.sandbox.steps import Check


def run(step: Check, on_progress: OnProgress) -> Report:
    return pipeline.check(step.submission, step.target, on_progress=on_progress).report
