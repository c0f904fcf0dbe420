"""What every engine offers, whichever backend opened it."""

from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from engines.datatypes import Array

Device = Literal["gpu", "cpu"]


@dataclass(frozen=True)
class Traits:
    """What callers may assume of an engine. They ask these, and never compare its name."""

    backend: str  # The library, as records name it.
    device: Device
    # Whether a short run may take place on the event loop. A GPU's can wait behind another's.
    may_run_inline: bool = False
    # Whether it takes only the shapes of the profiles that it was built with.
    bound_to_ranges: bool = False
    # Whether it has already run once when it is opened.
    warms_itself: bool = False
    # The precision whose tolerances it gets at least, if its kernels are coarser than the graph.
    least_precision: str | None = None


class Engine(Protocol):
    """A loaded model. Tensors have the names and datatypes of the ONNX file."""

    @property
    def traits(self) -> Traits: ...

    @property
    def concurrency(self) -> int:
        """How many threads can usefully be inside `run` at once. More are safe."""

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        """Compute the named outputs, in their order, as arrays that the caller then owns.

        Every input is given, in its own datatype and rank. It may be read-only or misaligned.
        Names that the model does not have are never given.

        Raises:
            BadInput: The model cannot run these inputs.
            OutOfRange: They lie outside every profile of an engine that is bound to its ranges.
            OutOfMemory: This run found no memory.
            DeviceLost: The process must end.
        """

    def close(self) -> None:
        """Free everything. No run may be in flight."""


@runtime_checkable
class Interruptible(Protocol):
    """An engine whose runs can be stopped. A plan's cannot."""

    def interrupt(self, thread: int) -> None:
        """Make the run on that thread raise soon. Later runs are not affected."""


@runtime_checkable
class HoldsDeviceMemory(Protocol):
    device_bytes: int  # What it keeps on its GPU between runs.


@dataclass(frozen=True)
class DeviceArray:
    """A finished, row-major tensor in the GPU's memory, aligned to 256 bytes. It is only read."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@runtime_checkable
class SharesDeviceMemory(Protocol):
    """An engine that takes and gives tensors on its GPU, so that stages need no copy between."""

    def run_on_device(
        self,
        inputs: Mapping[str, Array | DeviceArray],
        outputs: Sequence[str],
        keep: Container[str],
        borrowed: ExitStack,
    ) -> Sequence[Array | DeviceArray]:
        """Like `run`, and all work on the GPU has ended when it returns.

        Any input may be on the device. An output in `keep` may stay there, and is valid until
        the caller closes `borrowed`. The engine may hold one of its contexts for that long.
        """
