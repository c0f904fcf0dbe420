"""Runs a model with ONNX Runtime on the CPU."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import thread_time

import onnxruntime as ort

from engines.backends.onnxruntime import TRAITS
from engines.backends.onnxruntime.arena import shrink_arena, use_shared_arena
from engines.backends.onnxruntime.session import (
    CANNOT_LOAD,
    CANNOT_RUN,
    ArraySession,
    Switches,
    is_out_of_memory,
    session_options,
    translate,
)
from engines.datatypes import Array
from engines.errors import BadInput, EngineError, ModelRefused
from engines.resources import file_stamps, usable_cores
from engines.rewrites.saturation import for_this_processor

_LONG_SECONDS = 0.001


class OnnxRuntimeEngine:
    traits = TRAITS
    concurrency = 1  # One run already uses every core.

    def __init__(self, path: Path, threads: int = 0, *, wait_with: Sequence[Path] = ()) -> None:
        """`threads` is this process's share of the cores, or 0 for all.

        A session keeps its threads while it is idle. Given all its files in `wait_with`, the model
        has none until a run has taken long enough to gain by them, and is then loaded again.
        """
        self._path, self._threads, self._switches = path, threads, Switches()
        self._lacks_threads = bool(wait_with) and (threads or usable_cores()) > 1
        self._files, self._stamps = wait_with, file_stamps(wait_with)
        self._session = self._start(1 if self._lacks_threads else threads)

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        started = thread_time() if self._lacks_threads else 0
        try:
            results = self._session.run(inputs, outputs, self._switches.mine())
        except Exception as error:
            if is_out_of_memory(error):
                with suppress(Exception):  # Or the arena would next grow by what it was refused.
                    shrink_arena()
            raise translate(error, BadInput, CANNOT_RUN) from None
        if self._lacks_threads and thread_time() - started > _LONG_SECONDS:
            self._lacks_threads = False
            # One thread gives the same answers. Files that have changed since may not.
            if self._stamps and file_stamps(self._files) == self._stamps:
                with suppress(EngineError):
                    self._session = self._start(self._threads)
        return results

    def interrupt(self, thread: int) -> None:
        self._switches.interrupt(thread)

    def close(self) -> None:
        self._session.close()

    def _start(self, threads: int) -> ArraySession:
        return ArraySession(self._path, lambda model: _open(model, self._path.parent, threads))


def _open(model: Path | bytes, folder: Path, threads: int) -> "ort.InferenceSession":
    model = for_this_processor(model)
    options = session_options(model, folder, threads)
    try:
        use_shared_arena(options)
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exception types share no base.
        raise translate(error, ModelRefused, CANNOT_LOAD) from None
    session.disable_fallback()
    return session
