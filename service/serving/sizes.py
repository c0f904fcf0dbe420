"""The memory that a request will take, from the shapes of its inputs and before it is run."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

from engines.datatypes import NUMPY_TYPES, Array
from engines.records.signature import Shapes, Signature
from service.errors import TooLarge
from service.limits import MIB
from service.serving.formulas import UNDEFINED, Formula, Sizes, read_formula

# By the bytes of an element: those of its text, which is long for FP16 too and is copied once.
TEXT_BYTES = {1: 12, 2: 36, 4: 30, 8: 52}


class Estimator:
    """A tensor whose size only the run can tell counts as empty."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._needs = signature, signature.needs
        self.axes = {
            dim: (port.name, axis)
            for port in reversed(signature.inputs)
            for axis, dim in enumerate(port.shape or ())
            if isinstance(dim, str)
        }

    def sizes(self, shapes: Shapes, inputs: Mapping[str, Array] | None = None) -> dict[str, int]:
        """The value of each symbol. With `inputs`, also of those that stand for their values."""
        sizes = {symbol: shapes[name][axis] for symbol, (name, axis) in self.axes.items()}
        for name, symbols in self._needs.values.items() if inputs else ():
            assert inputs
            values = zip(symbols, inputs[name].ravel().tolist(), strict=False)
            sizes.update((symbol, value) for symbol, value in values if value > 0)
        return sizes

    def peak_bytes(self, sizes: Sizes) -> int:
        """Of one run, with its outputs and without its inputs."""
        units = [_product(dims, sizes) for dims in self._products]
        return max([sum(map(operator.mul, peak, units)) for peak in self._needs.peaks], default=0)

    def output_bytes(self, outputs: Iterable[str], sizes: Sizes) -> int:
        known = [self._outputs[name] for name in outputs if name in self._outputs]
        return sum([itemsize * _product(dims, sizes) for itemsize, dims in known])

    def text_bytes(self, outputs: Iterable[str], sizes: Sizes) -> int:
        """What it takes to write these outputs as JSON."""
        known = [self._outputs[name] for name in outputs if name in self._outputs]
        return sum([TEXT_BYTES[itemsize] * _product(dims, sizes) for itemsize, dims in known])

    # These are read on first use, so that a store of many models opens quickly.
    @cached_property
    def _products(self) -> list[list[Formula]]:
        return [list(map(read_formula, dims)) for dims in self._needs.products]

    @cached_property
    def _outputs(self) -> dict[str, tuple[int, list[Formula]]]:
        outputs = {}
        for port in self._signature.outputs:
            if (dims := self._needs.outputs.get(port.name, port.shape)) is not None:
                with suppress(ValueError, KeyError, SyntaxError):  # A dim is unknown.
                    formulas = [read_formula(str(dim)) for dim in dims]
                    outputs[port.name] = NUMPY_TYPES[str(port.datatype)].itemsize, formulas
        return outputs


def _product(dims: list[Formula], sizes: Sizes) -> int:
    product = 1
    try:
        for dim in dims:
            product *= max(dim(sizes), 0)
    except UNDEFINED:
        return 0
    return product


def in_mib(size: int) -> str:
    return f"{-(-size // MIB):,} MiB" if size < 2**64 else "more than any machine has"


def outputs_too_large(size: int, most_bytes: int) -> TooLarge:
    amount = f"{size:,} bytes" if size < 2**64 else "more bytes than any machine has"
    return TooLarge(
        f"The outputs of this request take {amount}, but the limit is {most_bytes // MIB:,} MiB "
        f"(--max-output)."
    )
