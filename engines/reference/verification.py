"""Compares a backend with the reference on the original graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import onnx_ir as ir

from engines.backends.base import Engine
from engines.datatypes import NUMPY_TYPES, Array, datatype_name
from engines.errors import BadInput, OutOfMemory
from engines.graph.topology import name_of
from engines.options import Options
from engines.reference.cases import SAMPLE, Budget, Case, Cases
from engines.reference.comparison import worst
from engines.reference.engine import RoundingEngine
from engines.reference.evaluator import Evaluator
from engines.reference.examination import Examiner, Judgement
from engines.reference.exposure import Exposure, Reopen
from engines.reference.reach import find_reach
from engines.reference.record import ComparedCase, Omission, OutputError, Verification
from engines.reference.second_opinion import run_on_onnxruntime
from engines.reference.tolerances import QUANTISERS, choose_tolerances, precision_of
from engines.reference.trace import Trace, trace_case
from engines.report import Profile
from engines.rules import infer
from engines.text import quote

_MOST_OMISSIONS = 50
_BUDGET = Budget()


def verify(
    original: ir.Model,
    candidate: ir.Model,
    engine: Engine,
    reopen: Reopen,
    profiles: Sequence[Profile],
    options: Options,
    samples: Sequence[Mapping[str, Array]] = (),
    *,
    seed: int = 0,
    trace: Trace | None = None,
    budget: Budget = _BUDGET,
) -> Verification:
    """Run `engine` beside the reference, and stop at the first case that is out of tolerance.

    Args:
        original: The uploaded graph, after intake.
        candidate: The graph that `engine` runs. A tensor means the same in both if its name does.
        reopen: Loads a variant of `candidate` that has more outputs; it is closed here. Called
            only to explain a difference, for a trace, or where an output is beyond the reference.
        trace: Gets every node's results for the case that failed, or else the usual one.

    Raises:
        MachineFault: The backend's machine is at fault. Nothing about the model raises.
    """
    with closing(_Verifier(original, candidate, engine, reopen, options, budget)) as run:
        for case in run.cases(profiles, samples, seed):
            if not run.check(case):
                break
        if trace:
            run.trace(trace)
        return run.record(seed)


class _Verifier:
    def __init__(
        self,
        original: ir.Model,
        candidate: ir.Model,
        engine: Engine,
        reopen: Reopen,
        options: Options,
        budget: Budget,
    ) -> None:
        self._original, self._engine = original, engine
        self._exposure = Exposure(candidate, reopen)
        self._cut = Exposure(candidate, reopen, cut=True)
        self._facts = infer(original)
        self._evaluator = Evaluator(original, rounding=False)
        self._reach = find_reach(self._evaluator, self._facts)
        self._wanted = [*self._reach.outputs, *self._reach.frontier]
        self._omissions = list(self._reach.omissions)
        self._cases = Cases(
            self._evaluator, self._facts, self._wanted, budget, self._omissions.append
        )
        quantised = any(node.op_type in QUANTISERS for node in original.graph.all_nodes())
        precision = precision_of(candidate, engine.traits.least_precision)
        self._tolerances = choose_tolerances(precision, options, quantised=quantised)
        own_precision = precision_of(original, engine.traits.least_precision)
        self._examiner = Examiner(self._evaluator, self._exposure, self._tolerances, own_precision)
        self._errors: dict[str, list[OutputError]] = defaultdict(list)
        self._compared: list[ComparedCase] = []
        self._refusals: list[tuple[Case, str]] = []
        self._shown: Case | None = None
        self._failure: str | None = None
        self._divergence: str | None = None

    def cases(
        self, profiles: Sequence[Profile], samples: Sequence[Mapping[str, Array]], seed: int
    ) -> Iterator[Case]:
        """The sample, or generated inputs where there is none or it leads to no comparison."""
        if not self._wanted:
            return
        for sample in samples:
            yield from self._cases.of_sample(sample)
        if not self._compared:
            yield from self._cases.generated(profiles, seed)

    def check(self, case: Case) -> bool:
        """Whether the case is within tolerance, as far as it can be compared."""
        names = [name_of(value) for value in self._reach.outputs]
        try:
            results = self._engine.run(case.inputs, names) if names else []
            # What will serve has to run once, at least. The evaluator lacks the same kernels as
            # the reference, and serves nothing.
            if not names and not self._compared and self._engine.traits != RoundingEngine.traits:
                self._engine.run(case.inputs, list(map(name_of, self._original.graph.outputs)))
        except (BadInput, OutOfMemory) as error:
            if isinstance(error, BadInput):
                self._refusals.append((case, str(error)))
                if other := case.redraw():
                    return self.check(other)
            self._omissions.append(Omission(what=case.name, reason=str(error)))
            return True
        actual = dict(zip(names, results, strict=True)) | self._frontier(case)
        if not actual:
            return True
        judgement = self._examiner.judge(case, self._wanted, actual)
        shapes = {name: list(array.shape) for name, array in case.inputs.items()}
        self._compared.append(ComparedCase(name=case.name, shapes=shapes))
        self._omissions += judgement.omissions
        for name, comparison in judgement.comparisons.items():
            self._errors[name].append(comparison.error)
        self._failure = self._explain(case, judgement) or self._wrong_type(actual)
        if self._failure or len(self._compared) <= 2:
            self._shown = case
        return not self._failure

    def trace(self, trace: Trace) -> None:
        if case := self._shown:
            trace_case(self._evaluator, self._facts, self._examiner, case, self._wanted, trace)

    def record(self, seed: int) -> Verification:
        errors = {name: worst(found) for name, found in self._errors.items()}
        names = {name_of(value) for value in self._reach.outputs}
        outputs = {name: error for name, error in errors.items() if name in names}
        inner = {name: error for name, error in errors.items() if name not in names}
        failure = self._failure or self._refusal()
        passed = False if failure else True if outputs else None
        from_sample = any(case.name == SAMPLE for case in self._compared)
        return Verification(
            passed=passed,
            backend=self._engine.traits.backend,
            outputs=outputs,
            first_divergence=self._divergence,
            reason=failure or (None if outputs else self._why_nothing(len(inner))),
            inner=inner,
            not_compared=list(dict.fromkeys(self._omissions))[:_MOST_OMISSIONS],
            inputs=("sample" if from_sample else "generated") if self._compared else None,
            seed=seed if self._compared and not from_sample else None,
            cases=self._compared,
            tolerances=self._tolerances,
        )

    def close(self) -> None:
        self._exposure.close()
        self._cut.close()

    def _frontier(self, case: Case) -> dict[str, Array]:
        names = [name_of(value) for value in self._reach.frontier]
        shown = self._cut.read(names, case.inputs) if names else {}
        if names and not shown:
            reason = f"The backend cannot show them. {self._cut.failure}"
            self._omissions.append(Omission(what="the inner tensors", reason=reason))
        return {name: shown[name] for name in names if name in shown}

    def _explain(self, case: Case, judgement: Judgement) -> str | None:
        if not judgement.failures:
            return None
        name, comparison = next(iter(judgement.failures.items()))
        problem = f"With {case.name}, {quote(name)} {comparison.problem}."
        if node := judgement.first_divergence:
            self._divergence = node.name
            return f"{problem} The first node that diverges is {node.op_type} {quote(node.name)}."
        cause = self._exposure.failure or "Taken one by one, all nodes are within tolerance."
        return f"{problem} No node can be named. {cause}"

    def _wrong_type(self, actual: Mapping[str, Array]) -> str | None:
        for value in self._reach.outputs:
            dtype, got = self._facts[value].dtype, actual[name_of(value)].dtype
            if dtype and got != NUMPY_TYPES[name := datatype_name(dtype.name)]:
                return f"Output {quote(value.name)} is {name}, but the backend gives {got.name}."
        return None

    def _refusal(self) -> str | None:
        """A backend that runs nothing is at fault, if the inputs are good enough for another."""
        if self._compared or not self._refusals:
            return None
        case, message = self._refusals[-1]
        if run_on_onnxruntime(self._original, case.inputs) is None:
            return None
        return f"The backend refuses {case.name}, which the original graph can run. {message}"

    def _why_nothing(self, inner: int) -> str:
        text = "No output could be compared."
        if self._omissions:
            first = self._omissions[0]
            text += f" {first.what[0].upper()}{first.what[1:]}: {first.reason}"
        if inner:
            text += f" Up to there, the backend agrees on {inner} inner tensor{'s' * (inner > 1)}."
        return text
