"""The interface that every backend offers."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from engines.datatypes import Array


class Engine(Protocol):
    """A loaded model. Tensors have the names and datatypes of the ONNX file."""

    @property
    def backend(self) -> str:
        """`onnxruntime` or `tensorrt`."""

    @property
    def concurrency(self) -> int:
        """How many threads can usefully be inside `run` at once. More are safe."""

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        """Compute the named outputs, in their order, as arrays that the caller then owns.

        Every input is given, in its own datatype and rank. It may be read-only or misaligned.

        Raises:
            BadInput: The model cannot run these inputs.
            OutOfMemory: This run found no memory.
            DeviceLost: The process must end.
        """

    def close(self) -> None:
        """Free everything. No run may be in flight."""


@runtime_checkable
class Interruptible(Protocol):
    """An engine whose runs can be stopped. A GPU's cannot."""

    def interrupt(self, thread: int) -> None:
        """Make the run on that thread raise soon. Later runs are not affected."""
