"""TensorRT's runtime and engine."""

import json
import weakref
from types import SimpleNamespace

import tensorrt_rtx as trt

from tests.doubles import plans
from tests.doubles.context import Context
from tests.doubles.cuda import Resource

_ACTIVATION_BYTES = 1 << 16
_LOADABLES_PER_CORE = 16
_NO_MEMORY = "[defaultAllocator.cpp::allocate::31] Error Code 2: OutOfMemory (no further details)"


class Runtime:
    def __init__(self, double, logger):
        self.double, self.cuda, self._logger = double, double.cuda, logger
        self.num_DLA_cores = double.hardware.dla_cores
        self.DLA_core = -1

    def fail(self, message, result=None):
        """TensorRT logs and returns, where Python would raise."""
        self._logger.log(trt.ILogger.Severity.ERROR, message)
        return result

    def allocate(self, owner, kind, size):
        """Hold GPU memory until the owner's last reference goes."""
        if self.cuda.ruined:
            return self.fail("Error Code 1: Cuda Runtime (an illegal memory access)")
        if not self.cuda.fits(size):
            return self.fail(_NO_MEMORY)
        owner.handle = self.cuda.hold(Resource(kind, self.cuda.gpu, size))
        weakref.finalize(owner, self.cuda.drop, owner.handle, kind).atexit = False
        return owner

    def get_engine_validity(self, content):
        self.double.require(not self.double.hardware.version, "Only RTX has get_engine_validity")
        if plans.recall(self.double, content):
            return trt.EngineValidity.VALID, 0
        return trt.EngineValidity.INVALID, int(trt.EngineInvalidityDiagnostics.MALFORMED_ENGINE)

    def deserialize_cuda_engine(self, content):
        hardware, plan = self.double.hardware, plans.recall(self.double, content)
        if plan is None:
            return self.fail("Error Code 1: Serialization (The magic tag does not match)")
        bound_to = plan.description["bound_to"]
        if bound_to != binding(hardware) or self.double.strikes("stale-plan"):
            return self.fail(f"Error Code 6: The engine plan file was built for {bound_to}")
        if plan.description["has_plugins"] and not self.double.has_plugins:
            return self.fail("Error Code 1: Serialization (Cannot find the plugin's creator)")
        engine = Engine(self, plan)
        if engine.loadables:
            exists = 0 <= self.DLA_core < hardware.dla_cores
            self.double.require(exists, "A DLA plan was loaded without a core")
        return self.allocate(engine, "engine", plan.size)


def binding(hardware):
    return f"TensorRT {hardware.version} on {hardware.name}" if hardware.version else "RTX"


class RuntimeCache:
    """The name of a GPU, and a kernel for each set of input shapes that has run on it."""

    def __init__(self, double):
        self._double, self.kernels = double, set()

    def serialize(self):
        return json.dumps([self._double.hardware.name, sorted(self.kernels), "end"]).encode()

    def deserialize(self, content):
        self._double.require(content.endswith(b'"end"]'), "Damaged kernels were loaded")
        gpu, kernels, _ = json.loads(content)
        if gpu == self._double.hardware.name:
            self.kernels.update(kernels)
        return gpu == self._double.hardware.name


class RuntimeConfig:
    """It does not own its cache."""

    cuda_graph_strategy = trt.CudaGraphStrategy.DISABLED

    def __init__(self, double):
        self._double, self.cache = double, None

    def create_runtime_cache(self):
        self._double.require(not self._double.hardware.version, "Only RTX has a runtime cache")
        return RuntimeCache(self._double)

    def set_runtime_cache(self, cache):
        self.cache = weakref.ref(cache)
        return True


class Engine:
    device_memory_size_v2 = _ACTIVATION_BYTES

    def __init__(self, runtime, plan):
        self.runtime, self.plan, self.core = runtime, plan, runtime.DLA_core
        self.num_io_tensors = len(plan.tensors)
        self.num_optimization_profiles = len(plan.profiles)
        self.loadables = sum(layer["LayerType"] == "DLA" for layer in plan.description["layers"])

    def get_tensor_name(self, index):
        return list(self.plan.tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.plan.inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self.plan.native_dtype(name)

    def get_tensor_shape(self, name):
        return trt.Dims(self.plan.tensors[name]["shape"])

    def get_tensor_format(self, name):
        return trt.TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return self.plan.tensors[name]["is_shape"]

    def get_tensor_location(self, name):
        on_host = self.is_shape_inference_io(name)
        return trt.TensorLocation.HOST if on_host else trt.TensorLocation.DEVICE

    def create_runtime_config(self):
        return RuntimeConfig(self.runtime.double)

    def create_execution_context(self, config=None):
        cuda = self.runtime.cuda
        cuda.find(self.handle, "engine")
        lent = config is trt.ExecutionContextAllocationStrategy.USER_MANAGED
        config = config if isinstance(config, RuntimeConfig) else None
        if config and config.cuda_graph_strategy == trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE:
            cuda.calls["contexts that capture by themselves"] += 1
        cache = config and config.cache and config.cache()
        context = Context(self, cache.kernels if cache else set(), needs_memory=lent)
        context = self.runtime.allocate(context, "context", 0 if lent else _ACTIVATION_BYTES)
        if context:  # A context uses its config and its cache, and owns neither.
            watch, breach = weakref.ref(context), "A config or a cache was freed before its context"
            for part in filter(None, (config, cache)):
                weakref.finalize(part, lambda: cuda.require(not watch(), breach)).atexit = False
        if context and self.loadables:
            cuda.resources[context.handle].work = [self.core] * self.loadables
            loaded = sum(r.work.count(self.core) for r in cuda.resources.values())
            cuda.require(loaded <= _LOADABLES_PER_CORE, "A DLA core holds too many loadables")
        return context

    def create_engine_inspector(self):
        if self.runtime.double.strikes("no-inspector"):
            return None
        layers = self.plan.description["layers"]
        if not self.plan.description["detailed"]:
            layers = [layer["Name"] for layer in layers]
        return SimpleNamespace(get_engine_information=lambda _: json.dumps({"Layers": layers}))
