"""Runs a new version beside the live one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import numpy as np

from engines.datatypes import Array
from engines.errors import BadInput, OutOfMemory, OutOfRange
from engines.inputs.rows import Piece
from engines.records.accuracy import Accuracy
from engines.records.signature import Signature
from engines.reference.floats import is_float, widen
from engines.text import format_shape, quote
from engines.verification.accuracy.edges import Edge
from engines.verification.accuracy.kinds import Kind
from engines.verification.accuracy.measures import Tally
from engines.verification.accuracy.sides import Side, admits

_Arrays = dict[str, Array]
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
        reshaped: Where an output has another rank than the live one's.
        answered: The first inputs that both answered.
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
        self.reshaped: str | None = None
        self.answered: _Arrays | None = None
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
            if isinstance(found := self._both(piece.inputs, self._what), str):
                self.obstacle = found
                self.rows_left_out += piece.rows
                continue
            self._tally.add(piece, *found)
            self.answered = self.answered or piece.inputs
            self.live_gave_nan |= any(np.isnan(x).any() for x in _floats(found[0]).values())
            self._look_at(*found, self._what)
        return self

    def probe(self, edge: Edge) -> bool:
        """Whether both answer. An edge can show a harm, but is no part of the agreement."""
        if edge.refusal and (edge.inputs is None or self._ask_live(edge.inputs) is not None):
            text = f"It refuses {edge.title}, which the live version takes. {edge.refusal}"
            self.unrunnable = self.unrunnable or text
        if edge.refusal or edge.inputs is None:
            return False
        try:
            found = self._both(edge.inputs, edge.title)
        except OutOfMemory:
            return False
        if isinstance(found, str):
            return False
        # A live version that gives NaN on the usual inputs avoids it at an edge only by chance.
        if self.nonfinite or self.live_gave_nan or _is_finite(found[1]):
            return True
        harsher = map(self._ask_live, [*edge.harsher, edge.inputs] if edge.harsher else [])
        if all(each is not None and _is_finite(each) for each in harsher):
            self._look_at(*found, edge.title)
        return True

    def _ask_live(self, inputs: _Arrays) -> _Arrays | None:
        live = self._live
        inputs = self._new.signature.default_inputs() | live.signature.default_inputs() | inputs
        try:
            return live.run(inputs, self._names) if admits(live.signature, inputs) else None
        except (BadInput, OutOfMemory):
            return None

    def _both(self, inputs: _Arrays, what: str) -> tuple[_Arrays, _Arrays] | str:
        """The live version's outputs and the new one's, or why they cannot be had."""
        new, live = self._new, self._live
        # A default stands in for an input that only the other version requires.
        for_live = new.signature.default_inputs() | live.signature.default_inputs() | inputs
        for_new = live.signature.default_inputs() | new.signature.default_inputs() | inputs
        if not admits(live.signature, for_live):
            return f"The live version does not take the shapes of {what}."
        if not admits(new.signature, for_new):
            return f"The shapes of {what} are outside this version's ranges."
        try:
            expected = live.run(for_live, self._names)
        except BadInput as error:
            return f"The live version refuses {what}. {error}"
        try:
            # Callers get every output by default, so an added one has to run too.
            actual = new.run(for_new, [port.name for port in new.signature.outputs])
        except BadInput as error:
            text = f"It refuses {what}, which the live version answers. {error}"
            if not isinstance(error, OutOfRange):
                self.unrunnable = self.unrunnable or text
            return text
        for name, before in expected.items():
            # Where the data decide sizes, a Squeeze makes the rank a matter of what was found.
            is_steady = live.signature.predictable or name in live.signature.needs.outputs
            if is_steady and before.ndim != actual[name].ndim and not self.reshaped:
                self.reshaped = (
                    f"Its output {quote(name)} has the shape {format_shape(actual[name].shape)} on "
                    f"{what}, where that of the live version has {format_shape(before.shape)}."
                )
        return expected, {name: actual[name] for name in expected}

    def _look_at(self, expected: _Arrays, actual: _Arrays, what: str) -> None:
        for name, now in _floats(actual).items():
            if self.nonfinite or np.isfinite(now).all():
                continue
            before = widen(expected[name])
            for word, is_fault in _FAULTS.items():
                if self._is_new(is_fault(before), is_fault(now), np.isfinite(before)):
                    self.nonfinite = (
                        f"Its output {quote(name)} has {word} on {what}, where that of the live "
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


def _floats(outputs: _Arrays) -> _Arrays:
    return {name: widen(array) for name, array in outputs.items() if is_float(array)}


def _is_finite(outputs: _Arrays) -> bool:
    return all(np.isfinite(array).all() for array in _floats(outputs).values())
