"""Runs a new version beside the live one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import numpy as np

from engines.datatypes import Array
from engines.errors import BadInput, OutOfRange
from engines.inputs.rows import Piece
from engines.records.accuracy import Accuracy
from engines.records.signature import Signature
from engines.reference.floats import is_float, widen
from engines.text import quote
from engines.verification.accuracy.kinds import Kind
from engines.verification.accuracy.measures import Tally
from engines.verification.accuracy.sides import Side, admits

_FAULTS: dict[str, Callable[[Array], Array]] = {
    "NaN": np.isnan,
    "infinity": np.isposinf,
    "minus infinity": np.isneginf,
}


def mismatch(new: Signature, live: Signature) -> str | None:
    """Why no request could be put to both."""
    types = {port.name: port.datatype for port in new.inputs}
    for port in live.inputs:
        if port.name not in types and not port.optional:
            return f"The live version needs the input {quote(port.name)}, which this one lacks."
        if types.get(port.name, port.datatype) != port.datatype:
            return f"The input {quote(port.name)} has another datatype in the live version."
    return None if shared_outputs(new, live) else "The two versions have no output in common."


def shared_outputs(new: Signature, live: Signature) -> list[str]:
    theirs = {(port.name, port.datatype) for port in live.outputs}
    return [port.name for port in new.outputs if (port.name, port.datatype) in theirs]


class Duel:
    """Both versions on one kind of inputs. Only what the live one answers counts.

    Attributes:
        nonfinite: Where the new one gives NaN or infinity, and the live one does not.
        unrunnable: What the new one refuses, though its own shapes and ranges admit it.
        obstacle: Why the last piece that was left out could not be compared.
        live_gave_nan: Whether the live one did, which says that the inputs do not suit it.
    """

    def __init__(
        self,
        new: Side,
        live: Side,
        kinds: Mapping[str, Kind],
        inputs: Literal["sample", "generated"],
    ) -> None:
        self._new, self._live, self._inputs = new, live, inputs
        self._names = shared_outputs(new.signature, live.signature)
        self._tally = Tally({name: kinds[name] for name in self._names})
        self._what = "the samples" if inputs == "sample" else "generated inputs"
        self.nonfinite: str | None = None
        self.unrunnable: str | None = None
        self.obstacle: str | None = None
        self.live_gave_nan = False
        self.rows_left_out = 0

    @property
    def accuracy(self) -> Accuracy | None:
        return self._tally.record("live", self._inputs, self._new.engine.traits.backend)

    @property
    def was_answered(self) -> bool:
        return bool(self.accuracy or self.unrunnable)

    def run(self, pieces: Iterable[Piece]) -> "Duel":
        for piece in pieces:
            if obstacle := self._add(piece):
                self.obstacle = obstacle
                self.rows_left_out += piece.rows
        return self

    def _add(self, piece: Piece) -> str | None:
        new, live = self._new, self._live
        # A default stands in for an input that only the other version requires.
        for_live = new.signature.default_inputs() | live.signature.default_inputs() | piece.inputs
        for_new = live.signature.default_inputs() | new.signature.default_inputs() | piece.inputs
        if not admits(live.signature, for_live):
            return f"The live version does not take the shapes of {self._what}."
        if not admits(new.signature, for_new):
            return f"The shapes of {self._what} are outside this version's ranges."
        try:
            expected = live.run(for_live, self._names)
        except BadInput as error:
            return f"The live version refuses {self._what}. {error}"
        try:
            # Callers get every output by default, so an added one has to run too.
            actual = new.run(for_new, [port.name for port in new.signature.outputs])
        except BadInput as error:
            text = f"It refuses {self._what}, which the live version answers. {error}"
            if not isinstance(error, OutOfRange):
                self.unrunnable = self.unrunnable or text
            return text
        self._tally.add(piece, expected, actual)
        for name in self._names:
            if is_float(expected[name]):
                self._look_at(name, widen(expected[name]), widen(actual[name]))
        return None

    def _look_at(self, name: str, expected: Array, actual: Array) -> None:
        self.live_gave_nan |= bool(np.isnan(expected).any())
        if self.nonfinite or np.isfinite(actual).all():
            return
        for word, is_fault in _FAULTS.items():
            if self._is_new(is_fault(expected), is_fault(actual), np.isfinite(expected)):
                self.nonfinite = (
                    f"Its output {quote(name)} has {word} on {self._what}, where that of the live "
                    f"version is finite."
                )
                return

    def _is_new(self, before: Array, now: Array, was_finite: Array) -> bool:
        """Other weights move a fault that the inputs cause, as with the logarithm of noise."""
        if before.shape != now.shape or not now.ndim:
            return bool(now.any() and was_finite.all())
        if now.all() or not before.any():
            return bool((now & was_finite).any())
        if self._inputs == "generated":
            return False
        fresh, had = ((x.reshape(len(x), -1).any(1)) for x in (now & was_finite, before))
        return bool((fresh & ~had).any())
