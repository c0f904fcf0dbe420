"""What one model accepts, laid out for checking every request quickly."""

import sys
from collections.abc import Iterable, Mapping
from itertools import pairwise

from engines.datatypes import Array
from engines.records.report import Port
from engines.records.signature import Shapes, Signature, misfit, shapes_of
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest
from service.limits import RequestLimits
from service.model_config import ModelConfig, TensorConfig
from service.serving.conditions import Conditions
from service.serving.sizes import Estimator, outputs_too_large

_Axis = tuple[str, int]


class Input:
    """One input as clients see it, which a configuration may narrow or reshape."""

    __slots__ = ("_config", "datatype", "dims", "is_binary", "name")

    def __init__(self, port: Port, config: TensorConfig | None, is_binary: bool) -> None:
        self.name, self.datatype, self.dims = port.name, str(port.datatype), port.shape
        self._config, self.is_binary = config, is_binary
        # A configuration has no way to say "any rank" but [-1].
        if config and (config.shape != [-1] or config.reshape is not None):
            self.dims = [None if size == -1 else size for size in config.shape]

    def fit(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Check the shape that was sent, and return the one that the model takes."""
        if self.dims is not None and (
            len(shape) != len(self.dims)
            or any(s != d for s, d in zip(shape, self.dims, strict=True) if isinstance(d, int))
        ):
            raise BadRequest(
                f"Input {quote(self.name)} must have the shape {format_shape(self.dims)}, but got "
                f"{format_shape(shape)}."
            )
        return self._config.to_model(shape) if self._config else shape


class Contract:
    def __init__(
        self,
        signature: Signature,
        config: ModelConfig,
        limits: RequestLimits,
        budget_bytes: int = sys.maxsize,
    ) -> None:
        own_labels = {port.name: port.labels for port in signature.outputs if port.labels}
        self.labels = own_labels | config.labels
        self.limits, self.budget_bytes = limits, budget_bytes
        # To Triton's clients, a max_batch_size above 0 means that every tensor has a batch axis.
        batches = 0 < len(signature.batched_inputs) == len(signature.inputs)
        by_default = limits.batch_rows if batches else 0
        self.max_batch_size = by_default if config.max_batch_size is None else config.max_batch_size
        self.inputs = {
            port.name: Input(
                port, config.inputs.get(port.name), port.name in signature.binary_inputs
            )
            for port in signature.inputs
        }
        self.takes_strings = any(port.datatype == "BYTES" for port in signature.inputs)
        self.output_types = {
            port.name: str(port.datatype)
            for port in signature.outputs
            if port.name in config.outputs or not config.outputs
        }
        self.reshaped_outputs = {
            name: tensor for name, tensor in config.outputs.items() if tensor.reshape is not None
        }
        self.output_names = list(self.output_types)
        self._estimator = Estimator(signature)
        self._conditions = Conditions(signature.needs.conditions, self._estimator.axes)
        self.defaults = signature.default_inputs()
        self.bounds_values = any(
            bounds.values for profile in signature.profiles for bounds in profile.values()
        )
        self.reads_values = self.bounds_values or bool(signature.needs.values)
        self._signature = signature
        self._shared = _shared_symbols(signature.inputs)
        bounded = self.bounds_values or any(signature.bounded_axes.values())
        self._profiles = signature.profiles if bounded else []

    def check_shapes(self, sent: Shapes) -> Shapes:
        """Check what the inputs must meet together, and add the shapes of those left out."""
        shapes = {name: default.shape for name, default in self.defaults.items()} | dict(sent)
        if missing := [name for name in self.inputs if name not in shapes]:
            raise BadRequest(
                f"The request lacks the input {quote_all(missing)}; it has: {quote_all(sent)}."
            )
        for symbol, axes in self._shared.items():
            for (first, first_axis), (name, axis) in pairwise(a for a in axes if a[0] in sent):
                if sent[name][axis] != (size := sent[first][first_axis]):
                    raise BadRequest(
                        f"The dim {symbol} is {size} in input {quote(first)}, so expected the same "
                        f"on axis {axis} of {quote(name)}, but got {sent[name][axis]}."
                    )
        self._conditions.check(self._estimator.sizes(shapes))
        self._check_ranges(shapes, None)
        return shapes

    def estimate(
        self,
        shapes: Shapes,
        outputs: Iterable[str],
        as_text: Iterable[str],
        inputs: Mapping[str, Array] | None = None,
    ) -> tuple[int, int, int]:
        """A request's `peak`, `output` and `answer`. Raises TooLarge for its outputs."""
        estimator = self._estimator
        sizes = estimator.sizes(shapes, inputs)
        if (output := estimator.output_bytes(outputs, sizes)) > self.limits.output_bytes:
            raise outputs_too_large(output, self.limits.output_bytes)
        text = estimator.text_bytes(as_text, sizes)
        return estimator.peak_bytes(sizes), output, text

    def check_values(self, inputs: Mapping[str, Array]) -> None:
        """Check the inputs whose values decide shapes. One profile must fit shapes and values."""
        self._check_ranges(shapes_of(inputs), inputs)

    def _check_ranges(self, shapes: Shapes, values: Mapping[str, Array] | None) -> None:
        axes, split = self._signature.bounded_axes, self._signature.splittable(shapes)
        misfits = [misfit(each, shapes, values, axes, split) for each in self._profiles]
        if misfits and all(misfits):
            others_too = " No other profile fits either." if len(misfits) > 1 else ""
            raise BadRequest(f"{misfits[0]}{others_too}")


def _shared_symbols(ports: list[Port]) -> dict[str, list[_Axis]]:
    places: dict[str, list[_Axis]] = {}
    for port in ports:
        for axis, dim in enumerate(port.shape or ()):
            if isinstance(dim, str):
                places.setdefault(dim, []).append((port.name, axis))
    return {symbol: axes for symbol, axes in places.items() if len(axes) > 1}
