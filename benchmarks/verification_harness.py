"""Verifies a model on ONNX Runtime the way a build does, for the benchmarks and the tests."""

import itertools
from pathlib import Path

from engines.backends.build_request import BuildRequest
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.tensorrt.machine import probe
from engines.graph import intake, saving
from engines.profiles import choose_ranges
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.targets import TARGETS
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rules import infer
from engines.verification.verifier import verify

RTX = TARGETS["tensorrt-rtx"]


def load(path: Path):
    return intake.load(ModelFiles(path)).model


def default_profiles(model, options=None):
    return choose_ranges(model, infer(model), options or Options(), RTX).profiles


def onnxruntime_opener(folder: Path, threads: int = 0):
    """A function that loads a graph on ONNX Runtime."""
    numbers = itertools.count()
    return lambda model: OnnxRuntimeEngine(saving.save(model, folder / str(next(numbers))), threads)


def verify_on_onnxruntime(model, folder: Path, sample=None, options=None, **keywords):
    """Raises ModelRefused if ONNX Runtime cannot load the model."""
    candidate, _ = adapt_for_onnxruntime(model)
    reopen, options = onnxruntime_opener(folder), options or Options()
    profiles = default_profiles(model, options)
    return verify(
        model,
        candidate,
        reopen(candidate),
        reopen,
        profiles,
        options,
        [sample] if sample else [],
        **keywords,
    )


def plan_bytes(model, profiles, folder: Path) -> int:
    """The size of the plan that the installed TensorRT builds."""
    from engines.backends.tensorrt.builder import build_plan

    request = BuildRequest(profiles=profiles)
    return len(build_plan(saving.save(model, folder), request, probe()).plan)
