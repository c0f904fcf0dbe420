"""Compares a backend with the reference on the original graph."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import onnx_ir as ir

from engines.backends.base import Engine
from engines.comparison.differences import worst
from engines.comparison.tolerances import choose_tolerances, precision_of
from engines.datatypes import NUMPY_TYPES, Array, datatype_name
from engines.errors import BadInput, EngineError, OutOfMemory, OutOfRange
from engines.graph import saving
from engines.graph.topology import name_of
from engines.inputs.cases import Budget, Case, Cases
from engines.inputs.pieces import Piece, cut_samples, in_range
from engines.inputs.reach import find_reach
from engines.records.options import Options
from engines.records.report import Profile
from engines.records.verification import ComparedCase, Omission, OutputError, Verification
from engines.reference.evaluator import EvaluationError, Evaluator, NodeFailed
from engines.rules import Facts, infer
from engines.text import quote
from engines.verification.defects import HiddenNanWatch, NanWatch, ruined_signal
from engines.verification.examination import Examiner, Judgement
from engines.verification.exposure import Exposure, Reopen
from engines.verification.rounding import RoundingEngine
from engines.verification.trace import Trace, trace_case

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
    facts: Facts | None = None,
    by_ranges: bool = False,
) -> Verification:
    """Run `engine` beside the reference, and stop at the first case that is out of tolerance.

    Args:
        original: The uploaded graph, after intake.
        candidate: The graph that `engine` runs. A tensor means the same in both if its name does.
        reopen: Loads a variant of `candidate` that has more outputs; it is closed here. Called
            only to explain a difference, for a trace, or where an output is beyond the reference.
        samples: The user's inputs. They run first, and generated ones after them.
        trace: Gets every node's results for the case that failed, or else a sample or the usual.
        facts: What the rules infer of `original`, if that is at hand.
        by_ranges: Whether the engine was built with dynamic ranges in place of Q/DQ nodes.

    Raises:
        MachineFault: The backend's machine is at fault. Nothing about the model raises.
    """
    facts = infer(original) if facts is None else facts
    parts = original, facts, candidate, engine, reopen, options, budget
    with closing(_Verifier(*parts, by_ranges=by_ranges)) as run:
        run.check_all(profiles, samples, seed)
        if trace:
            run.trace(trace)
        return run.record(seed)


class _Verifier:
    def __init__(
        self,
        original: ir.Model,
        facts: Facts,
        candidate: ir.Model,
        engine: Engine,
        reopen: Reopen,
        options: Options,
        budget: Budget,
        *,
        by_ranges: bool,
    ) -> None:
        self._original, self._engine = original, engine
        self._exposure = Exposure(candidate, reopen)
        self._cut = Exposure(candidate, reopen, cut=True)
        self._facts, self._budget = facts, budget
        self._evaluator = Evaluator(original, rounding=False)
        self._reach = find_reach(self._evaluator, self._facts)
        self._wanted = [*self._reach.outputs, *self._reach.frontier]
        self._omissions = list(self._reach.omissions)
        self._cases = Cases(
            self._evaluator, self._facts, self._wanted, budget, self._omissions.append
        )
        precision = precision_of(candidate, engine.traits.least_precision)
        self._tolerances = choose_tolerances(precision, options)
        own_precision = precision_of(original, engine.traits.least_precision)
        is_plan = engine.traits.bound_to_ranges
        # With ranges in place of Q/DQ nodes, a plan has no quantized tensors to show.
        in_steps = not (by_ranges and is_plan)
        self._examiner = Examiner(
            self._evaluator,
            facts,
            self._exposure,
            self._tolerances,
            own_precision,
            in_steps=in_steps,
            # A GPU's libraries time their kernels, and may pick others for each variant.
            repeatable=engine.traits.device == "cpu" and not is_plan,
            by_ranges=not in_steps,
        )
        self._nan, self._hidden_nan = NanWatch(), HiddenNanWatch(self._cases)
        self._from_samples: list[Case] = []
        self._errors: dict[str, list[OutputError]] = defaultdict(list)
        self._compared: list[ComparedCase] = []
        self._refusals: list[tuple[Case, str]] = []
        self._shown: Case | None = None
        self._failure: str | None = None
        self._divergence: str | None = None

    def check_all(
        self, profiles: Sequence[Profile], samples: Sequence[Mapping[str, Array]], seed: int
    ) -> None:
        self._check_samples(profiles, samples)
        if self._failure:
            return
        for case in self._cases.generated(profiles, seed) if self._wanted else ():
            self._check_generated(case)
            if self._failure:
                return
        self._failure = self._nan.verdict(self._engine) or self._hidden_nan.verdict()

    def _check_samples(
        self, profiles: Sequence[Profile], samples: Sequence[Mapping[str, Array]]
    ) -> None:
        """The first rows are compared. Further ones only have to run, which costs far less."""
        budget, spent = self._budget, 0.0
        graph, work = self._original.graph, self._cases.work
        for piece in cut_samples(samples, graph, profiles, work, budget.cheap):
            if self._engine.traits.bound_to_ranges and not in_range(piece.inputs, profiles):
                reason = "It is beyond the ranges that the backend was built for."
                self._omissions.append(Omission(what=piece.name, reason=reason))
                continue
            if spent + piece.work > budget.smallest:
                self._omit_rest("were not run")
                continue
            compared = not spent or spent + piece.work <= budget.samples
            if not compared:
                self._omit_rest("were not compared")
            spent += piece.work
            self._check_piece(piece, compared and bool(self._wanted))
            if self._failure:
                return
        self._failure = ruined_signal(self._evaluator, self._wanted, self._from_samples)

    def _omit_rest(self, fate: str) -> None:
        reason = f"They are beyond the reference's budget, and {fate}."
        self._omissions.append(Omission(what="some rows of the samples", reason=reason))

    def _check_piece(self, piece: Piece, compared: bool) -> None:
        case = refusal = None
        try:
            if compared:
                case = self._cases.run(piece.name, piece.inputs, self._budget.smallest)
        except EvaluationError as error:
            self._omissions.append(Omission(what=piece.name, reason=str(error)))
            # A plan checks no index, so its silence says nothing.
            blind = self._engine.traits.bound_to_ranges and isinstance(error, NodeFailed)
            if blind and not _runs_on_onnxruntime(self._original, piece.inputs):
                refusal = str(error)
        try:
            outputs = {} if refusal else self._run(piece.inputs, whole=True)
        except (OutOfMemory, OutOfRange) as error:  # Its data can take it beyond a later stage.
            self._omissions.append(Omission(what=piece.name, reason=str(error)))
            return
        except BadInput as error:
            refusal = str(error)
        if not refusal:
            if case and self._judge(case, outputs):
                self._from_samples.append(case)
        elif case or piece.is_whole or not _runs_on_onnxruntime(self._original, piece.whole):
            self._failure = f"The model cannot run {piece.name}. {refusal}"
        else:  # Its first axis holds no rows that could run apart.
            self._omissions.append(Omission(what=piece.name, reason=refusal))

    def _check_generated(self, case: Case) -> None:
        try:
            # What will serve has to run once, at least.
            outputs = self._run(case.inputs, whole=not self._reach.outputs and not self._compared)
        except (BadInput, OutOfMemory) as error:
            if isinstance(error, BadInput):
                self._refusals.append((case, str(error)))
                if other := case.redraw():
                    return self._check_generated(other)
            self._omissions.append(Omission(what=case.name, reason=str(error)))
        else:
            self._judge(case, outputs)
        return None

    def _run(self, inputs: Mapping[str, Array], *, whole: bool) -> dict[str, Array]:
        """The outputs that can be compared. With `whole`, the others are computed too."""
        compared = names = [name_of(value) for value in self._reach.outputs]
        # The evaluator lacks the same kernels as the reference, and serves nothing.
        if whole and self._engine.traits != RoundingEngine.traits:
            names = [*dict.fromkeys(map(name_of, self._original.graph.outputs))]
        outputs = dict(zip(names, self._engine.run(inputs, names) if names else [], strict=True))
        self._nan.see(inputs, outputs)
        return {name: outputs[name] for name in compared}

    def _judge(self, case: Case, outputs: Mapping[str, Array]) -> bool:
        """Whether there was anything to compare."""
        self._hidden_nan.see(case)
        if not (actual := {**outputs, **self._frontier(case)}):
            return False
        judgement = self._examiner.judge(case, self._wanted, actual)
        shapes = {name: list(array.shape) for name, array in case.inputs.items()}
        self._compared.append(ComparedCase(name=case.name, shapes=shapes))
        self._omissions += judgement.omissions
        for name, comparison in judgement.comparisons.items():
            self._errors[name].append(comparison.error)
        self._failure = self._explain(case, judgement) or self._wrong_type(actual)
        if self._failure or (len(self._compared) <= 2 and not self._from_samples):
            self._shown = case
        return True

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
        from_sample = len(self._from_samples)
        return Verification(
            passed=passed,
            backend=self._engine.traits.backend,
            outputs=outputs,
            first_divergence=self._divergence,
            reason=failure or (None if outputs else self._why_nothing(len(inner))),
            inner=inner,
            not_compared=list(dict.fromkeys(self._omissions))[:_MOST_OMISSIONS],
            inputs=("sample" if from_sample else "generated") if self._compared else None,
            seed=seed if len(self._compared) > from_sample else None,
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
        if not _runs_on_onnxruntime(self._original, case.inputs):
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


def _runs_on_onnxruntime(model: ir.Model, inputs: Mapping[str, Array]) -> bool:
    from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
    from engines.rewrites.repairs import adapt_for_onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        try:
            path = saving.save(adapt_for_onnxruntime(model)[0], Path(folder))
            OnnxRuntimeEngine(path).run(inputs, [name_of(v) for v in model.graph.outputs])
        except EngineError:
            return False
    return True
