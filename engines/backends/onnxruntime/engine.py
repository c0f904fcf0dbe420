"""Runs a model with ONNX Runtime on the CPU."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnxruntime as ort

from engines.backends.onnxruntime.backend import TRAITS
from engines.backends.onnxruntime.session import (
    CANNOT_LOAD,
    CANNOT_RUN,
    ArraySession,
    Switches,
    session_options,
    translate,
)
from engines.datatypes import Array
from engines.errors import BadInput, ModelRefused
from engines.rewrites.saturation import for_this_processor


class OnnxRuntimeEngine:
    traits = TRAITS
    concurrency = 1  # One run already uses every core.

    def __init__(self, path: Path, threads: int = 0) -> None:
        """`threads` is this process's share of the cores, or 0 for all."""
        self._session = ArraySession(path, lambda model: _open(model, path.parent, threads))
        self._switches = Switches()

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        try:
            return self._session.run(inputs, outputs, self._switches.mine())
        except Exception as error:
            raise translate(error, BadInput, CANNOT_RUN) from None

    def interrupt(self, thread: int) -> None:
        self._switches.interrupt(thread)

    def close(self) -> None:
        self._session.close()


def _open(model: Path | bytes, folder: Path, threads: int) -> "ort.InferenceSession":
    model = for_this_processor(model)
    options = session_options(model, folder, threads)
    try:
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exception types share no base.
        raise translate(error, ModelRefused, CANNOT_LOAD) from None
    session.disable_fallback()
    return session
