"""Judges one case. A difference is a fault only once every innocent explanation has failed."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import downstream, name_of
from engines.reference import stability
from engines.reference.cases import Case
from engines.reference.comparison import Comparison, compare
from engines.reference.evaluator import EvaluationError, Evaluator, chain
from engines.reference.exposure import Exposure
from engines.reference.floats import is_float, is_half, round_to
from engines.reference.record import Omission, Tolerances
from engines.reference.referee import Referee
from engines.reference.second_opinion import SecondOpinion
from engines.reference.tolerances import QUANTISERS, default_tolerances, noise_of
from engines.text import quote

_MOST_EXPOSED_BYTES = 2**30


@dataclass
class Judgement:
    """The comparison of each tensor by name, and what had to be left out or let pass."""

    comparisons: dict[str, Comparison]
    omissions: list[Omission] = field(default_factory=list)
    first_divergence: ir.Node | None = None

    @property
    def failures(self) -> dict[str, Comparison]:
        return {name: found for name, found in self.comparisons.items() if found.problem}

    def leave_out(self, value: ir.Value, reason: str) -> None:
        del self.comparisons[name_of(value)]
        self.omissions.append(Omission(what=f"output {quote(value.name)}", reason=reason))


class Examiner:
    """`own_precision` is that of the original graph, which a conversion does not excuse."""

    def __init__(
        self, evaluator: Evaluator, exposure: Exposure, tolerances: Tolerances, own_precision: str
    ) -> None:
        self._evaluator, self._exposure, self._tolerances = evaluator, exposure, tolerances
        self._own_precision = own_precision
        self._graph = graph = evaluator.model.graph
        self._defaults = default_tolerances(tolerances.precision).model_copy(
            update={"min_cosine": tolerances.min_cosine}
        )
        # A user's own tolerances are taken at their word.
        self._lenient = tolerances.outliers > 0
        quantisers = [node for node in graph.all_nodes() if node.op_type in QUANTISERS]
        self._quantised = downstream(graph, quantisers)

    def judge(
        self, case: Case, values: Sequence[ir.Value], actual: Mapping[str, Array]
    ) -> Judgement:
        judgement = Judgement(self._compare_all(values, case.expected, actual, {}))
        if not judgement.failures:
            return judgement
        judgement, referee = self._replay(case, values, actual, actual)
        if not judgement.failures:
            return judgement
        inner = self.expose(case, _failing(values, judgement))
        # With its inner tensors exposed a backend fuses less, and may choose otherwise.
        faithful = bool(inner) and all(
            not compare(actual[name], inner[name], self._defaults).problem
            for name in judgement.failures
            if name in inner
        )
        if faithful and referee.doubts:
            judgement, referee = self._replay(case, values, actual, {**inner, **actual})
        self._drop_unsettled(judgement, values, referee)
        failing = _failing(values, judgement)
        if failing and inner:
            judgement.first_divergence = self._locate(case, failing, inner)
            converted = self._tolerances.precision != self._own_precision
            if faithful and self._lenient and not converted and not judgement.first_divergence:
                reason = "It differs, but every node is right: the graph magnifies rounding errors."
                for value in failing:
                    judgement.leave_out(value, reason)
        return judgement

    def expose(self, case: Case, values: Iterable[ir.Value]) -> dict[str, Array]:
        """The backend's tensors on the way to these values, from the first on, while they fit."""
        sizes: dict[str, int] = {}

        def measure(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> None:
            if node.graph is self._graph and node.op_type != "Constant":
                for value, result in zip(node.outputs, results, strict=False):
                    if value.name and isinstance(result, np.ndarray):
                        sizes[value.name] = result.nbytes

        self._evaluator.run(case.inputs, list(values), measure)
        count = int(np.searchsorted(np.cumsum([*sizes.values()]), _MOST_EXPOSED_BYTES))
        return self._exposure.read(list(sizes)[:count], case.inputs)

    def compare(
        self, value: ir.Value, expected: Array, actual: Array, slack: Array | None = None
    ) -> Comparison:
        if value.is_graph_output() and is_float(expected) and is_half(actual):
            expected = round_to(expected, actual.dtype)
        by_cosine = value in self._quantised
        return compare(expected, actual, self._tolerances, slack=slack, by_cosine=by_cosine)

    def _compare_all(
        self,
        values: Sequence[ir.Value],
        expected: Mapping[str, Array],
        actual: Mapping[str, Array],
        slack: Mapping[str, Array],
    ) -> dict[str, Comparison]:
        return {
            name: self.compare(value, expected[name], actual[name], slack.get(name))
            for value in values
            if (name := name_of(value)) in actual
        }

    def _replay(
        self,
        case: Case,
        values: Sequence[ir.Value],
        actual: Mapping[str, Array],
        theirs: Mapping[str, Array],
    ) -> tuple[Judgement, Referee]:
        """Run the reference again, siding with the backend wherever that is right too."""
        opinion = SecondOpinion(self._evaluator.model)
        referee = Referee(self._evaluator, theirs, self._defaults)
        try:
            expected = self._evaluator.run(case.inputs, values, chain(opinion, referee))
        except EvaluationError:  # What it took over did not fit the rest of the graph.
            return Judgement(self._compare_all(values, case.expected, actual, {})), referee
        judgement = Judgement(self._compare_all(values, expected, actual, {}))
        for node in opinion.disputed:
            reason = (
                "The reference and ONNX Runtime disagree on it, so the latter's result was used."
            )
            judgement.omissions.append(Omission(what=_title(node), reason=reason))
        for node in referee.followed:
            if not (doubt := referee.doubts[node]).slight:
                reason = f"The backend's result differs, and is right too: {doubt.reason}."
                judgement.omissions.append(Omission(what=_title(node), reason=reason))
        if judgement.failures and self._lenient:
            failing = _failing(values, judgement)
            slack = self._slack(case, failing, actual)
            judgement.comparisons |= self._compare_all(failing, expected, actual, slack)
            _report_slack(judgement, slack)
        return judgement, referee

    def _slack(
        self, case: Case, values: Sequence[ir.Value], actual: Mapping[str, Array]
    ) -> dict[str, Array]:
        expected, noise = case.expected, noise_of(self._own_precision)
        values = [v for v in values if expected[name_of(v)].shape == actual[name_of(v)].shape]
        runs = list(stability.noisy_runs(self._evaluator, case.inputs, values, noise))
        if self._own_precision in ("FP16", "BF16"):
            # A backend that overflows just where the graph says it must is not at fault.
            with contextlib.suppress(EvaluationError):
                runs.append(Evaluator(self._evaluator.model).run(case.inputs, values))
        scales = stability.typical_scales(self._evaluator, case.inputs, values, expected)
        return {
            name: stability.spread(expected[name], actual[name], [run[name] for run in runs])
            + self._tolerances.atol * scales.get(name, 0)
            for name in map(name_of, values)
        }

    def _drop_unsettled(
        self, judgement: Judgement, values: Sequence[ir.Value], referee: Referee
    ) -> None:
        affected = downstream(self._graph, referee.unsettled)
        for value in _failing(values, judgement):
            if node := affected.get(value):
                reason = (
                    f"It differs, but the backend did not show what it chose at {_title(node)}, "
                    f"where {referee.doubts[node].reason}."
                )
                judgement.leave_out(value, reason)

    def _locate(
        self, case: Case, failing: Sequence[ir.Value], theirs: Mapping[str, Array]
    ) -> ir.Node | None:
        """Give each node the backend's own inputs, so that only a faulty node differs."""
        errors: dict[ir.Node, Comparison] = {}

        def check(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
            results = list(results)
            for index, (value, ours) in enumerate(zip(node.outputs, results, strict=False)):
                if node.graph is self._graph and (other := theirs.get(name_of(value))) is not None:
                    found = compare(np.asarray(ours), other, self._tolerances)
                    if node not in errors or not errors[node].problem:
                        errors[node] = found
                    results[index] = other.astype(ours.dtype)
            return results

        referee = Referee(self._evaluator, theirs, self._defaults)
        with contextlib.suppress(EvaluationError):
            observer = chain(SecondOpinion(self._evaluator.model), referee, check)
            self._evaluator.run(case.inputs, failing, observer)
        if wrong := [node for node, found in errors.items() if found.problem]:
            return wrong[0]
        # A small error may grow on its way to an output, if it is more than rounding.
        sizes = {node: found.error.max_rel_error or 0 for node, found in errors.items()}
        node = max(sizes, key=sizes.__getitem__, default=None)
        return node if node and sizes[node] > 20 * noise_of(self._tolerances.precision) else None


def _report_slack(judgement: Judgement, slack: Mapping[str, Array]) -> None:
    for name, room in slack.items():
        found = judgement.comparisons[name]
        if found.problem or not found.excused:
            continue
        reason = "Rounding alone moves them as far as the backend is from the reference."
        if np.isinf(room).any():
            reason = "In the graph's own precision, rounding alone can make them infinite or NaN."
        what = f"{found.excused:,} of the {room.size:,} elements of {quote(name)}"
        judgement.omissions.append(Omission(what=what, reason=reason))
        if np.isinf(room).all():
            del judgement.comparisons[name]


def _failing(values: Sequence[ir.Value], judgement: Judgement) -> list[ir.Value]:
    failures = judgement.failures
    return [value for value in values if value.name in failures]


def _title(node: ir.Node) -> str:
    return f"{node.op_type} {quote(node.name)}"
