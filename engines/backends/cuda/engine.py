"""Runs a model with ONNX Runtime on a GPU."""

import traceback
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import LifoQueue
from typing import cast

import onnxruntime as ort

from engines.backends.base import DeviceArray
from engines.backends.cuda.binding import BoundSession, can_bind
from engines.backends.cuda.failures import sort_error
from engines.backends.cuda.lane import Lane
from engines.backends.cuda.needs import needs_of
from engines.backends.cuda.provider import TRAITS
from engines.backends.cuda.session import open_session
from engines.backends.gpu.runtime import choose_gpu
from engines.backends.machine import Gpu
from engines.backends.onnxruntime.session import CANNOT_RUN, ArraySession, Switches, session_options
from engines.datatypes import Array
from engines.errors import BadInput, OutOfMemory

_ALIGNMENT = 256
Tensors = Mapping[str, Array | DeviceArray]


class CudaEngine:
    """One session, and so one copy of the weights, for all the requests in flight.

    Args:
        path: A graph that `kernels.adapt` has been over. In any other, bad indices go unnoticed.
        contexts: How many requests can be in flight.
        threads: For nodes on the CPU: this process's share of the cores, or 0 for all.

    Raises:
        ModelRefused: ONNX Runtime cannot load the graph.
        MachineFault: The provider does not start, or has no memory. Nothing stays allocated.
    """

    traits = TRAITS

    def __init__(self, path: Path, gpu: Gpu, *, contexts: int, threads: int = 0) -> None:
        self.concurrency = max(contexts, 1)
        self._path, self._gpu, self._threads = path, gpu, threads
        self._switches = Switches()
        # The lane that was used last has the buffers that fit.
        self._idle: LifoQueue[Lane] = LifoQueue()
        self._cleanup = ExitStack()
        try:
            choose_gpu(self._gpu.index)
            self._session = self._load()
            self._cleanup.callback(self._session.close)
            self.device_bytes = needs_of(path).weight_bytes
            for _ in range(self.concurrency):
                self._cleanup.callback((lane := Lane()).close)
                self._idle.put(lane)
        except BaseException as error:
            # A session frees its memory with its last reference, and the traceback holds some.
            traceback.clear_frames(error.__traceback__)
            self._cleanup.close()
            raise

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        with ExitStack() as held:
            return cast(list[Array], self.run_on_device(inputs, outputs, (), held))

    def run_on_device(
        self, inputs: Tensors, outputs: Sequence[str], keep: Container[str], borrowed: ExitStack
    ) -> Sequence[Array | DeviceArray]:
        """What is kept lies in the provider's arena, so no context waits for `borrowed`."""
        options, names = self._switches.mine(), list(dict.fromkeys(outputs))
        choose_gpu(self._gpu.index)
        with self._borrow() as lane, ExitStack() as held:
            results = self._compute(self._place(inputs, lane), names, options, held)
            on_device = {n: t for n, t in results.items() if isinstance(t, DeviceArray)}
            # An output that is an input lies in the lane's buffer, which the next request takes.
            leaving = {
                name: tensor
                for name, tensor in on_device.items()
                if name not in keep or name in inputs or tensor.address % _ALIGNMENT
            }
            results = {**results, **lane.download(leaving)}
            if len(leaving) < len(on_device):
                borrowed.enter_context(held.pop_all())
        return [results[name] for name in outputs]

    def interrupt(self, thread: int) -> None:
        self._switches.interrupt(thread)

    def close(self) -> None:
        with self._cleanup:
            choose_gpu(self._gpu.index)

    def _load(self) -> BoundSession | ArraySession:
        session = self._open(self._path)
        if can_bind(session):
            return BoundSession(session, self._gpu.index)
        del session  # So that the weights are not on the GPU twice.
        return ArraySession(self._path, self._open)

    def _open(self, model: Path | bytes) -> "ort.InferenceSession":
        options = session_options(model, self._path.parent, self._threads)
        return open_session(model, options, self._gpu, needs_of(self._path))

    @contextmanager
    def _borrow(self) -> Iterator[Lane]:
        lane = self._idle.get()
        try:
            yield lane
        except BaseException:
            lane.stream.synchronize()  # The next request must find it idle.
            raise
        finally:
            self._idle.put(lane)

    def _place(self, inputs: Tensors, lane: Lane) -> Tensors:
        """Move each input to where the session reads it."""
        wanted = self._session.device_inputs if isinstance(self._session, BoundSession) else ()
        up, down = {}, {}
        for name, tensor in inputs.items():
            if isinstance(tensor, DeviceArray):
                if name not in wanted:
                    down[name] = tensor
            elif name in wanted:
                up[name] = tensor
        return {**inputs, **lane.download(down), **lane.upload(up)}

    def _compute(
        self, inputs: Tensors, outputs: list[str], options: "ort.RunOptions", held: ExitStack
    ) -> Tensors:
        try:
            return self._attempt(inputs, outputs, options, held)
        except OutOfMemory:
            # The arena may be full of free blocks that earlier shapes left, each too small.
            self._shrink_arena(inputs, outputs)
        try:
            return self._attempt(inputs, outputs, options, held)
        except OutOfMemory:
            self._shrink_arena(inputs, outputs)  # Other models can use what this request took.
            raise

    def _attempt(
        self, inputs: Tensors, outputs: list[str], options: "ort.RunOptions", held: ExitStack
    ) -> Tensors:
        try:
            if isinstance(self._session, BoundSession):
                return self._session.run(inputs, outputs, options, held)
            arrays = self._session.run(cast(Mapping[str, Array], inputs), outputs, options)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They would keep the session alive.
            raise sort_error(error, BadInput, CANNOT_RUN) from None
        return dict(zip(outputs, arrays, strict=True))

    def _shrink_arena(self, inputs: Tensors, outputs: list[str]) -> None:
        """Give free blocks back to CUDA. Only a run can ask for that, so one is stopped at once."""
        options = ort.RunOptions()
        options.terminate = True
        device = f"gpu:{self._gpu.index}"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", device)
        with suppress(BadInput, OutOfMemory), ExitStack() as held:
            self._attempt(inputs, outputs, options, held)
