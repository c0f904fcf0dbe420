"""Chooses the inputs that hold rows, and judges what becomes of them at the outputs."""

from collections.abc import Container
from dataclasses import dataclass, field

import onnx_ir as ir

from engines.batching.states import SHARED, Rows
from engines.batching.walk import Walk
from engines.records.report import Batching, has_errors
from engines.rules import Expr, Facts, infer, symbols_of
from engines.text import format_shape, quote, quote_all

# A bound or a divisor that the graph imposes on the batch shows at one of these.
_BATCH_SIZES = 1, 2, 3, 2**20 + 1


@dataclass(frozen=True)
class Proof:
    """`inputs` are those that hold rows. There are none unless the rows are independent."""

    reason: str
    inputs: list[str] = field(default_factory=list)

    @property
    def batching(self) -> Batching:
        return Batching(safe=bool(self.inputs), reason=self.reason)


def prove(model: ir.Model, facts: Facts, optional: Container[str] = ()) -> Proof:
    """Whether rows that run together give what each gives alone, for any values and sizes.

    An `optional` input never holds rows, since its default does not grow with a request.
    """
    required = [value for value in model.graph.inputs if value.name not in optional]
    firsts = [_first_dim(facts, value) for value in required]
    batches = list(dict.fromkeys(dim for dim in firsts if isinstance(dim, Expr)))
    if not batches:
        return Proof("No required input has a dynamic first axis.")
    if len(batches) == 1:
        return _prove(model, facts, batches[0], optional)
    # Many exporters give each input's first axis a name of its own.
    proof = _prove_as_one(model, facts, batches, optional)
    leading = _first_dim(facts, model.graph.outputs[0])
    if not proof.inputs and isinstance(leading, Expr) and leading in batches:
        narrower = _prove(model, facts, leading, optional)
        return narrower if narrower.inputs else proof
    return proof


def _first_dim(facts: Facts, value: ir.Value) -> object:
    return next(iter(facts[value].shape or ()), None)


def _prove_as_one(
    model: ir.Model, facts: Facts, batches: list[Expr], optional: Container[str]
) -> Proof:
    copy = model.clone()
    for value, original in zip(copy.graph.inputs, model.graph.inputs, strict=True):
        if (shape := facts[original].shape) is not None:
            dims = [batches[0] if dim in batches else dim for dim in shape]
            value.shape = ir.Shape([str(dim) if isinstance(dim, Expr) else dim for dim in dims])
    if has_errors((facts := infer(copy)).findings):
        return Proof("The inputs cannot all have the same size on their first axis.")
    return _prove(copy, facts, batches[0], optional)


def _prove(model: ir.Model, facts: Facts, batch: Expr, optional: Container[str]) -> Proof:
    graph, batched = model.graph, []
    for value in graph.inputs:
        shape = facts[value].shape or ()
        if any(str(batch) in symbols_of(dim) for dim in shape[1:]):
            return Proof(
                f"Input {quote(value.name)} is {format_shape(shape)}, so it cannot be joined along "
                f"its first axis alone."
            )
        if shape[:1] == (batch,):
            if value.name in optional:
                return Proof(f"Input {quote(value.name)} has rows, but its default is fixed.")
            batched.append(str(value.name))

    walk = Walk(model, facts, batch)
    states = walk.follow(graph, [Rows(0) if v.name in batched else SHARED for v in graph.inputs])
    if fault := walk.first_fault(states):
        return Proof(f"{_named(fault.node)} {fault.why}.")
    for value, state in zip(graph.outputs, states, strict=True):
        if state != Rows(0) or _first_dim(facts, value) != batch:
            source = f" of {_named(node)}" if (node := value.producer()) else ""
            return Proof(
                f"Output {quote(value.name)}{source} is {facts[value]}, so its first axis does not "
                f"have one place for each row."
            )
    for constraint in facts.constraints:
        if not all(constraint.holds({str(batch): size}) for size in _BATCH_SIZES):
            return Proof(f"{_named(constraint.node)} runs only where {constraint}.")
    return Proof(f"Every node keeps the rows of {quote_all(batched)} apart.", batched)


def _named(node: ir.Node) -> str:
    return f"{node.op_type} {quote(node.name)}"
