"""Runs a graph in FP32 on samples, generated inputs and louder ones, to find its ranges."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import downstream, name_of, reads
from engines.inputs.cases import SAMPLE, Budget, Case, Cases
from engines.inputs.reach import find_reach
from engines.operators.traits import CONVOLUTIONS, MATRIX_PRODUCTS, RECURRENT, op_of
from engines.records.report import Profile
from engines.records.verification import Omission
from engines.reference.cost import Meter, estimate
from engines.reference.evaluator import EvaluationError, Observer, chain
from engines.reference.floats import finite_range
from engines.rewrites.precision.extremes import Extremes, has_room_for_rows
from engines.rewrites.precision.lengths import Lengths
from engines.rewrites.precision.ranges import Ranges, Trace
from engines.rewrites.precision.scales import Probe, loud_probes, unit_probes
from engines.rewrites.precision.watching import Watched
from engines.rules import Facts

# Smaller than verification's: each case may run several times here, with every tensor held.
_BUDGET = Budget(smallest=5e11, usual=4e10, largest=4e10, total=6e11)
_WORK_FOR_SAMPLES = 1e12
# Other inputs may go this much further than those of a trace. A probe is near the end of its scale.
_HEADROOM, _PROBE_HEADROOM = 2, 1.5
_LAYERS = CONVOLUTIONS | MATRIX_PRODUCTS | RECURRENT | {"Attention"}
_FIRST_LAYERS = 8
# Scores, pixels and coordinates stay below this, or else near what they are at the unit scale.
_SANE_RESULT, _SANE_GAIN = 2048, 30


class Survey:
    """What the runs showed.

    Attributes:
        wanted: The outputs that the reference can compute, and the last tensors before the others.
        cases: The runs that rounding is judged by, with their results.
        has_sample: Whether a sample was traced.
    """

    def __init__(
        self,
        model: ir.Model,
        facts: Facts,
        low: ir.DataType,
        profiles: Sequence[Profile],
        samples: Sequence[Mapping[str, Array]],
    ) -> None:
        self._model, self._facts, self._profiles = model, facts, profiles
        self._lengths = Lengths(model, facts, profiles)
        self._layers = [node for node in model.graph.all_nodes() if op_of(node) in _LAYERS]
        self.evaluator = Watched(model, facts)
        self._extremes = Extremes(self.evaluator, facts, self._layers)
        reach = find_reach(self.evaluator, facts, seeded=True)
        self.wanted = [*reach.outputs, *reach.frontier]
        self.omissions: list[Omission] = list(reach.omissions)
        self.ranges = Ranges(model, low)
        self.cases: list[Case] = []
        self._trace_samples(samples)
        self.has_sample = bool(self.cases)
        usual, stretched = self._traces("", _HEADROOM)
        generated = self._trace_generated(usual, stretched)
        self.ranges.traces += [usual, stretched]
        self.cases += generated
        if not generated:
            return
        # The second has the usual shapes. At the smallest, an axis may be too short to vary.
        inputs = generated[:2][-1].inputs
        self._trace_other_branches(inputs, self.wanted, usual, stretched)
        if low != ir.DataType.FLOAT16:  # BF16 has the range of FP32.
            return
        loud = () if self.has_sample else loud_probes(model, facts, inputs)
        for probe in (*loud, *unit_probes(model, facts, generated[0].inputs)):
            self._trace_probe(probe, usual)
        if self._extremes.lookups:
            roomy = [case.inputs for case in generated if has_room_for_rows(case.inputs)]
            probe = Probe("each table's rare rows", min(roomy or [inputs], key=self.work))
            self.ranges.traces += self._try(probe, self.wanted, self._extremes.rare_rows)

    def work(self, inputs: Mapping[str, Array]) -> float:
        return estimate(self._model, self._facts, _shapes(inputs))

    def further_cases(self) -> list[Case]:
        """Those that verification generates, as far as they are not among `cases`."""
        maker = Cases(self.evaluator, self._facts, self.wanted, Budget(), lambda _: None)
        known = [_shapes(case.inputs) for case in self.cases if case.name != SAMPLE]
        cases = maker.generated(self._profiles, seed=0) if known else ()
        return [case for case in cases if _shapes(case.inputs) not in known]

    def _trace_samples(self, samples: Sequence[Mapping[str, Array]]) -> None:
        """The loudest rows first, since the budget may end before the samples do."""
        pieces = sorted((p for each in samples for p in self._pieces(each)), key=_loudness)[::-1]
        traces, spent = self._traces(" with the samples", _HEADROOM), 0.0
        for inputs in pieces:
            if (work := self.work(inputs)) > min(_BUDGET.smallest, _WORK_FOR_SAMPLES - spent):
                reason = "A run of a sample is beyond the reference's budget."
                self.omissions.append(Omission(what=SAMPLE, reason=reason))
                continue
            spent += work + _BUDGET.usual / 100
            try:
                expected = self._run(inputs, self.wanted, *traces)
            except EvaluationError as error:
                self.omissions.append(Omission(what=SAMPLE, reason=str(error)))
                continue
            self._trace_other_branches(inputs, self.wanted, *traces)
            if not self.cases or spent <= _BUDGET.usual:
                self.cases.append(Case(SAMPLE, inputs, expected))
        self.ranges.traces += traces

    def _pieces(self, sample: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        """Halve the rows of a sample until each piece is a run of the usual size."""
        leading = {name_of(v): (self._facts[v].shape or (1,))[0] for v in self._model.graph.inputs}
        names = [n for n, dim in leading.items() if not isinstance(dim, int) and sample[n].ndim > 1]
        counts = {len(sample[name]) for name in names}
        if len(counts) != 1 or (rows := min(counts)) < 2 or self.work(sample) <= _BUDGET.usual:
            yield dict(sample)
            return
        for half in (slice(rows // 2), slice(rows // 2, rows)):
            yield from self._pieces({**sample, **{name: sample[name][half] for name in names}})

    def _trace_generated(self, trace: Trace, stretched: Trace) -> list[Case]:
        maker = Cases(self.evaluator, self._facts, self.wanted, _BUDGET, self.omissions.append)
        cases, all_short = [], True
        self.evaluator.watcher = trace
        for case in maker.generated(self._profiles, seed=0):
            cases.append(case)
            all_short, trace.grows = all_short and trace.grows, False
        self.evaluator.watcher = None
        if cases and all_short:
            largest = max((case.inputs for case in cases), key=self.work)
            self._stretch(largest, self.wanted, stretched)
        return cases

    def _trace_probe(self, probe: Probe, usual: Trace) -> None:
        """A scale that the layers are not made for counts only if the graph undoes it first."""
        if probe.is_likely:
            alter = self._extremes.resonance if probe.is_sound else None
            traces = self._try(probe, self.wanted, alter)
            if not self._blows_up(traces[0], usual):
                self.ranges.traces += traces
                return
        traces = self._try(probe, front := self._before_layers())
        if probe.is_likely or not any(self.ranges.overflows(v, traces[0]) for v in front):
            self.ranges.traces += traces

    def _try(
        self, probe: Probe, wanted: Sequence[ir.Value], alter: Observer | None = None
    ) -> tuple[Trace, Trace]:
        traces = self._traces(f" with {probe.title}", _PROBE_HEADROOM)
        self.evaluator.alter = alter
        with suppress(EvaluationError):  # What it showed up to there still counts.
            self._run(probe.inputs, wanted, *traces)
        self._trace_other_branches(probe.inputs, wanted, *traces)
        self.evaluator.alter = None
        return traces

    def _trace_other_branches(
        self, inputs: dict[str, Array], wanted: Sequence[ir.Value], trace: Trace, stretched: Trace
    ) -> None:
        if self.evaluator.forks:
            self.evaluator.contrary = True
            with suppress(EvaluationError):
                self._run(inputs, wanted, trace, stretched)
            self.evaluator.contrary = False

    def _blows_up(self, loud: Trace, usual: Trace) -> bool:
        """Whether a deep network takes the scale in, and its last layer gives nonsense for it.

        One that was trained on normalised images does so for raw pixels, in FP32 too.
        """
        results = [node.outputs[0] for node in self._layers if node in loud.seen]
        if len(results) < 2 * _FIRST_LAYERS:
            return False
        if any(self.ranges.overflows(value, loud) for value in results[:_FIRST_LAYERS]):
            return False
        return loud.size(results[-1]) > max(_SANE_RESULT, _SANE_GAIN * usual.size(results[-1]))

    def _before_layers(self) -> list[ir.Value]:
        graph = self._model.graph
        later = downstream(graph, [*self._layers, *self.evaluator.missing])
        read = [v for node in graph if any(v in later for v in node.outputs) for v in reads(node)]
        return [v for v in dict.fromkeys([*read, *self.wanted]) if v.producer() and v not in later]

    def _traces(self, title: str, headroom: float) -> tuple[Trace, Trace]:
        longer = f"{title} at the largest shapes"
        return Trace(title, headroom, self._lengths), Trace(longer, headroom, self._lengths)

    def _run(
        self, inputs: dict[str, Array], wanted: Sequence[ir.Value], trace: Trace, stretched: Trace
    ) -> dict[str, Any]:
        trace.grows = False
        results = self.evaluator.run(inputs, wanted, chain(self._meter(inputs), trace))
        if trace.grows:
            self._stretch(inputs, wanted, stretched)
        return results

    def _stretch(self, inputs: dict[str, Array], wanted: Sequence[ir.Value], trace: Trace) -> None:
        with suppress(EvaluationError):  # A sum may have been an index.
            observer = chain(self._meter(inputs), self._lengths.stretch, trace)
            self.evaluator.run(inputs, wanted, observer)

    def _meter(self, inputs: Mapping[str, Array]) -> Meter:
        return Meter(max(2 * self.work(inputs), _BUDGET.smallest))


def _shapes(inputs: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}


def _loudness(inputs: Mapping[str, Array]) -> float:
    return max((np.abs(finite_range(x) or 0).max() for x in inputs.values()), default=0)
