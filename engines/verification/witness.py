"""Holds each lowering against ONNX Runtime's own kernel for the node that was uploaded.

The reference and a plan both run the lowered graph, so they would agree on a wrong lowering. Each
kernel gets the reference's own inputs, so that no rounding builds up and the node can be named.
"""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.comparison.differences import compare
from engines.comparison.tolerances import choose_tolerances, precision_of
from engines.datatypes import Array
from engines.errors import EngineError
from engines.graph import saving
from engines.graph.editing import origin
from engines.graph.topology import name_of
from engines.inputs.cases import Budget, is_servable
from engines.inputs.generation import STYLES, generate
from engines.inputs.reach import find_reach
from engines.records.options import Options
from engines.records.report import Profile
from engines.records.verification import Omission, Tolerances, Verification
from engines.reference.cost import Meter, Workload
from engines.reference.evaluator import EvaluationError, Evaluator, chain
from engines.reference.floats import is_float
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rewrites.standard import Standard
from engines.text import quote, quote_all

Inputs = Mapping[str, Array]
_ROWS, _LENGTH = 2, 16
_MOST_WORK = Budget().usual


def witness(
    verification: Verification,
    standard: Standard,
    profiles: Sequence[Profile],
    options: Options,
    samples: Sequence[Inputs] = (),
) -> Verification:
    """The verification, with what the kernels have to say."""
    if not standard.lowered or not verification.cases:
        return verification
    evaluator = Evaluator(standard.model, rounding=False)
    reach = find_reach(evaluator, standard.facts)
    hearing = _Hearing(standard, choose_tolerances(precision_of(standard.model), options))
    for inputs in _inputs(standard, profiles, samples):
        try:
            hearing.begin(inputs)
            observe = chain(Meter(_MOST_WORK), hearing.observe)
            evaluator.run(inputs, [*reach.outputs, *reach.frontier], observe)
        except EvaluationError:
            continue
        if not hearing.refusals or hearing.failure:
            break
    changes: dict[str, object] = {
        "witnessed": len(standard.lowered) - len(hearing.pending),
        "not_compared": verification.not_compared + hearing.omissions(),
    }
    if hearing.failure:
        node, reason = hearing.failure
        changes |= {"passed": False, "first_divergence": node.name, "reason": reason}
    return verification.model_copy(update=changes)


def _inputs(
    standard: Standard, profiles: Sequence[Profile], samples: Sequence[Inputs]
) -> Iterator[Inputs]:
    """A few short rows, which have padding in their masks. Then a sample, then the smallest."""
    model, rng, profile = standard.model, np.random.default_rng(0), next(iter(profiles), {})
    work = Workload(model, standard.facts)

    def drawn(rows: int, length: int) -> Iterator[Inputs]:
        if not all(v.name in profile and is_servable(v.dtype) for v in model.graph.inputs):
            return
        shapes = {
            name: [
                max(low, min(high, length if axis else rows))
                for axis, (low, high) in enumerate(zip(bounds.min, bounds.max, strict=True))
            ]
            for name, bounds in profile.items()
        }
        for style in STYLES if work(shapes) <= _MOST_WORK else ():
            inputs = generate(model, standard.facts, shapes, rng, style)
            yield inputs | {
                name: np.array(bounds.values.opt, inputs[name].dtype).reshape(shapes[name])
                for name, bounds in profile.items()
                if bounds.values
            }

    affordable = (x for x in samples[:1] if work({n: a.shape for n, a in x.items()}) <= _MOST_WORK)
    return itertools.chain(drawn(_ROWS, _LENGTH), affordable, drawn(0, 1))


class _Hearing:
    """Watches a run, and tries a node's kernel once its lowering has given all its results."""

    def __init__(self, standard: Standard, tolerances: Tolerances) -> None:
        self._tolerances, self._opsets = tolerances, dict(standard.model.opset_imports)
        self._types = {value.name: fact.dtype for value, fact in standard.facts.tensors.items()}
        self.pending = dict.fromkeys(standard.lowered)
        self.refusals: dict[ir.Node, str] = {}
        self.failure: tuple[ir.Node, str] | None = None

    def begin(self, inputs: Inputs) -> None:
        self.refusals = {}
        self._held: dict[str, Array] = dict(inputs)
        # Two branches of an If may use the same names for their tensors.
        self._makers = {(n.name, name): n for n in self.pending for name in self._results(n)}
        self._holds = Counter(name for node in self.pending for name in self._tensors(node))

    def observe(self, node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> None:
        for name, result in zip(map(name_of, node.outputs), results, strict=False):
            if self._holds[name] > 0:
                self._held[name] = result
            maker = self._makers.pop((origin(node), name), None)
            if maker and not self.failure and self._held.keys() >= {*self._results(maker)}:
                self._hear(maker)
                self._holds.subtract(self._tensors(maker))
                self._held = {n: x for n, x in self._held.items() if self._holds[n] > 0}

    def omissions(self) -> list[Omission]:
        if self.failure or not self.pending:
            return []
        reason = next(iter(self.refusals.values()), "No inputs that were tried reached them.")
        what = f"ONNX Runtime's kernels for {quote_all((n.name for n in self.pending), most=3)}"
        return [Omission(what=what, reason=reason)]

    def _results(self, node: ir.Node) -> list[str]:
        return [value.name for value in node.outputs if value.name and value.name in self._types]

    def _tensors(self, node: ir.Node) -> list[str]:
        return [*self._results(node), *(name_of(value) for value in node.inputs if value)]

    def _hear(self, node: ir.Node) -> None:
        names = self._results(node)
        try:
            theirs = self._run_kernel(node, names)
        except EngineError as error:
            self.refusals[node] = str(error)
            return
        self.pending.pop(node, None)
        for name, actual in zip(names, theirs, strict=True):
            expected = self._held[name]
            # A number that lies halfway between two steps may be rounded to either.
            is_quantized = not is_float(expected) and expected.dtype.itemsize <= 2
            slack = np.array(1.0) if is_quantized else None
            if problem := compare(expected, actual, self._tolerances, slack=slack).problem:
                lead = f"{node.op_type} {quote(node.name)} does not compute what it was lowered to"
                self.failure = node, f"{lead}: from ONNX Runtime's kernel, {quote(name)} {problem}."

    def _run_kernel(self, node: ir.Node, outputs: list[str]) -> Sequence[Array]:
        values: dict[ir.Value | None, ir.Value] = {}
        feed = {}
        for value in filter(None, node.inputs):
            name, dtype = name_of(value), self._types.get(value.name)
            if (tensor := ir.convenience.get_const_tensor(value)) is not None:
                values[value] = ir.val(name, const_value=tensor)
            elif dtype and name in self._held:
                feed[name] = np.asarray(self._held[name], dtype.numpy())
                values[value] = ir.val(name, dtype, ir.Shape(feed[name].shape))
            else:
                raise EngineError(f"The reference did not compute {quote(name)}.")
        alone = ir.Node(
            node.domain,
            node.op_type,
            [values.get(value) for value in node.inputs],
            node.attributes.values(),
            outputs=[ir.Value(name=value.name) for value in node.outputs],
            name=node.name,
        )
        graph = ir.Graph(
            [value for value in values.values() if value.name in feed],
            [value for value in alone.outputs if value.name in outputs],
            nodes=[alone],
            initializers=[value for value in values.values() if value.name not in feed],
            opset_imports=self._opsets,
        )
        with tempfile.TemporaryDirectory() as folder:
            model, _ = adapt_for_onnxruntime(ir.Model(graph, ir_version=10))
            with closing(OnnxRuntimeEngine(saving.save(model, Path(folder)), 1)) as engine:
                return engine.run(feed, outputs)
