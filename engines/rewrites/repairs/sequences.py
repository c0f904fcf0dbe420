"""Holds a sequence of known length as that many tensors.

Each node that makes one becomes a SequenceConstruct, whose inputs its readers then take directly.
"""

import itertools

import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.operators.traits import op_of, ops
from engines.rewrites.repairs.axes import INPUTS_SINCE, integers, on_axes, stack
from engines.rewrites.repairs.inlining import has_room, inline, replace_by
from engines.rules import Facts

SEQUENCE_OPERATORS = ops("""
    ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SplitToSequence
""")
_MOST_ELEMENTS = 1024
_INT64 = int(ir.DataType.INT64)
_Elements = list[ir.Value | None]


def dissolve(node: ir.Node, facts: Facts, opset: int, names: Names) -> bool:
    """Rewrite a node, after those before it. False where a length or a position is not known."""
    op, patch = op_of(node), Patch(node, names)
    if op == "SplitToSequence":
        return _split(node, facts, opset, patch)
    if op not in SEQUENCE_OPERATORS or (elements := _elements(input_at(node, 0))) is None:
        return False
    if op == "SequenceMap":
        return _map(node, len(elements), facts, patch)
    if op == "SequenceLength":
        patch.become("Constant", value=ir.tensor(len(elements), ir.DataType.INT64))
    elif op == "ConcatFromSequence" and elements:
        axis = node.attributes["axis"].as_int()
        if node.attributes.get_int("new_axis"):
            patch.become("Identity", stack(elements, axis, opset, patch))
        else:
            patch.become("Concat", *elements, axis=axis)
    elif (place := _position(node, facts, len(elements))) is None:
        return False
    elif op == "SequenceAt":
        patch.become("Identity", elements[place])
    else:
        inserted = [node.inputs[1]] if op == "SequenceInsert" else []
        after = elements[place + (not inserted) :]
        _construct([*elements[:place], *inserted, *after], patch)
    return True


def _elements(value: ir.Value | None) -> _Elements | None:
    node = value.producer() if value else None
    while node and op_of(node) == "Identity":
        node = first.producer() if (first := node.inputs[0]) else None
    is_known = node is not None and op_of(node) in ("SequenceConstruct", "SequenceEmpty")
    return list(node.inputs) if node and is_known else None


def _construct(elements: _Elements, patch: Patch) -> None:
    patch.become("SequenceConstruct" if elements else "SequenceEmpty", *elements)


def _position(node: ir.Node, facts: Facts, length: int) -> int | None:
    """None also where it is out of range, which is left for the runtime to refuse."""
    if node.op_type not in ("SequenceAt", "SequenceErase", "SequenceInsert"):
        return None
    inserts = node.op_type == "SequenceInsert"
    last = length - 1 + inserts
    if (given := input_at(node, 1 + inserts)) is None:
        return last if last >= 0 else None
    if (known := facts[given].constant) is None or known.size != 1:
        return None
    place = int(known.item())
    return (place + length if place < 0 else place) if -length <= place <= last else None


def _map(node: ir.Node, length: int, facts: Facts, patch: Patch) -> bool:
    columns = []
    for value in node.inputs:
        column = _elements(value)
        if column is None and facts[value].dtype is None:  # A sequence of unknown length.
            return False
        columns.append([value] * length if column is None else column)
    if not (length and has_room(node, length)) or any(len(column) != length for column in columns):
        return False
    body = node.attributes["body"].as_graph()
    rows = [inline(body, arguments, patch) for arguments in zip(*columns, strict=True)]
    results = [patch.add("SequenceConstruct", *column) for column in zip(*rows, strict=True)]
    replace_by(node, results, patch)
    return True


def _split(node: ir.Node, facts: Facts, opset: int, patch: Patch) -> bool:
    data, given, axis = node.inputs[0], input_at(node, 1), node.attributes.get_int("axis", 0)
    shape, known = facts[data].shape, facts[given].constant
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    is_list = given is not None and facts[given].shape != ()
    sizes = known.tolist() if is_list and known is not None else None
    if is_list:
        count, *more = facts[given].static_shape or [0]
        if more or (sizes is None and opset < INPUTS_SINCE):
            return False
    else:
        step = 1 if given is None else 0 if known is None else int(known)
        if not isinstance(size, int) or step < 1 or size > step * _MOST_ELEMENTS:
            return False
        sizes = [b - a for a, b in itertools.pairwise([*range(0, size, step), size])]
        count = len(sizes)
    # ONNX ignores keepdims beside a split. PyTorch writes both, and ONNX Runtime heeds both.
    squeezes = not is_list and not node.attributes.get_int("keepdims", 1)
    if not (0 < count <= _MOST_ELEMENTS and has_room(node, count)) or (
        squeezes and set(sizes or ()) != {1}
    ):
        return False
    if opset < INPUTS_SINCE:
        split = ir.node("Split", [data], {"axis": axis, "split": sizes}, num_outputs=count)
    else:
        lengths = integers(patch, *sizes) if sizes else patch.add("Cast", given, to=_INT64)
        split = ir.node("Split", [data, lengths], {"axis": axis}, num_outputs=count)
    patch.adopt(split)
    parts: _Elements = list(split.outputs)
    if squeezes:
        parts = [on_axes("Squeeze", part, [axis], opset, patch) for part in parts]
    _construct(parts, patch)
    return True
