"""Checks a graph, and runs its stages on the CPU, whatever they are meant for."""

from contextlib import closing

import numpy as np
import onnx
import onnxruntime

from engines import pipeline
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.staged import OpenStage, StagedEngine
from engines.graph.saving import save
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.report import Finding, Refusal
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from engines.rewrites.repairs import adapt_for_onnxruntime


def check(folder, model, refused=(), target="tensorrt-rtx", **options):
    """`refused` are nodes that the builder is said to refuse."""
    onnx.save(model, path := folder / "uploaded.onnx")
    submission = Submission(files=ModelFiles(path), options=Options(**options))
    findings = [
        Finding(severity="error", code="builder-refused", node=name, message="No.")
        for name in refused
    ]
    refusals = [Refusal(findings=findings, nodes=list(refused))] if refused else []
    return pipeline.check(submission, TARGETS[target], refusals)


def layout(report):
    return [(stage.backend, stage.nodes) for stage in report.stages]


class Watched(OnnxRuntimeEngine):
    """Requires that what a plan would get lies within the ranges that it would be built for."""

    def __init__(self, part, folder):
        super().__init__(save(adapt_for_onnxruntime(part.model)[0], folder))
        self._profile = part.profiles[0] if part.on_target else {}
        assert not part.on_target or set(self._profile) == set(_names(part.model.graph.inputs))

    def run(self, inputs, outputs):
        for name, bounds in self._profile.items():
            assert np.all(bounds.min <= np.array(inputs[name].shape)), name
            assert np.all(bounds.max >= np.array(inputs[name].shape)), name
            if values := bounds.values:
                given = inputs[name].ravel()
                assert np.all((values.min <= given) & (given <= values.max)), name
        return super().run(inputs, outputs)


def run_stages(folder, checked, feeds):
    steps = [
        OpenStage(
            Watched(part, folder / str(index)),
            _names(part.model.graph.inputs),
            _names(part.model.graph.outputs),
        )
        for index, part in enumerate(checked.graphs.staged.parts)
    ]
    with closing(StagedEngine(steps)) as engine:
        return [engine.run(feed, _names(checked.report.outputs)) for feed in feeds]


def unoptimised(model):
    """ONNX Runtime on the file as it is, with none of our code in between."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _names(values):
    return [value.name for value in values]
