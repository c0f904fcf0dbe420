"""Finds the nodes whose rounding shows in the outputs, by running the converted graph."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.differences import Comparison, compare
from engines.comparison.referee import Referee
from engines.comparison.stability import typical_scales
from engines.datatypes import Array
from engines.graph.topology import name_of, nested, upstream
from engines.inputs.cases import Case
from engines.records.verification import Tolerances
from engines.reference.evaluator import EvaluationError, Evaluator, chain
from engines.rewrites.precision.survey import Survey
from engines.text import quote

# A threshold or a rounding that flips more of its elements than this has lost its meaning.
_MOST_FLIPPED = 0.1
_WORK_FOR_TRIALS, _MOST_TRIALS = 3e11, 64
_MOST_DEPTH, _LEAST_STEPS = 16, 8


@dataclass(frozen=True)
class _Loss:
    """The outputs that are out of tolerance, and the first tensor on the way that is."""

    outputs: list[ir.Value]
    first: ir.Value
    reason: str


class LossSearch:
    """`convert` gives the converted graph with some further nodes kept in FP32."""

    def __init__(
        self,
        survey: Survey,
        tolerances: Tolerances,
        convert: Callable[[Collection[ir.Node]], ir.Model],
    ) -> None:
        self._survey, self._tolerances, self._convert = survey, tolerances, convert
        self._evaluator, self._wanted = survey.evaluator, survey.wanted
        self._cases = list(survey.cases)

    def run(self, candidates: Sequence[ir.Node]) -> dict[ir.Node, str]:
        """Keep ever more nodes before each loss, then try to let each of them go again.

        While there are trials left, each new loss starts a search close to it. Where that fails,
        the graph magnifies small errors from further up, and all that comes before is kept.
        """
        kept: dict[ir.Node, str] = {}
        if not (loss := self._find_loss(kept)):
            return kept
        # Such a graph may lose much on some inputs and nothing on others, so it gets more of them.
        self._cases += self._survey.further_cases()
        work = sum(self._survey.work(case.inputs) for case in self._cases)
        trials = min(_MOST_TRIALS, int(_WORK_FOR_TRIALS / max(work, 1)))
        attempts, depth, last = 0, 1, None
        while loss:
            if loss.first is not last:
                depth, last = 1, loss.first
            attempts += 1
            free = [node for node in candidates if node not in kept]
            more: set[ir.Node] = set()
            if attempts <= trials and depth < _MOST_DEPTH:
                more, depth = _nearest([loss.first], set(free), depth)
                more = more or _nearest(loss.outputs, set(free), depth)[0]
            step = 1 + len(candidates) // max(trials, _LEAST_STEPS)
            if not (more := more or _all_before(loss, free, step)):
                break
            kept |= dict.fromkeys(more, loss.reason)
            loss = self._find_loss(kept)
        if len(kept) <= 2 * trials:
            for node in [node for node in candidates if node in kept][:trials]:
                if not self._find_loss(kept.keys() - {node}):
                    del kept[node]
        return kept

    def _find_loss(self, kept: Collection[ir.Node]) -> _Loss | None:
        converted = Evaluator(self._convert(kept))
        for index, case in enumerate(self._cases):
            theirs = self._run(converted, case)
            failures = self._failures(case, case.expected, theirs)
            if failures and (loss := self._replay(case, theirs, upstream(failures))):
                self._cases.insert(0, self._cases.pop(index))  # It is the likeliest to fail again.
                return loss
        return None

    def _run(self, converted: Evaluator, case: Case) -> dict[str, Array]:
        """Every tensor of the main graph, as far as the run gets."""
        graph, tensors = converted.model.graph, dict(case.inputs)

        def collect(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> None:
            if node.graph is graph:
                pairs = zip(node.outputs, results, strict=False)
                tensors.update((name_of(v), x) for v, x in pairs if isinstance(x, np.ndarray))

        values = ir.convenience.create_value_mapping(graph)
        try:
            return tensors | converted.run(
                case.inputs, [values[name_of(value)] for value in self._wanted], collect
            )
        except EvaluationError:
            return tensors

    def _replay(
        self, case: Case, theirs: dict[str, Array], suspects: Collection[ir.Node]
    ) -> _Loss | None:
        """Compare tensor by tensor, and follow the converted graph's choice at each near tie."""
        wrong: list[ir.Value] = []

        def check(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> None:
            if wrong or node not in suspects:
                return
            for value, ours in zip(node.outputs, results, strict=False):
                other = theirs.get(name_of(value))
                if other is not None and self._compare(ours, other).problem:
                    wrong.append(value)

        referee = Referee(self._evaluator, theirs, self._tolerances, _MOST_FLIPPED)
        try:
            expected = self._evaluator.run(case.inputs, self._wanted, chain(referee, check))
        except EvaluationError:
            expected = case.expected
        if not (failures := self._failures(case, expected, theirs)):
            return None
        causes = upstream(failures)
        output, problem = next(iter(failures.items()))
        first = next((value for value in wrong if value.producer() in causes), output)
        return _Loss(list(failures), first, f"otherwise {quote(output.name)} {problem}")

    def _failures(
        self, case: Case, expected: dict[str, Array], theirs: dict[str, Array]
    ) -> dict[ir.Value, str]:
        def problem(value: ir.Value, slack: float = 0) -> str | None:
            name = name_of(value)
            if name not in theirs:
                return "cannot be computed"
            return self._compare(expected[name], theirs[name], slack).problem

        failing = [value for value in self._wanted if problem(value)]
        scales = typical_scales(self._evaluator, case.inputs, failing, expected)
        return {
            value: found
            for value in failing
            if (found := problem(value, self._tolerances.atol * scales.get(name_of(value), 0)))
        }

    def _compare(self, ours: Array, theirs: Array, slack: float = 0) -> Comparison:
        return compare(ours, theirs, self._tolerances, slack=np.array(slack))


def _nearest(values: list[ir.Value], free: set[ir.Node], depth: int) -> tuple[set[ir.Node], int]:
    """The free nodes within twice the last depth before the values, or further if there is none."""
    if not _within(upstream(values)) & free:
        return set(), depth
    depth *= 2
    while not (found := _within(upstream(values, depth)) & free):
        depth *= 2
    return found, depth


def _all_before(loss: _Loss, free: Sequence[ir.Node], least: int) -> set[ir.Node]:
    """With the earliest of the other causes if those are few, so that the search soon ends."""
    before, causes = (_within(upstream(values)) for values in ([loss.first], loss.outputs))
    found = before.intersection(free)
    others = [node for node in free if node in causes and node not in found]
    return found.union(others[: max(least - len(found), 0)])


def _within(nodes: Collection[ir.Node]) -> set[ir.Node]:
    return {inner for node in nodes for inner in nested(node)}
