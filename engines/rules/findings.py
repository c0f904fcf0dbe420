"""Puts conflicts, stale declarations and missing rules into words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.operators.traits import op_of
from engines.records.report import Finding, Severity
from engines.rules.constraints import Constraint
from engines.rules.dims import Dim, bounds, symbols_of
from engines.rules.facts import Fact
from engines.rules.proxies import Conflict, Origin, Proxy, Slot
from engines.text import format_shape, quote, quote_all

_MOST_CULPRITS = 6
_FIXES = {
    "shape-conflict": "Correct the size at one of the places named, then export the model again.",
    "type-conflict": "Cast one of the tensors so that the types agree.",
    "type-not-allowed": "Cast the tensor to one of these types, or export at an opset that has it.",
    "bad-arity": "Give the node the inputs and outputs that its operator has at this opset.",
    "bad-attribute": "Correct it, or export again at the opset that the node was written for.",
    "bad-tensor": "Export the model again; if a tool has edited the file, look there first.",
}


def finding(severity: Severity, code: str, node: ir.Node | None, message: str, fix: str) -> Finding:
    name, op = (None, None) if node is None else (node.name, node.op_type)
    return Finding(severity=severity, code=code, node=name, op=op, message=message, fix=fix)


def explain(
    conflict: Conflict,
    node: ir.Node | None,
    inputs: Sequence[Proxy | None] = (),
    narrowed_by: Mapping[str, Constraint] | None = None,
) -> Finding:
    """The reason, then one line for each side: what it is, and where that came from."""
    culprits = [item for item in conflict.culprits if isinstance(item, Slot | Proxy)]
    if not culprits and conflict.code == "shape-conflict":
        culprits = [proxy for proxy in inputs if proxy is not None]
    first, _, rest = conflict.reason.partition(" ")
    lines = [f"{first.capitalize() if first.isalpha() else first} {rest}."]
    lines += map(_describe, culprits[:_MOST_CULPRITS])
    for name in sorted(set(_symbols_in(culprits))):
        if constraint := (narrowed_by or {}).get(name):
            lines.append(f"{_place(constraint.node)} needs {constraint}")
    message = "\n".join(dict.fromkeys(lines))
    return finding("error", conflict.code, node, message, _FIXES[conflict.code])


def stale_declaration(value: ir.Value, fact: Fact, opaque: Mapping[str, object]) -> Finding | None:
    """Compare what the file declares with what was inferred. Symbols in `opaque` match any size."""
    if not isinstance(value.type, ir.TensorType):
        return None
    if value.dtype and fact.dtype and value.dtype != fact.dtype:
        declared, inferred = datatype_name(value.dtype.name), datatype_name(fact.dtype.name)
    elif _shapes_differ(value.shape, fact.shape, opaque):
        dims = [dim if isinstance(dim, int) else dim.value for dim in value.shape or ()]
        declared, inferred = quote(format_shape(dims))[1:-1], format_shape(fact.shape or ())
    else:
        return None
    message = f"The file declares {quote(value.name)} as {declared}, but it is {inferred}."
    fix = "Correct the declaration or remove it. The inferred type and shape are used."
    return finding("warning", "stale-declaration", value.producer(), message, fix)


def no_rule(nodes: Sequence[ir.Node]) -> Finding:
    counts = Counter(map(op_of, nodes))
    message = (
        f"There is no inference rule for {quote_all(counts)} ({len(nodes)} "
        f"{'node' if len(nodes) == 1 else 'nodes'}). Outputs follow ONNX's schema where there is "
        "one and are otherwise unknown, so the nodes after them are checked less."
    )
    fix = "For a full check, export the model with ONNX's standard tensor operators."
    return finding("note", "no-rule", nodes[0], message, fix)


def too_new(node: ir.Node, opset: int, since: int) -> Finding:
    message = f"The model imports opset {opset}, but ONNX has this operator only from {since} on."
    fix = f"Export the model at opset {since} or later. Only some runtimes accept it as it is."
    return finding("warning", "operator-after-opset", node, message, fix)


def rule_failed(node: ir.Node, error: Exception) -> Finding:
    message = f"Its outputs could not be inferred: {quote(f'{type(error).__name__}: {error}')}."
    fix = "Check the node's inputs and attributes. If they are right, report this as a bug."
    return finding("warning", "rule-failed", node, message, fix)


def _shapes_differ(
    declared: ir.Shape | None, inferred: "Sequence[Dim | None] | None", opaque: Mapping[str, object]
) -> bool:
    if declared is None or inferred is None:
        return False
    return len(declared) != len(inferred) or any(
        isinstance(size, int) and size >= 0 and bounds(dim) != (size, size)
        for size, dim in zip(declared, inferred, strict=True)
        if dim is not None and not any(name in opaque for name in symbols_of(dim))
    )


def _symbols_in(culprits: Iterable[Slot | Proxy]) -> Iterator[str]:
    for culprit in culprits:
        for slot in culprit.shape if isinstance(culprit, Proxy) else [culprit]:
            yield from symbols_of(slot.known)


def _describe(culprit: Slot | Proxy) -> str:
    slot = culprit.rank if isinstance(culprit, Proxy) else culprit
    fact, name = slot.tensor.fact(), quote(slot.tensor.name or "")
    if slot.known is None:
        return f"{name} has an unknown shape"
    if slot.field == "dtype":
        what, part = datatype_name(slot.known.name), "the type"
    elif slot.field == "value" and fact.value is not None:
        what, part = quote(fact.value.tolist())[1:-1], "the value"
    else:
        what = format_shape(fact.shape or ())
        part = f"axis {slot.field}" if isinstance(slot.field, int) else "the shape"
    return f"{name} is {what}: {part} comes from {_place(slot.origin)}"


def _place(origin: Origin) -> str:
    return origin if isinstance(origin, str) else f"{origin.op_type} {quote(origin.name)}"
