"""Joins and splits requests along an axis whose rows are proved to be independent."""

import sys
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from engines.backends.base import Engine, Traits
from engines.datatypes import Array
from engines.errors import BadInput
from engines.records.signature import Signature, misfit, shapes_of
from service.serving.request import Request

_ANY_ROWS = 1, sys.maxsize
_MOST_TO_COMPARE = 1024  # Elements of an input that has no batch axis.


class Batcher:
    def __init__(self, signature: Signature, traits: Traits, most_rows: int) -> None:
        self._batched, self._most_rows = signature.batched_inputs, most_rows
        self._shared = [port.name for port in signature.inputs if port.name not in self._batched]
        self._others, self._profiles = self._batched[1:], signature.profiles
        # A range that the user gave binds every backend, and a default one only a plan.
        self._bound: dict[str, Sequence[int]] = dict(signature.bounded_axes)
        if traits.bound_to_ranges and self._profiles:
            self._bound = {name: range(len(r.min)) for name, r in self._profiles[0].items()}
        self._bounds_rows = any(0 in self._bound.get(name, ()) for name in self._batched)

    def classify(self, request: Request) -> None:
        """Requests are of one group if they differ in nothing but their rows."""
        inputs = request.inputs
        request.rows = len(inputs[self._batched[0]])
        if 0 < request.rows < self._most_rows and self._has_even_rows(request):
            group: list[object] = [request.outputs]  # Comprehensions here would double the cost.
            for name in self._batched:
                group.append(inputs[name].shape[1:])
            for name in self._shared:
                group.append(_identity(inputs[name]))
            request.group = group

    def gather(self, waiting: Iterator[Request], most_elements: float) -> list[Request]:
        """The oldest request, and those after it that fit into its run."""
        batch = [first := next(waiting)]
        if first.group is not None:
            rows = min(self._most_rows, self._row_range(first)[1]) - first.rows
            elements = most_elements - first.size
            for request in waiting:
                if request.group == first.group:
                    rows, elements = rows - request.rows, elements - request.size
                    if rows < 0 or elements < 0:
                        break
                    batch.append(request)
        return batch

    def run_joined(self, engine: Engine, batch: list[Request]) -> list[Sequence[Array]]:
        inputs = dict(batch[0].inputs)
        for name in self._batched:
            inputs[name] = np.concatenate([request.inputs[name] for request in batch])
        results = engine.run(inputs, batch[0].outputs)
        answers: list[Sequence[Array]] = []
        start = 0
        for request in batch:
            end = start + request.rows
            answers.append([result[start:end] for result in results])
            start = end
        check_rows(results, start)
        return answers

    def run_alone(self, engine: Engine, request: Request) -> Sequence[Array]:
        """In several runs, if the request has more rows than any profile, or than memory allows."""
        least, most = self._row_range(request)
        most = min(most, max(request.most_rows, least))
        if request.rows <= most or not self._has_even_rows(request):
            return engine.run(request.inputs, request.outputs)
        pieces = []
        for start in range(0, request.rows, most):
            end = min(start + most, request.rows)
            first = min(start, end - least)  # Too short a last piece repeats some rows.
            rows = {name: request.inputs[name][first:end] for name in self._batched}
            results = engine.run({**request.inputs, **rows}, request.outputs)
            check_rows(results, end - first)
            pieces.append([result[start - first :] for result in results])
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]

    def _has_even_rows(self, request: Request) -> bool:
        """The proof assumes as many rows in every input, but a model may also broadcast one."""
        others = self._others
        return not others or all(len(request.inputs[name]) == request.rows for name in others)

    def _row_range(self, request: Request) -> tuple[int, int]:
        """The least and most rows of the roomiest profile that takes the request's other axes."""
        if not self._bounds_rows:
            return _ANY_ROWS
        ranges, shapes = [], shapes_of(request.inputs)
        for profile in self._profiles:
            bounds = [profile[name] for name in self._batched if 0 in self._bound.get(name, ())]
            least, most = max(b.min[0] for b in bounds), min(b.max[0] for b in bounds)
            if most > 0 and not misfit(profile, shapes, request.inputs, self._bound, self._batched):
                ranges.append((least, most))
        return max(ranges, key=lambda rows: rows[1], default=(request.rows, request.rows))


def _identity(array: Array) -> Hashable:
    if array.size > _MOST_TO_COMPARE or array.dtype.hasobject:
        return id(array)  # Equal only for an input's default, which all requests share.
    return array.shape, array.tobytes()


def check_rows(results: Sequence[Array], rows: int) -> None:
    for result in results:
        if result.shape[:1] != (rows,):
            raise BadInput(f"The model gave an output of shape {result.shape} for {rows} rows.")
