"""Judges a model, and keeps nothing."""

from engines import pipeline
from engines.jobs.steps import Check, OnProgress
from engines.report import Report


def run(step: Check, _: OnProgress) -> Report:
    return pipeline.check(step.submission, step.target).report
