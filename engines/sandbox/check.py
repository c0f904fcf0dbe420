"""Judges a model, and keeps nothing."""

from engines import pipeline
from engines.records.report import Report
from engines.sandbox.steps import Check, OnProgress


def run(step: Check, _: OnProgress) -> Report:
    return pipeline.check(step.submission, step.target).report
