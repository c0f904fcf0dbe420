"""Refuses an upload that no retry could mend. It imports little, since the upload waits for it."""

from engines.graph.reading import read_proto
from engines.records.progress import OnProgress
from engines.sandbox.steps import Admit, Admitted


def run(step: Admit, _: OnProgress) -> Admitted:
    asked = step.submission
    asked.check_complete()
    if asked.samples or asked.companions or asked.options.has_ranges or asked.options.keep_fp32:
        from engines import pipeline

        pipeline.check_names(asked)
    else:
        read_proto(asked.files)
    return Admitted()
