"""One execution context with its stream and its buffers. It serves one request at a time."""

import math
from collections.abc import Container, Hashable, Sequence
from contextlib import ExitStack

import numpy as np

from engines.backends.base import DeviceArray
from engines.backends.gpu.buffers import DeviceBuffer, PinnedBuffer
from engines.backends.gpu.runtime import Stream
from engines.backends.tensorrt.graphs import Replay
from engines.backends.tensorrt.interface import Interface, Shape, Tensor, shape_values
from engines.backends.tensorrt.library import LOGGER, Log, trt
from engines.datatypes import Array
from engines.errors import BadInput, EngineError, MachineFault, OutOfMemory
from engines.text import quote


def setup_of(interface: Interface, profile: int, arrays: Sequence[Array | DeviceArray]) -> Hashable:
    """Requests that agree in this need the same shapes and addresses."""
    return profile, *(
        (
            array.shape,
            array.address if isinstance(array, DeviceArray) else None,
            tuple(shape_values(array)) if tensor.decides_shapes else None,
        )
        for tensor, array in zip(interface.inputs, arrays, strict=True)
    )


class _Allocator(trt.IOutputAllocator):  # type: ignore[misc]
    """Finds room for an output whose size is known only once the engine runs."""

    def __init__(self, buffer: DeviceBuffer) -> None:
        trt.IOutputAllocator.__init__(self)
        self.shape: Shape | None = None
        self.error: EngineError | None = None
        self._buffer = buffer

    def reallocate_output_async(
        self, name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        try:
            return self._buffer.reserve(size)
        except EngineError as error:  # TensorRT would print it and carry on.
            self.error = error
            return 0

    def notify_shape(self, name: str, shape: "trt.Dims") -> None:
        self.shape = tuple(shape)


class Lane:
    """It has one context that changes its profile, or one for each: see `assign_profiles`."""

    def __init__(
        self, contexts: "list[trt.IExecutionContext]", interface: Interface, *, capture: bool
    ) -> None:
        self.setup: Hashable = None
        self._contexts, self._interface = contexts, interface
        tensors = [*interface.inputs, *interface.outputs.values()]
        self._host = {tensor.name: PinnedBuffer() for tensor in tensors}
        self._device = {tensor.name: DeviceBuffer() for tensor in tensors}
        self._fetched, self._activations = PinnedBuffer(), DeviceBuffer()
        self._allocators: dict[str, _Allocator] = {}
        self._shapes: dict[str, Shape] = {}
        self._profile: int | None = 0
        self._stream = Stream()
        self._replay = Replay(self._stream.handle) if capture else None

    def assign_profiles(self, activation_bytes: int) -> None:
        """Give each context its profile for good. They take turns, so they share their memory."""
        with LOGGER.listening() as log:
            for profile, context in enumerate(self._contexts[1:], 1):
                self._select(context, profile, log)
        address = self._activations.reserve(activation_bytes)
        for context in self._contexts:
            context.set_device_memory(address, activation_bytes)

    def run(
        self,
        profile: int,
        arrays: Sequence[Array | DeviceArray],
        outputs: Sequence[str],
        keep: Container[str] = (),
    ) -> list[Array | DeviceArray]:
        """An output in `keep` may stay on the device, where the next run overwrites it."""
        with LOGGER.listening() as log:
            try:
                self._enqueue(profile, arrays, log)
                staged = {name: self._take(name, name in keep) for name in dict.fromkeys(outputs)}
            except BaseException:
                self.setup = None
                # The next request must find the stream idle. A sticky error surfaces here too.
                self._stream.synchronize()
                raise
            self._stream.synchronize()
        return [_as_filed(self._interface.outputs[name], staged[name]) for name in outputs]

    def fetch(self, array: DeviceArray) -> Array:
        """A copy on the host. The lane stays set up as it was."""
        staged = self._fetched.view(array.shape, array.dtype)
        self._stream.download(self._fetched.address, array.address, staged.nbytes)
        self._stream.synchronize()
        return staged.copy()

    def close(self) -> None:
        """Free everything, even if some of it fails."""
        with ExitStack() as stack:
            stack.callback(self._stream.close)
            for buffer in (*self._host.values(), *self._device.values(), self._fetched):
                stack.callback(buffer.free)
            stack.callback(self._activations.free)
            stack.callback(self._contexts.clear)
            if self._replay:
                self._replay.forget()

    @property
    def _context(self) -> "trt.IExecutionContext":
        return self._contexts[self._profile or 0] if len(self._contexts) > 1 else self._contexts[0]

    def _select(self, context: "trt.IExecutionContext", profile: int, log: Log) -> None:
        self._stream.synchronize()  # A fault of CUDA's surfaces here, where raising is safe.
        try:
            context.set_optimization_profile_async(profile, int(self._stream.handle))
        except RuntimeError:
            raise _failure(log, MachineFault, f"TensorRT cannot select profile {profile}") from None
        finally:
            self._stream.synchronize()

    def _enqueue(self, profile: int, arrays: Sequence[Array | DeviceArray], log: Log) -> None:
        setup = setup_of(self._interface, profile, arrays)
        repeated = setup == self.setup
        for tensor, array in zip(self._interface.inputs, arrays, strict=True):
            if not isinstance(array, DeviceArray):
                self._upload(tensor, array)
        if not repeated:
            if self._replay:
                self._replay.forget()
            self._bind_inputs(profile, arrays, log)
            self._bind_outputs(log)
            self.setup = setup
        # TensorRT must run once with new shapes before it can be captured.
        replay = self._replay if repeated and not self._allocators else None
        if not (replay and replay.launch(self._execute)) and not self._execute():
            for allocator in self._allocators.values():
                if allocator.error:
                    raise allocator.error
            raise _failure(log)

    def _upload(self, tensor: Tensor, array: Array) -> None:
        host = self._host[tensor.name]
        staged = host.view(array.shape, tensor.dtype)
        with np.errstate(over="ignore"):  # An FP64 beyond FP32 becomes infinite, as in a Cast.
            np.copyto(staged, array, casting="unsafe")
        if not tensor.on_host:
            address = self._device[tensor.name].reserve(staged.nbytes)
            self._stream.upload(address, host.address, staged.nbytes)

    def _bind_inputs(self, profile: int, arrays: Sequence[Array | DeviceArray], log: Log) -> None:
        if profile != self._profile and len(self._contexts) == 1:
            self._profile = None  # A change that fails may leave the context with neither.
            self._select(self._context, profile, log)
        self._profile = profile
        for tensor, array in zip(self._interface.inputs, arrays, strict=True):
            if -1 in tensor.shape and not self._context.set_input_shape(tensor.name, array.shape):
                raise _failure(log)
            lent = isinstance(array, DeviceArray) and array.address
            self._bind(tensor, lent or self._reserve(tensor, array.shape), log)

    def _bind_outputs(self, log: Log) -> None:
        for name, tensor in self._interface.outputs.items():
            self._shapes[name] = shape = self._output_shape(tensor, log)
            if -1 not in shape and name not in self._allocators:
                self._bind(tensor, self._reserve(tensor, shape), log)
            else:
                allocator = self._allocators.get(name) or _Allocator(self._device[name])
                if not self._context.set_output_allocator(name, allocator):
                    raise _failure(log, MachineFault, f"TensorRT cannot size {quote(name)}")
                self._allocators[name] = allocator

    def _output_shape(self, tensor: Tensor, log: Log) -> Shape:
        """`infer_shapes` would tell of impossible shapes too, but some releases crash in it."""
        try:
            shape = tuple(self._context.get_tensor_shape(tensor.name))
        except ValueError:  # The rank is -1.
            raise _failure(log) from None
        if log.errors or len(shape) != len(tensor.shape):
            raise _failure(log)
        return shape

    def _reserve(self, tensor: Tensor, shape: Shape) -> int:
        buffer = (self._host if tensor.on_host else self._device)[tensor.name]
        return buffer.reserve(math.prod(shape) * tensor.dtype.itemsize)

    def _bind(self, tensor: Tensor, address: int, log: Log) -> None:
        if not self._context.set_tensor_address(tensor.name, address):
            raise _failure(log, MachineFault, f"TensorRT refuses memory for {quote(tensor.name)}")

    def _execute(self) -> bool:
        for allocator in self._allocators.values():
            allocator.shape = allocator.error = None
        return bool(self._context.execute_async_v3(int(self._stream.handle)))

    def _take(self, name: str, keep: bool) -> Array | DeviceArray:
        """An output where it lies, or else its queued copy. Either fills at the synchronize."""
        tensor, host = self._interface.outputs[name], self._host[name]
        shape = self._allocators[name].shape if name in self._allocators else self._shapes[name]
        if shape is None:
            raise MachineFault(f"TensorRT did not tell the shape of {quote(name)}.")
        if keep and 0 not in shape and tensor.lies_on_device_as(tensor.file_dtype):
            filed = shape if tensor.file_shape is None else tensor.file_shape
            return DeviceArray(self._device[name].address, filed, tensor.dtype)
        staged = host.view(shape, tensor.dtype)
        if not tensor.on_host:
            self._stream.download(host.address, self._device[name].address, staged.nbytes)
        return staged


def _as_filed(tensor: Tensor, staged: Array | DeviceArray) -> Array | DeviceArray:
    """A copy that the caller owns, in the datatype and shape that the ONNX file promises."""
    if isinstance(staged, DeviceArray):
        return staged
    array = staged.astype(tensor.file_dtype)
    return array if tensor.file_shape is None else array.reshape(tensor.file_shape)


def _failure(
    log: Log, kind: type[EngineError] = BadInput, lead: str = "The model cannot run these inputs"
) -> EngineError:
    if log.out_of_memory:
        return OutOfMemory("The GPU ran out of memory while running the model.")
    if log.cuda_failed:
        return MachineFault(f"CUDA failed while running the model: {log.cause}.")
    return kind(f"{lead}: {log.cause}.")
