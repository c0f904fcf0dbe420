"""What a Triton model configuration says about serving a version."""

from collections.abc import Sequence
from typing import Any

from engines.records.report import Port, Record, unless_none


class TensorConfig(Record):
    """One input or output. Both shapes include the batch axis, and -1 stands for any size."""

    shape: list[int]  # As clients send or receive it.
    reshape: list[int] | None = None  # As the model has it, if that differs. It has as many -1s.

    @property
    def model_shape(self) -> list[int]:
        return self.shape if self.reshape is None else self.reshape

    def to_model(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """The shape for the model of an input whose `sizes` fit `shape`."""
        return tuple(sizes) if self.reshape is None else _carry(sizes, self.shape, self.reshape)

    def to_client(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """The shape for the client of an output. One that does not fit `reshape` keeps its own."""
        if self.reshape is None or not fits(sizes, self.reshape):
            return tuple(sizes)
        return _carry(sizes, self.reshape, self.shape)


class Step(Record):
    """Both maps go from the model's own names to those of the ensemble's tensors."""

    model: str
    version: int | None  # None follows the model's default version.
    inputs: dict[str, str]
    outputs: dict[str, str]


class Ensemble(Record):
    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]


class ModelConfig(Record):
    """None leaves a choice to the server."""

    max_batch_size: int | None = None  # 0 turns batching off.
    max_queue_size: int | None = None
    timeout_seconds: float | None = None  # In the queue, for requests that give none.
    labels: dict[str, list[str]] = {}  # By output.
    inputs: dict[str, TensorConfig] = {}  # It may list only some.
    outputs: dict[str, TensorConfig] = {}  # If it lists any, the model's others are not served.
    given: dict[str, Any] = {}  # The configuration as Triton's JSON, for clients that ask for it.
    ensemble: Ensemble | None = unless_none()


def fits(sizes: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether two shapes agree wherever both have a size."""
    return len(sizes) == len(shape) and all(
        one == other or -1 in (one, other) for one, other in zip(sizes, shape, strict=True)
    )


def _carry(sizes: Sequence[int], source: list[int], target: list[int]) -> tuple[int, ...]:
    """The variable sizes keep their order."""
    variable = (size for size, dim in zip(sizes, source, strict=True) if dim == -1)
    return tuple(next(variable) if dim == -1 else dim for dim in target)
