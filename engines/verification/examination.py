"""Judges one case. A difference is a fault unless a choice or rounding is shown to explain it."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.decisions import may_jump, selects
from engines.comparison.differences import Comparison, absolute_tolerance, compare
from engines.comparison.drifts import FEW_ELEMENTS, Drift, beyond_noise
from engines.comparison.referee import Referee
from engines.comparison.stability import Noise, Spread, typical_scales
from engines.comparison.tolerances import default_tolerances, noise_of
from engines.datatypes import Array
from engines.graph.topology import downstream, name_of, reads
from engines.inputs.cases import Case
from engines.records.verification import Omission, Tolerances
from engines.reference.evaluator import EvaluationError, Evaluator, chain
from engines.reference.floats import is_float, is_half, round_to
from engines.reference.kernels.quantized import rounds
from engines.rules import Facts
from engines.text import quote
from engines.verification.exposure import Exposure

_MOST_EXPOSED_BYTES = 2**30
# Further noisy runs cannot excuse a large tensor that is this many times beyond the first ones'.
_HOPELESS = 10


@dataclass
class Judgement:
    """The comparison of each tensor by name, and what had to be left out or let pass."""

    comparisons: dict[str, Comparison]
    omissions: list[Omission] = field(default_factory=list)
    first_divergence: ir.Node | None = None

    @property
    def failures(self) -> dict[str, Comparison]:
        return {name: found for name, found in self.comparisons.items() if found.problem}


@dataclass(frozen=True)
class _Replay:
    """A run of the reference that sided with the backend wherever that is right too."""

    expected: Mapping[str, Any]
    referee: Referee


class Examiner:
    """`own_precision` is that of the original graph, which a conversion does not excuse.

    Without `in_steps`, quantized tensors are not asked of the backend. With `repeatable`, its
    arithmetic is the same when it shows them, so they hold for the engine that serves.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        facts: Facts,
        exposure: Exposure,
        tolerances: Tolerances,
        own_precision: str,
        *,
        in_steps: bool,
        repeatable: bool,
        by_ranges: bool = False,
    ) -> None:
        self._evaluator, self._facts, self._exposure = evaluator, facts, exposure
        self._tolerances, self._own_precision, self._in_steps = tolerances, own_precision, in_steps
        self._repeatable, self._by_ranges = repeatable, by_ranges
        self._graph = graph = evaluator.model.graph
        self._defaults = default_tolerances(tolerances.precision)
        self._quantized = downstream(graph, filter(rounds, graph.all_nodes()))
        self._selected = downstream(graph, filter(selects, graph.all_nodes()))

    def judge(
        self, case: Case, values: Sequence[ir.Value], actual: Mapping[str, Array]
    ) -> Judgement:
        values = [value for value in values if value.name in actual]
        judgement = self._compare_all(values, case.expected, actual)
        if not judgement.failures:
            return judgement
        # With quantizers, a difference is the rule, and the next run would not explain it.
        quantized = any(value in self._quantized for value in _failing(values, judgement))
        replay = _Replay(case.expected, Referee(self._evaluator, {}, self._defaults))
        if not quantized:
            replay = self._replay(case, values, actual, wide=True)
            if not (judgement := self._after(replay, values, actual)).failures:
                return judgement
        wants_choices = self._in_steps if quantized else bool(replay.referee.doubts)
        if shown := wants_choices and self._choices(case, values, replay.referee):
            # With its inner tensors exposed a backend fuses less, and may choose otherwise.
            if (quantized and self._repeatable) or not any(
                compare(actual[name], shown[name], self._defaults).problem
                for name in judgement.failures.keys() & shown.keys()
            ):
                replay = self._replay(case, values, {**shown, **actual}, wide=not quantized)
            elif quantized and shown.keys() >= actual.keys():
                own = self._conclude(case, values, shown, self._replay(case, values, shown))
                if own.failures:
                    return own
        return self._conclude(case, values, actual, replay)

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
        return self._read(list(sizes)[:count], case)

    def compare(
        self, value: ir.Value, expected: Array, actual: Array, slack: Array | None = None
    ) -> Comparison:
        if value.is_graph_output() and is_float(expected) and is_half(actual):
            expected = round_to(expected, actual.dtype)
        return compare(expected, actual, self._tolerances, slack=slack)

    def _compare_all(
        self, values: Sequence[ir.Value], expected: Mapping[str, Array], actual: Mapping[str, Array]
    ) -> Judgement:
        pairs = zip(values, map(name_of, values), strict=True)
        return Judgement({n: self.compare(value, expected[n], actual[n]) for value, n in pairs})

    def _choices(
        self, case: Case, values: Sequence[ir.Value], referee: Referee
    ) -> dict[str, Array]:
        """What the backend chose, and nothing else, so that it can still fuse the rest."""

        def holds_floats(value: ir.Value | None) -> bool:
            dtype = self._facts[value].dtype
            return dtype is None or dtype.is_floating_point()

        wanted = list(values)
        for node in self._graph:
            jumps = may_jump(node, holds_floats(node.outputs[0])) and holds_floats(node.inputs[0])
            if jumps or rounds(node) or node in referee.doubts:
                wanted += [*node.outputs, *(reads(node) if selects(node) else ())]
        return self._read([name_of(value) for value in wanted], case)

    def _read(self, names: Sequence[str], case: Case) -> dict[str, Array]:
        """A backend may hold a quantized INT8 tensor, and its zero point, in UINT8."""
        shown = self._exposure.read(names, case.inputs)
        for value in (node.outputs[0] for node in self._graph if rounds(node)):
            theirs = shown.get(name_of(value))
            signed = self._facts[value].dtype == ir.DataType.INT8
            if signed and theirs is not None and theirs.dtype == np.uint8:
                shown[name_of(value)] = np.asarray(theirs ^ np.uint8(128)).view(np.int8)
        return shown

    def _replay(
        self,
        case: Case,
        values: Sequence[ir.Value],
        theirs: Mapping[str, Array],
        *,
        wide: bool = False,
    ) -> _Replay:
        """With `wide`, in FP64, in case it is the reference whose rounding went astray."""
        referee = Referee(self._evaluator, theirs, self._defaults)
        evaluator = self._evaluator.widened() if wide else self._evaluator
        try:
            return _Replay(evaluator.run(case.inputs, values, referee), referee)
        except EvaluationError:  # What it took over did not fit the rest of the graph.
            if wide:  # Or a kernel lacks FP64.
                return self._replay(case, values, theirs)
            return _Replay(case.expected, Referee(self._evaluator, {}, self._defaults))

    def _after(
        self, replay: _Replay, values: Sequence[ir.Value], actual: Mapping[str, Array]
    ) -> Judgement:
        judgement = self._compare_all(values, replay.expected, actual)
        for node in replay.referee.followed:
            if not rounds(node):
                doubt = replay.referee.doubts[node]
                reason = f"The backend's result differs, and is right too: {doubt}."
                judgement.omissions.append(Omission(what=_title(node), reason=reason))
        return judgement

    def _conclude(
        self, case: Case, values: Sequence[ir.Value], actual: Mapping[str, Array], replay: _Replay
    ) -> Judgement:
        judgement = self._after(replay, values, actual)
        # A user's own tolerances are taken at their word.
        if judgement.failures and self._tolerances.outliers:
            self._allow_for_noise(case, _failing(values, judgement), actual, replay, judgement)
        if failing := _failing(values, judgement):
            overruled = next(iter(replay.referee.overruled), None)
            judgement.first_divergence = self._locate(case, failing) or overruled
        return judgement

    def _allow_for_noise(
        self,
        case: Case,
        failing: Sequence[ir.Value],
        actual: Mapping[str, Array],
        replay: _Replay,
        judgement: Judgement,
    ) -> None:
        """Hold each tensor to what rounding, and the choices that were not shown, can do to it."""
        expected, referee = replay.expected, replay.referee
        size = noise_of(self._own_precision)
        noise = Noise(self._evaluator, self._defaults, size, referee, by_ranges=self._by_ranges)
        spreads = {name: Spread(expected[name]) for name in map(name_of, failing)}
        scales: dict[str, float] = {}
        if self._tolerances.precision != self._own_precision:
            scales = typical_scales(self._evaluator, case.inputs, failing, expected)
        pending, unseen = dict(zip(spreads, failing, strict=True)), False
        for run in noise.runs(case.inputs, failing):
            unseen = any(map(rounds, noise.varied))
            for name, value in list(pending.items()):
                (spread := spreads[name]).add(run[name])
                slack = spread.slack(actual[name]) + self._tolerances.atol * scales.get(name, 0)
                found = self.compare(value, expected[name], actual[name], slack)
                if unseen and value in self._quantized:
                    found = self._as_a_whole(found, spread, expected[name], actual[name])
                judgement.comparisons[name] = found
                if not found.problem:
                    del pending[name]
                    judgement.omissions += _excused(name, found, slack.size, noise)
                    if found.excused == slack.size:  # That is no evidence for the backend.
                        del judgement.comparisons[name]
                elif spread.runs > 1 and slack.size >= FEW_ELEMENTS and noise.only_quantizers:
                    wider = self.compare(value, expected[name], actual[name], _HOPELESS * slack)
                    if is_float(expected[name]) and wider.problem:
                        return
            if not pending:
                return
        for name, value in () if referee.overruled else pending.items():
            chaotic = unseen and value in self._quantized
            if self._is_open(value, spreads[name], expected[name], actual[name], chaotic):
                del judgement.comparisons[name]
                reason = f"It differs, but {_unshown(noise)}."
                judgement.omissions.append(Omission(what=f"output {quote(name)}", reason=reason))

    def _as_a_whole(
        self, found: Comparison, spread: Spread, expected: Array, actual: Array
    ) -> Comparison:
        """One quantized element that falls the other way moves others, and so in the end all."""
        if expected.shape != actual.shape:
            return found
        if is_float(expected) or expected.dtype in (np.int8, np.uint8):
            atol = absolute_tolerance(expected, self._tolerances) if is_float(expected) else 0
            problem = found.problem or beyond_noise(
                Drift.between(expected, actual),
                spread.drifts,
                expected.size,
                atol,
                self._tolerances.rtol,
            )
        else:  # Labels change here and there, so only their number tells.
            changed = int(np.count_nonzero(expected != actual))
            problem = found.problem if changed > 3 * spread.most_changed else None
            found = replace(found, excused=changed)
        error = found.error.model_copy(update={"passed": not problem})
        return replace(found, error=error, problem=problem)

    def _is_open(
        self, value: ir.Value, spread: Spread, expected: Array, actual: Array, chaotic: bool
    ) -> bool:
        """Whether the noisy runs can neither excuse a difference nor rule out an innocent cause."""
        if expected.shape != actual.shape:
            return spread.reshaped > 0 or (chaotic and value in self._selected)
        one_label = not is_float(expected) and np.count_nonzero(expected != actual) == 1
        return 2 * spread.reshaped > spread.runs or bool(chaotic and one_label)

    def _locate(self, case: Case, failing: Sequence[ir.Value]) -> ir.Node | None:
        """Give each node the backend's own inputs, so that only a faulty node differs."""
        if not (theirs := self.expose(case, failing)):
            return None
        errors: dict[ir.Node, Comparison] = {}

        def check(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
            results = list(results)
            for index, (value, ours) in enumerate(zip(node.outputs, results, strict=False)):
                if node.graph is self._graph and (other := theirs.get(name_of(value))) is not None:
                    found = compare(np.asarray(ours), other, self._tolerances)
                    if node not in errors or not errors[node].problem:
                        errors[node] = found
                    results[index] = other.astype(ours.dtype)
            if node in errors and errors[node].problem:
                raise EvaluationError("The faulty node is found.")
            return results

        referee = Referee(self._evaluator, theirs, self._defaults)
        with contextlib.suppress(EvaluationError):
            self._evaluator.run(case.inputs, failing, chain(referee, check))
        if wrong := [node for node, found in errors.items() if found.problem]:
            return wrong[0]
        # A small error may grow on its way to an output, if it is more than rounding.
        sizes = {node: found.error.max_rel_error or 0 for node, found in errors.items()}
        node = max(sizes, key=sizes.__getitem__, default=None)
        return node if node and sizes[node] > 20 * noise_of(self._tolerances.precision) else None


def _excused(name: str, found: Comparison, size: int, noise: Noise) -> list[Omission]:
    reason = "Rounding alone moves them as far as the backend is from the reference"
    reason += f", and {_unshown(noise)}." if noise.varied else "."
    what = f"{found.excused:,} of the {size:,} elements of {quote(name)}"
    return [Omission(what=what, reason=reason)] if found.excused else []


def _unshown(noise: Noise) -> str:
    if not noise.varied:
        return "rounding alone changes its shape"
    node, doubt = next(iter(noise.varied.items()))
    return f"the backend did not show what it chose at {_title(node)}, where {doubt}"


def _failing(values: Sequence[ir.Value], judgement: Judgement) -> list[ir.Value]:
    failures = judgement.failures
    return [value for value in values if value.name in failures]


def _title(node: ir.Node) -> str:
    return f"{node.op_type} {quote(node.name)}"
