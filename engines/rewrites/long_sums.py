"""Has very long sums computed in FP64. ONNX Runtime's lose three digits over a million terms."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.operators.traits import REDUCTIONS, op_of, ops
from engines.records.report import Profile, Rewrite
from engines.rules import Expr, Facts, evaluate

_FP32, _FP64 = ir.DataType.FLOAT, ir.DataType.DOUBLE
# From so many terms on, an error can exceed 1e-4. The second is for the operators in `_WARY`.
_LONG, _SENSITIVE = 1 << 17, 1 << 14
_WARY = ops("CumSum InstanceNormalization")
_LOWEST_OPSET = 11
_OVER_SPACE = ops("GlobalAveragePool InstanceNormalization")
_OVER_AXES = REDUCTIONS - ops("ReduceMax ReduceMin ReduceProd")


def widen_long_sums(
    model: ir.Model, facts: Facts, profiles: Sequence[Profile]
) -> tuple[ir.Model, list[Rewrite]]:
    """A copy in which each sum that the ranges let grow long is in FP64 when it is, if any is."""
    opset, largest = model.opset_imports.get("", 1), _largest_sizes(model, facts, profiles)
    found = {}
    for index, node in enumerate(model.graph if opset >= _LOWEST_OPSET else ()):
        fact = facts[input_at(node, 0)]
        if fact.dtype == _FP32 and fact.shape and len(node.outputs) == 1:
            axes = _summed_axes(node, len(fact.shape), facts, opset)
            sizes = (evaluate(fact.shape[axis], largest) for axis in axes)
            length = math.prod(_LONG + 1 if size is None else size for size in sizes)
            if length > (_SENSITIVE if node.op_type in _WARY else _LONG):
                found[index] = axes, len(fact.shape), [facts[v].dtype for v in node.inputs], length
    if not found:
        return model, []
    model = model.clone()
    nodes, names, rewrites = list(model.graph), Names.of(model), []
    for index, (axes, rank, types, length) in found.items():
        node, message = nodes[index], "Its input is centered first, so that a flat one stays flat."
        if node.op_type == "InstanceNormalization":  # It magnifies the error of its own mean.
            patch, data = Patch(node, names), node.inputs[0]
            node.replace_input_with(0, patch.add("Sub", data, patch.add("GlobalAveragePool", data)))
        if length > _limit(node):
            message = (
                f"{node.op_type} is computed in FP64 when it sums over {_limit(node):,} terms."
            )
            _fork(node, axes, rank, types, names)
        rewrites.append(Rewrite(code="long-sum", node=origin(node), message=message))
    return model, rewrites


def _limit(node: ir.Node) -> int:
    return _SENSITIVE if node.op_type == "CumSum" else _LONG


def _largest_sizes(model: ir.Model, facts: Facts, profiles: Sequence[Profile]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for value in model.graph.inputs:
        for given in filter(None, (profile.get(str(value.name)) for profile in profiles)):
            for dim, size in zip(facts[value].shape or (), given.max, strict=False):
                if isinstance(dim, Expr):
                    sizes[str(dim)] = max(size, sizes.get(str(dim), 0))
    return sizes


def _summed_axes(node: ir.Node, rank: int, facts: Facts, opset: int) -> list[int]:
    op, attributes = op_of(node), node.attributes
    if op in _OVER_SPACE:
        return list(range(2, rank))
    if op in ("Softmax", "LogSoftmax", "LayerNormalization", "LpNormalization"):
        is_old = op.endswith("Softmax") and opset < 13
        axis = attributes.get_int("axis", 1 if is_old else -1) % rank
        return list(range(axis, rank)) if is_old or op == "LayerNormalization" else [axis]
    if op not in _OVER_AXES and op != "CumSum":
        return []
    axes = list(attributes.get_ints("axes", ()))
    if given := input_at(node, 1):
        if (known := facts[given].constant) is None:
            return []
        axes = known.reshape(-1).tolist()
    everything = [] if attributes.get_int("noop_with_empty_axes") else list(range(rank))
    return [axis % rank for axis in axes] or everything


def _fork(
    node: ir.Node, axes: list[int], rank: int, types: list[ir.DataType | None], names: Names
) -> None:
    """Short sums, which are the usual ones, keep their fast kernel."""
    patch = Patch(node, names)
    sizes = patch.add("Gather", patch.add("Shape", node.inputs[0]), patch.constant(np.array(axes)))
    length = patch.add("ReduceProd", sizes, keepdims=0)
    is_long = patch.add("Greater", length, patch.constant(np.array(_limit(node))))
    wide, plain = ir.tape.Tape(), ir.tape.Tape()
    inputs = [
        wide.op("Cast", [value], {"to": int(_FP64)}) if dtype == _FP32 else value
        for value, dtype in zip(node.inputs, types, strict=True)
    ]
    if node.op_type == "InstanceNormalization":
        epsilon, column = (
            np.array(node.attributes.get_float("epsilon", 1e-5)),
            [-1] + [1] * (rank - 2),
        )
        result = _normalize(wide, inputs, patch.constant(epsilon), patch.constant(np.array(column)))
    else:
        result = wide.op(node.op_type, inputs, dict(node.attributes))
    results = {
        "then_branch": (wide, wide.op("Cast", [result], {"to": int(_FP32)})),
        "else_branch": (plain, plain.op(node.op_type, node.inputs, dict(node.attributes))),
    }
    branches = {}
    for name, (tape, value) in results.items():
        value.type = ir.TensorType(_FP32)
        branches[name] = ir.Graph([], [value], nodes=tape.nodes, name=name)
    chosen, own_name = patch.add("If", is_long, **branches), node.name
    patch.replace(chosen)
    if fork := chosen.producer():
        fork.name = own_name


def _normalize(
    tape: ir.tape.Tape, inputs: list[ir.Value | None], epsilon: ir.Value, column: ir.Value
) -> ir.Value:
    """ONNX Runtime has no InstanceNormalization for FP64."""
    data, gain, shift = inputs[0], *(tape.op("Reshape", [each, column]) for each in inputs[1:])
    centered = tape.op("Sub", [data, tape.op("GlobalAveragePool", [data])])
    variance = tape.op("GlobalAveragePool", [tape.op("Mul", [centered, centered])])
    factor = tape.op("Div", [gain, tape.op("Sqrt", [tape.op("Add", [variance, epsilon])])])
    return tape.op("Add", [tape.op("Mul", [centered, factor]), shift])
