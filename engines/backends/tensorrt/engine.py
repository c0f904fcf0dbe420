"""Runs a plan on a GPU or a DLA. Importing this loads TensorRT."""

import threading
import traceback
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

from engines.backends.base import DeviceArray
from engines.backends.gpu.runtime import checked, choose_gpu, cudart
from engines.backends.machine import Machine
from engines.backends.tensorrt import cores, variants
from engines.backends.tensorrt.interface import Interface
from engines.backends.tensorrt.kernels import KernelCache
from engines.backends.tensorrt.lane import Lane, setup_of
from engines.backends.tensorrt.library import LOGGER, Log, start, trt
from engines.backends.tensorrt.plans import TRAITS
from engines.datatypes import Array
from engines.errors import BadInput, EngineError, MachineFault, OutOfMemory, StalePlan
from engines.records.report import Port, Profile

# The faults in a plan's header that building it again would not cure.
_MACHINE_FAULTS = {
    "INSUFFICIENT_GPU_MEMORY": (OutOfMemory, "The GPU has too little memory for the plan."),
    "UNSUPPORTED_CC": (MachineFault, "This TensorRT does not support the GPU."),
    "OLD_CUDA_DRIVER": (MachineFault, "NVIDIA's driver is too old for the plan; update it."),
    "OLD_CUDA_RUNTIME": (MachineFault, "The CUDA runtime is too old for the plan; update it."),
}


class TensorRTEngine:
    """A plan, loaded and warmed up, behind the interface of its ONNX file.

    Args:
        profiles: Those that the plan was built with.
        edges: The file's shape of each input and output whose reshape was cut off the graph.
        dla_loadables: How many subgraphs the plan has on the DLA.
        dla_core: By default the less loaded one.
        contexts: How many requests can be in flight. Each has its own activations and buffers.
        cuda_graphs: Whether to replay a CUDA graph while a context's shapes stay the same.
        kernel_cache: A file for the kernels of a TensorRT that compiles them at load.

    Raises:
        StalePlan: Build it again.
        OutOfMemory: The GPU or the DLA core has no room. Nothing stays allocated.
        DeviceLost: The process must end.
    """

    traits = TRAITS

    def __init__(
        self,
        plan: bytes,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        machine: Machine,
        *,
        profiles: Sequence[Profile] = (),
        edges: Mapping[str, Sequence[int]] | None = None,
        dla_loadables: int = 0,
        dla_core: int | None = None,
        contexts: int = 2,
        cuda_graphs: bool = False,
        kernel_cache: Path | None = None,
    ) -> None:
        if machine.gpu is None:
            raise MachineFault(machine.advice)
        self._gpu, self._release = machine.gpu.index, machine.release
        # A DLA core runs one job at a time, and a second context would load the subgraphs again.
        self.concurrency = 1 if dla_loadables else max(contexts, 1)
        self.dla_core: int | None = None
        self._idle: list[Lane] = []
        self._returned = threading.Condition()
        self._kernels: KernelCache | None = None
        self._cleanup = ExitStack()
        try:
            choose_gpu(self._gpu)
            if dla_loadables:
                self.dla_core = cores.claim(dla_loadables, machine.dla_cores, dla_core)
                self._cleanup.callback(cores.release, dla_loadables, self.dla_core)
            self._load(plan)
            self._interface = Interface(self._engine, inputs, outputs, profiles, edges or {})
            if self._release.compiles_at_load:
                self._kernels = KernelCache(self._engine, kernel_cache)
                self._cleanup.callback(self._kernels.close)
            for _ in range(self.concurrency):
                self._add_lane(cuda_graphs and not dla_loadables)
            activations = self.concurrency * self._engine.device_memory_size_v2
            self.device_bytes: int = len(plan) + activations
            self._warm_up()
            self._save_kernels()
        except BaseException as error:
            # TensorRT frees an object with its last reference, and the traceback holds some.
            traceback.clear_frames(error.__traceback__)
            self._cleanup.close()
            raise

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        profile, arrays = self._interface.feed(inputs)
        choose_gpu(self._gpu)
        with self._borrow(setup_of(self._interface, profile, arrays)) as lane:
            return cast("list[Array]", lane.run(profile, arrays, outputs))  # Nothing is kept.

    def run_on_device(
        self,
        inputs: Mapping[str, Array | DeviceArray],
        outputs: Sequence[str],
        keep: Container[str],
        borrowed: ExitStack,
    ) -> Sequence[Array | DeviceArray]:
        """An output comes to the host all the same if it is empty, or is cast or computed there."""
        choose_gpu(self._gpu)
        if needed := self._interface.needed_on_host(inputs):
            with self._borrow(None) as lane:
                inputs = {**inputs, **{name: lane.fetch(array) for name, array in needed.items()}}
        profile, arrays = self._interface.feed(inputs)
        with ExitStack() as held:
            lane = held.enter_context(self._borrow(setup_of(self._interface, profile, arrays)))
            results = lane.run(profile, arrays, outputs, keep)
            if any(isinstance(result, DeviceArray) for result in results):
                borrowed.callback(held.pop_all().close)
        return results

    def close(self) -> None:
        with self._cleanup:
            choose_gpu(self._gpu)
            self._save_kernels()  # New shapes have brought new ones.

    def _save_kernels(self) -> None:
        if self._kernels:
            self._kernels.save()

    def _load(self, plan: bytes) -> None:
        with LOGGER.listening() as log:
            self._runtime = start(trt.Runtime)
            self._cleanup.callback(delattr, self, "_runtime")
            if self.dla_core is not None:
                self._runtime.DLA_core = self.dla_core
            if self._release.judges_plans:
                for fault in variants.diagnose_plan(self._runtime, plan):
                    if fault in _MACHINE_FAULTS:
                        kind, message = _MACHINE_FAULTS[fault]
                        raise kind(message)
            engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise _load_failure(log, StalePlan, f"{self._release.title} cannot load the plan")
        self._engine = engine
        self._cleanup.callback(delattr, self, "_engine")

    def _add_lane(self, cuda_graphs: bool) -> None:
        built_in = cuda_graphs and self._release.captures_graphs_itself
        # Where a failed change of profile would crash the process, no request may cause one.
        count = self._engine.num_optimization_profiles if self._release.crashes_on_refusals else 1
        contexts = [self._create_context(built_in, shares_memory=count > 1) for _ in range(count)]
        lane = Lane(contexts, self._interface, capture=cuda_graphs and not built_in)
        self._cleanup.callback(lane.close)
        if count > 1:
            lane.assign_profiles(self._engine.device_memory_size_v2)
        self._idle.append(lane)

    def _create_context(self, captures: bool, *, shares_memory: bool) -> "trt.IExecutionContext":
        with LOGGER.listening() as log:
            if self._kernels:
                kept: list[object] = []
                self._cleanup.callback(kept.clear)
                context = variants.create_compiling_context(
                    self._engine, self._kernels.native, captures, kept
                )
            elif shares_memory:
                strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
                context = self._engine.create_execution_context(strategy)
            else:
                context = self._engine.create_execution_context()
        if context is None:
            raise _load_failure(log, MachineFault, "TensorRT cannot create an execution context")
        return context

    def _warm_up(self) -> None:
        """Load the kernels and allocate the usual buffers before the first request needs them."""
        for profile, arrays in reversed(self._interface.examples()):
            for lane in self._idle:
                with suppress(BadInput):  # Zeros are not a valid input of every model.
                    lane.run(profile, arrays, list(self._interface.outputs))

    @contextmanager
    def _borrow(self, setup: Hashable) -> Iterator[Lane]:
        """An idle lane: one that is set up for the request, or else the one idle for longest."""
        with self._returned:
            self._returned.wait_for(lambda: self._idle)
            ready = (lane for lane in reversed(self._idle) if lane.setup == setup)
            lane = next(ready, self._idle[0])
            self._idle.remove(lane)
        try:
            yield lane
        finally:
            with self._returned:
                self._idle.append(lane)
                self._returned.notify()


def _load_failure(log: Log, kind: type[EngineError], lead: str) -> EngineError:
    # TensorRT only logs what CUDA told it. Asking CUDA again shows whether that was sticky.
    checked(cudart.cudaFree(0), "loading the plan")
    if log.out_of_memory:
        return OutOfMemory("The GPU ran out of memory while loading the plan.")
    return (MachineFault if log.cuda_failed else kind)(f"{lead}: {log.cause}.")
