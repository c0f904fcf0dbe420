"""TensorRT's execution context, which holds its caller to the execution contract."""

import ctypes
import functools
import math
import threading
import time
import weakref

import numpy as np
import tensorrt_rtx as trt

from tests.doubles.cuda import ALIGNMENT


def exclusive(method):
    """A context serves one thread, and one request from its first setting to its synchronize."""

    @functools.wraps(method)
    def checked(self, *arguments):
        self._require(self._entered.acquire(blocking=False), "A context was used on two threads")
        try:
            busy = self._cuda.find(self.handle, "context").busy
            mine = self._executor == threading.get_ident()
            self._require(not busy or mine, "A context was used on two threads")
            self._require(not busy, "A context was used before the synchronize")
            return method(self, *arguments)
        finally:
            self._entered.release()

    return checked


class _InvalidDims:
    """What TensorRT gives for a shape that it cannot compute."""

    def __len__(self):
        return -1

    def __getitem__(self, index):
        raise IndexError("Out of bounds")


class Context:
    def __init__(self, engine, kernels, needs_memory):
        self._engine, self._plan, self._fail = engine, engine.plan, engine.runtime.fail
        self._double, self._cuda = engine.runtime.double, engine.runtime.cuda
        self._require = self._double.require
        self._entered, self._executor, self._setters = threading.Lock(), None, {}
        self._profile, self._shapes, self._addresses, self._allocators = 0, {}, {}, {}
        self._inferred = None, {}
        self._last_run = None
        self._kernels, self._needs_memory, self._memory = kernels, needs_memory, None

    def _raise(self, message):
        """Up to 10.12 the bindings do this without the GIL, which takes the process down."""
        version = self._double.hardware.version
        is_safe = not version or tuple(map(int, version.split(".")[:2])) >= (10, 13)
        self._require(is_safe, "A Python error was set without the GIL")
        raise RuntimeError(message)

    @exclusive
    def set_device_memory(self, address, size):
        self._require(size >= self._engine.device_memory_size_v2, "The activations have no room")
        self._memory = address, size

    @exclusive
    def set_optimization_profile_async(self, index, stream):
        self._cuda.stream(stream)
        if not 0 <= index < len(self._plan.profiles):
            self._fail(f"There is no profile {index}")
        elif self._cuda.ruined:
            self._fail("Error Code 1: Cuda Runtime (an illegal memory access)")
        elif self._double.strikes("profile-change-fails"):
            self._fail("Error Code 2: OutOfMemory (no further details)")
        else:
            self._profile, self._shapes = index, {}
            return True
        return self._raise("Error in set optimization profile async.")

    @exclusive
    def set_input_shape(self, name, shape):
        declared = self._plan.inputs[name]["shape"]
        low, _, high = self._ranges(name).get("shape") or [declared] * 3
        if len(shape) != len(low) or not _within(shape, low, high):
            return self._fail(
                f"Set dimension {shape} of {name} does not satisfy the profile", False
            )
        self._shapes[name] = tuple(shape)
        self._setters["shape", name] = threading.get_ident()
        return True

    @exclusive
    def set_tensor_address(self, name, address):
        self._require(type(address) is int and address, "An address is null or no integer")
        self._require(address % ALIGNMENT == 0, "An address is misaligned")
        if name not in self._plan.tensors:
            return self._fail(f"There is no tensor {name}", False)
        self._addresses[name] = address
        self._setters["address", name] = threading.get_ident()
        return True

    @exclusive
    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    @exclusive
    def infer_shapes(self):
        try:
            if not (unset := self._unset()):
                self._output_shapes()
        except RuntimeError:
            self._raise("infer_shapes error code: -1")
        return unset

    @exclusive
    def get_tensor_shape(self, name):
        if name in self._plan.inputs or self._unset():
            return trt.Dims(self._shape(name))
        try:
            return trt.Dims(self._output_shapes()[name])
        except RuntimeError:
            return _InvalidDims()

    @exclusive
    def execute_async_v3(self, handle):
        self._require(type(handle) is int, "A stream was not passed as an integer")
        stream, self._executor = self._cuda.stream(handle), threading.get_ident()
        setters, self._setters = set(self._setters.values()), {}
        self._require(setters <= {self._executor}, "A context was used on two threads")
        self._require(not self._unset(), "An input's shape is unset")
        addressed = self._addresses.keys() | self._allocators.keys()
        self._require(self._plan.tensors.keys() <= addressed, "An address is unset")
        if stream.recording is not None:
            return self._capture(stream)
        self._last_run = self._state()
        return self._execute(stream)

    def _capture(self, stream):
        self._require(self._double.hardware.version, "RTX was captured by hand")
        self._require(self._last_run == self._state(), "New shapes were captured before a run")
        if self._allocators or self._engine.loadables or self._double.strikes("capture-fails"):
            stream.invalidated = True
            return self._fail("Error Code 1: Cuda Runtime (not permitted when capturing)", False)
        # A graph does not keep its context alive.
        frozen, reference, require = self._state(), weakref.ref(self), self._require

        def replay(stream):
            context = reference()
            require(context and context._state() == frozen, "A graph outlived what it captured")
            context._execute(stream)

        stream.recording.append(replay)
        return True

    def _execute(self, stream):
        if self._cuda.ruined:
            return self._fail("Error Code 1: Cuda Runtime (an illegal memory access)", False)
        if self._double.strikes("sticky-error"):
            self._cuda.ruined = True
            return True
        if self._double.strikes("run-crashes"):
            ctypes.string_at(0)
        while self._double.strikes("run-stalls"):
            (self._double.folder / "stalled").touch()
            time.sleep(0.02)
        if self._needs_memory:
            self._require(self._memory, "A context has no memory for its activations")
            self._cuda.access(*self._memory, "device buffer", stream)
        inputs = {name: self._read(name, stream) for name in self._plan.inputs}
        kernel = str([array.shape for array in inputs.values()])
        if not self._double.hardware.version and kernel not in self._kernels:
            self._kernels.add(kernel)
            self._double.compilations += 1
        try:
            shapes, results = self._output_shapes(), self._plan.compute(inputs)
        except Exception as error:
            return self._fail(f"Error Code 7: Internal Error ({error})", False)
        self._cuda.occupy(self._cuda.find(self.handle, "context"), stream)
        if self._double.strikes("wrong-numbers"):
            results = {name: np.asarray(a + 1).astype(a.dtype) for name, a in results.items()}
        return all(self._write(name, results[name], shapes[name], stream) for name in results)

    def _read(self, name, stream=None):
        shape, dtype = self._shape(name), self._plan.dtype(name)
        size = math.prod(shape) * dtype.itemsize
        memory = self._cuda.access(self._addresses[name], size, self._kind(name), stream)
        if stream and self._kind(name) == "pinned buffer":
            self._cuda.keep_unchanged(memory, stream)
        return np.frombuffer(memory.tobytes(), dtype).reshape(shape)

    def _write(self, name, array, announced, stream):
        content = np.frombuffer(array.tobytes(), np.uint8)
        address = self._addresses.get(name, 0)
        if allocator := self._allocators.get(name):
            # TensorRT asks for an upper bound, so a copy by that size would be too long.
            size = content.size + ALIGNMENT
            address = allocator.reallocate_output_async(name, address, size, ALIGNMENT, 0)
            if not address:
                return self._fail(f"The allocator of {name} returned null", False)
            self._require(address % ALIGNMENT == 0, "An address is misaligned")
            self._cuda.access(address, size, "device buffer")
            allocator.notify_shape(name, trt.Dims(array.shape))
        else:
            self._require(array.shape == announced, "A data-dependent output has no allocator")
        if self._kind(name) == "pinned buffer":
            self._cuda.deliver(content, address, stream)
        else:
            self._cuda.access(address, content.size, "device buffer", stream)[:] = content
        return True

    def _output_shapes(self):
        values = self._shape_values()
        for name, array in values.items():
            low, _, high = self._ranges(name)["values"]
            if not _within(array.ravel(), low, high):
                self._fail(f"The values of {name} do not satisfy the profile")
                raise RuntimeError("Shape inference failed")
        key = self._state()[:3]
        if key != self._inferred[0]:
            shapes = {name: self._shape(name) for name in self._plan.inputs}
            try:
                self._inferred = key, self._plan.output_shapes(shapes, values)
            except RuntimeError as error:
                self._fail(f"Error Code 7: Internal Error ({error})")
                raise
        return self._inferred[1]

    def _state(self):
        values = {name: array.tobytes() for name, array in self._shape_values().items()}
        return self._profile, dict(self._shapes), values, dict(self._addresses)

    def _shape_values(self):
        names = filter(self._engine.is_shape_inference_io, self._plan.inputs)
        return {name: self._read(name) for name in names}

    def _unset(self):
        return [
            name
            for name in self._plan.inputs
            if -1 in self._shape(name)
            or (self._engine.is_shape_inference_io(name) and name not in self._addresses)
        ]

    def _shape(self, name):
        return self._shapes.get(name, tuple(self._plan.tensors[name]["shape"]))

    def _ranges(self, name):
        return self._plan.profiles[self._profile].get(name, {})

    def _kind(self, name):
        return "pinned buffer" if self._engine.is_shape_inference_io(name) else "device buffer"


def _within(values, low, high):
    return all(a <= value <= b for a, value, b in zip(low, values, high, strict=True))
