"""Subgraphs and optionals. Running subgraphs ourselves lets a trace and the rounding reach them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.reference.kernels.registry import kernel

_MOST_TRIPS = 100_000
# Where only its condition can end a loop, generated inputs may well never end it.
_MOST_OPEN_TRIPS = 5_000


@dataclass(frozen=True)
class Body:
    """A subgraph, and a function that runs it in the scope of its node."""

    graph: ir.Graph
    run: Callable[..., list[Any]]


@kernel("If", since=1)
def if_(condition: Array, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return tuple((then_branch if condition.item() else else_branch).run())


@kernel("Loop", since=1)
def loop(
    trips: Array | None = None, condition: Array | None = None, *state: Any, body: Body
) -> tuple[Any, ...]:
    going = np.array(True) if condition is None else condition
    rows: list[list[Array]] = []
    counted = trips is not None and trips.item() <= _MOST_TRIPS
    for trip in itertools.count() if trips is None else range(trips.item()):
        if not going.item():
            break
        if trip == _MOST_OPEN_TRIPS and not counted:
            raise ValueError(f"the loop is still running after {trip:,} trips")
        going, *results = body.run(np.array(trip, np.int64), going, *state)
        state, row = tuple(results[: len(state)]), results[len(state) :]
        rows.append(row)
    declared = list(body.graph.outputs)[1 + len(state) :]
    scans = map(np.stack, zip(*rows, strict=True)) if rows else map(_no_rows, declared)
    return (*state, *scans)


def _no_rows(value: ir.Value) -> Array:
    if value.dtype is None or value.shape is None or not value.shape.is_static():
        raise ValueError("the loop never ran, so the shape of what it collects is unknown")
    return np.empty((0, *value.shape.numpy()), value.dtype.numpy())


@kernel("Scan", since=9)
def scan(
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    state, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    sources = [
        np.moveaxis(x, axis, 0)[:: -1 if backwards else 1]
        for x, axis, backwards in _with_defaults(scanned, scan_input_axes, scan_input_directions)
    ]
    rows = []
    for items in zip(*sources, strict=True):
        results = body.run(*state, *map(np.asarray, items))
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    columns = _with_defaults(
        list(zip(*rows, strict=True)), scan_output_axes, scan_output_directions
    )
    return (*state, *(np.stack(c[:: -1 if back else 1], axis) for c, axis, back in columns))


@kernel("Scan", since=8)
def batched_scan(
    lengths: Array | None,
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    """At opset 8 each input has rows, which may be of different lengths. Zeros fill the others."""
    states, longest, rows = len(inputs) - num_scan_inputs, inputs[-1].shape[1], []
    for row, length in enumerate([longest] * len(inputs[-1]) if lengths is None else lengths):
        own = [np.asarray(x[row]) for x in inputs[:states]]
        own += [x[row, :length] for x in inputs[states:]]
        found = scan(
            *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        filled = [
            np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in found[states:]
        ]
        rows.append([*found[:states], *filled])
    return tuple(map(np.stack, zip(*rows, strict=True)))


def _with_defaults(items: Sequence[Any], axes: Sequence[int], directions: Sequence[int]) -> Any:
    return itertools.zip_longest(items, axes, directions, fillvalue=0)


@kernel("SequenceMap", since=17)
def sequence_map(first: list[Array], *others: Any, body: Body) -> tuple[Any, ...]:
    rows = [
        body.run(item, *(other[i] if isinstance(other, list) else other for other in others))
        for i, item in enumerate(first)
    ]
    return tuple([row[i] for row in rows] for i in range(len(body.graph.outputs)))


@kernel("Optional", since=15)
def optional(x: Any = None, **_type: Any) -> Any:
    return x


@kernel("OptionalHasElement", since=15)
def optional_has_element(x: Any = None) -> Array:
    return np.array(x is not None)


@kernel("OptionalGetElement", since=15)
def optional_get_element(x: Any) -> Any:
    if x is None:
        raise ValueError("the optional is empty")
    return x
