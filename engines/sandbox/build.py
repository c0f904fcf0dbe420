"""Builds a plan."""

import time

from engines.backends.tensorrt.builder import build_plan
from engines.backends.tensorrt.plans import BuildRefused
from engines.records.progress import OnProgress, Progress
from engines.sandbox.steps import Build, BuildResult


def run(step: Build, on_progress: OnProgress) -> BuildResult:
    def report(phase: str, done: int, total: int) -> None:
        on_progress(Progress(phase=phase, done=done, total=total))

    timings = step.timing_cache.read_bytes() if step.timing_cache.exists() else None
    started = time.monotonic()
    try:
        built = build_plan(step.model, step.request, step.machine, report, timings)
    except BuildRefused as refusal:
        return BuildResult(seconds=time.monotonic() - started, findings=refusal.findings)
    seconds = time.monotonic() - started
    step.plan.write_bytes(built.plan)
    if built.timing_cache:
        step.timing_cache.write_bytes(built.timing_cache)
    return BuildResult(seconds=seconds, findings=built.findings, placement=built.placement)
