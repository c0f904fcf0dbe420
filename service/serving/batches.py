"""Joins and splits requests along an axis whose rows are proved to be independent."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from engines.backends.base import Engine, Traits
from engines.datatypes import Array
from engines.errors import BadInput
from engines.records.report import InputRange, Profile
from engines.records.signature import Signature
from service.serving.job import Job

_ANY_ROWS = 1, sys.maxsize
_MOST_TO_COMPARE = 1024  # Elements of an input that has no batch axis.


class Batcher:
    def __init__(self, signature: Signature, traits: Traits, most_rows: int) -> None:
        self._batched, self._most_rows = signature.batched_inputs, most_rows
        self._shared = [port.name for port in signature.inputs if port.name not in self._batched]
        self._profiles = signature.profiles
        # A range that the user gave binds every backend, and a default one only a plan.
        self._bound: dict[str, Sequence[int]] = dict(signature.bounded_axes)
        if traits.bound_to_ranges and self._profiles:
            self._bound = {name: range(len(r.min)) for name, r in self._profiles[0].items()}
        self._bounds_rows = any(0 in self._bound.get(name, ()) for name in self._batched)

    def classify(self, job: Job) -> None:
        """Jobs are of a kind if they differ in nothing but their rows."""
        inputs = job.inputs
        job.rows = len(inputs[self._batched[0]])
        if 0 < job.rows < self._most_rows and self._has_rows(job):
            shapes = [inputs[name].shape[1:] for name in self._batched]
            job.kind = job.outputs, shapes, [_identity(inputs[name]) for name in self._shared]

    def gather(self, waiting: Iterator[Job], most_elements: float) -> list[Job]:
        """The oldest job, and those after it that fit into its run."""
        batch = [first := next(waiting)]
        if first.kind is not None:
            rows = min(self._most_rows, self._row_range(first)[1]) - first.rows
            elements = most_elements - first.size
            for job in waiting:
                if job.kind == first.kind:
                    rows, elements = rows - job.rows, elements - job.size
                    if rows < 0 or elements < 0:
                        break
                    batch.append(job)
        return batch

    def run_joined(self, engine: Engine, batch: list[Job]) -> list[Sequence[Array]]:
        inputs = dict(batch[0].inputs)
        for name in self._batched:
            inputs[name] = np.concatenate([job.inputs[name] for job in batch])
        results = engine.run(inputs, batch[0].outputs)
        answers: list[Sequence[Array]] = []
        start = 0
        for job in batch:
            end = start + job.rows
            answers.append([result[start:end] for result in results])
            start = end
        _check_rows(results, start)
        return answers

    def run_alone(self, engine: Engine, job: Job) -> Sequence[Array]:
        """In several runs, if the job has more rows than any profile."""
        least, most = self._row_range(job)
        if job.rows <= most or not self._has_rows(job):
            return engine.run(job.inputs, job.outputs)
        pieces = []
        for start in range(0, job.rows, most):
            end = min(start + most, job.rows)
            first = min(start, end - least)  # Too short a last piece repeats some rows.
            rows = {name: job.inputs[name][first:end] for name in self._batched}
            results = engine.run({**job.inputs, **rows}, job.outputs)
            _check_rows(results, end - first)
            pieces.append([result[start - first :] for result in results])
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]

    def _has_rows(self, job: Job) -> bool:
        """The proof assumes as many in every input. A model may also broadcast one, or take any."""
        return all(len(job.inputs[name]) == job.rows for name in self._batched[1:])

    def _row_range(self, job: Job) -> tuple[int, int]:
        """The least and most rows of the roomiest profile that takes the job's other axes."""
        if not self._bounds_rows:
            return _ANY_ROWS
        ranges = []
        for profile in self._profiles:
            bounds = [profile[name] for name in self._batched if 0 in self._bound.get(name, ())]
            least, most = max(b.min[0] for b in bounds), min(b.max[0] for b in bounds)
            if least <= job.rows and most > 0 and self._fits_but_for_rows(job.inputs, profile):
                ranges.append((least, most))
        return max(ranges, key=lambda rows: rows[1], default=(job.rows, job.rows))

    def _fits_but_for_rows(self, inputs: Mapping[str, Array], profile: Profile) -> bool:
        return all(
            _has_values_within(inputs[name], bounds)
            and all(
                bounds.min[axis] <= inputs[name].shape[axis] <= bounds.max[axis]
                for axis in self._bound.get(name, ())
                if axis or name not in self._batched
            )
            for name, bounds in profile.items()
        )


def _has_values_within(array: Array, bounds: InputRange) -> bool:
    if (values := bounds.values) is None:
        return True
    flat = array.ravel()
    return len(flat) == len(values.min) and bool(
        np.all((flat >= values.min) & (flat <= values.max))
    )


def _identity(array: Array) -> Hashable:
    if array.size > _MOST_TO_COMPARE or array.dtype.hasobject:
        return id(array)  # Equal only for an input's default, which all requests share.
    return array.shape, array.tobytes()


def _check_rows(results: Sequence[Array], rows: int) -> None:
    for result in results:
        if result.shape[:1] != (rows,):
            raise BadInput(f"The model gave an output of shape {result.shape} for {rows} rows.")
