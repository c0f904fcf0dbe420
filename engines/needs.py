"""Derives from the rules which sizes a model can run, and how much memory a run takes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from engines.graph.editing import origin
from engines.graph.names import Names
from engines.graph.topology import name_of, reads, subgraphs
from engines.operators.traits import RECURRENT, RESHAPES, RESIZES, op_of, ops
from engines.records.needs import Condition, Needs, Relation
from engines.rules import Facts, infer, pinned
from engines.rules.dims import Dim, symbol, symbols_of
from engines.support import shape_tensor_inputs
from engines.text import quote

# Bytes, as a sum: for each product of symbolic dims, its factor.
_Bytes: TypeAlias = Counter[tuple[str, ...]]
_Shape: TypeAlias = "Sequence[Dim]"

# For what the allocator cannot use again, and for nodes that run in another order than the file's.
_MARGIN = 2.35
_MOST_PEAKS = 32
_MOST_VALUES = 16
_BYTES_OF_A_STRING, _LONGEST_STRING = 128, 64
_CHANNEL_BLOCK = 16  # ONNX Runtime's convolutions pad their channels to a multiple of 8 or 16.
# The values of their inputs decide how long these take, whatever the shapes are.
_UNBOUNDED = ops("Loop NonMaxSuppression RoiAlign MaxRoiPool")
# These copy their input or their result once or twice, into another order or type.
_COPYING = RESIZES | ops("""
    CumSum DFT Einsum GridSample GroupNormalization Hardmax InstanceNormalization LpNormalization
    LRN MeanVarianceNormalization STFT TopK Unique
""")  # fmt: skip


def find_needs(model: ir.Model, facts: Facts) -> Needs:
    facts = pinned(facts)  # A server reads the symbols off the inputs, which lack the pinned ones.
    conditions = [
        Condition(
            alternatives=[
                Relation(left=str(each.left), operator=each.operator, right=str(each.right))
                for each in constraint.alternatives
            ],
            node=f"{constraint.node.op_type} {quote(origin(constraint.node))}",
            reason=constraint.reason,
        )
        for constraint in facts.constraints
        if constraint.symbols and constraint.symbols.isdisjoint(facts.data_dependent)
    ]
    is_bounded, values = _is_bounded(model, facts), _value_symbols(model, facts)
    if values:
        inputs = ir.convenience.create_value_mapping(model.graph)
        contents = {
            name: np.array(list(map(symbol, names))).reshape(facts[inputs[name]].static_shape)
            for name, names in values.items()
        }
        facts = pinned(infer(model, values=contents))
    peaks = _largest(list(_moments(model.graph, facts)))
    products = sorted({product for peak in peaks for product in peak})
    return Needs(
        conditions=conditions,
        products=list(map(list, products)),
        peaks=[[math.ceil(peak[product] * _MARGIN) for product in products] for peak in peaks],
        values=values,
        outputs={
            name_of(value): list(map(str, shape))
            for value in model.graph.outputs
            if values and (shape := _known_shape(facts, value)) is not None
        },
        is_bounded=is_bounded,
    )


def _is_bounded(model: ir.Model, facts: Facts) -> bool:
    takes_text = any(value.dtype == ir.DataType.STRING for value in model.graph.inputs)
    has_long_text = takes_text or any(len(each) > _LONGEST_STRING for each in _strings(model))
    for node in model.graph.all_nodes():
        op = op_of(node)
        # We know neither the inner tensors of another vendor's operator, nor of a long Einsum.
        is_foreign = node.domain not in ("", "ai.onnx.ml")
        if op in _UNBOUNDED or is_foreign or (op == "Einsum" and len(node.inputs) > 2):
            return False
        if op == "StringConcat" or len(_sure_bodies(node, facts)) < len(subgraphs(node)):
            return False
        for value in node.outputs:
            if value.name and _known_shape(facts, value) is None:
                return False
            if has_long_text and facts[value].dtype == ir.DataType.STRING and op not in RESHAPES:
                return False  # Each element may be as long as the longest.
    return True


def _strings(model: ir.Model) -> Iterator[str | bytes]:
    """Those that the file holds, as weights or as an operator's labels."""
    tensors = [v.const_value for graph in model.graphs() for v in graph.initializers.values()]
    for node in model.graph.all_nodes():
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.TENSOR:
                tensors.append(attribute.value)
            elif attribute.type == ir.AttributeType.STRINGS:
                yield from attribute.value
            elif attribute.name == "default_string":
                yield attribute.value
    for tensor in tensors:
        if tensor is not None and tensor.dtype == ir.DataType.STRING:
            yield from tensor.numpy().flat


def _sure_bodies(node: ir.Node, facts: Facts) -> list[list[_Bytes]]:
    """The peaks of each subgraph, but for a branch that grows faster than the other one.

    Such a branch is often taken only for small inputs, so its size must not refuse a large one.
    """
    bodies = [_largest(list(_moments(body, facts))) for body in subgraphs(node)]
    degrees = [max((len(term) for peak in body for term in peak), default=0) for body in bodies]
    return [body for body, degree in zip(bodies, degrees, strict=True) if degree == min(degrees)]


def _value_symbols(model: ir.Model, facts: Facts) -> dict[str, list[str]]:
    if not facts.data_dependent:
        return {}
    deciding = set(shape_tensor_inputs(model, facts))
    names = Names(str(dim) for value in model.graph.inputs for dim in facts[value].shape or ())
    return {
        name_of(value): [names.fresh("value") for _ in range(count)]
        for value in model.graph.inputs
        if value.name in deciding and value.dtype and value.dtype.is_integer()
        if (shape := facts[value].static_shape) is not None
        if (count := math.prod(shape)) <= _MOST_VALUES
    }


def _known_shape(facts: Facts, value: ir.Value | None) -> "list[Dim] | None":
    shape = facts[value].shape
    known = [
        dim
        for dim in shape or ()
        if dim is not None and symbols_of(dim).isdisjoint(facts.data_dependent)
    ]
    return known if shape is not None and len(known) == len(shape) else None


def _moments(graph: ir.Graph, facts: Facts) -> Iterator[_Bytes]:
    """The bytes in use during each node. Inputs and weights are not among them."""
    nodes = _in_running_order(graph, facts)
    owner: dict[ir.Value, ir.Value] = {}  # A reshaped tensor shares its source's memory.
    last_read: dict[ir.Value, int] = {}
    outputs = set(graph.outputs)
    for index, node in enumerate(nodes):
        for value in reads(node):
            last_read[owner.get(value, value)] = index
        for value in node.outputs:
            if op_of(node) in RESHAPES and value not in outputs and (source := node.inputs[0]):
                owner[value] = owner.get(source, source)
            else:
                last_read[value] = index
    freed: list[list[ir.Value]] = [[] for _ in nodes]
    for value, index in last_read.items():
        if value not in outputs:
            freed[index].append(value)

    sizes: dict[ir.Value, _Bytes] = {}
    alive: _Bytes = Counter()
    for node, ending in zip(nodes, freed, strict=True):
        for value in node.outputs:
            if value not in owner:
                sizes[value] = _tensor(facts, value)
                alive += sizes[value]
        yield alive + _scratch(node, facts)
        for body in _sure_bodies(node, facts):
            yield from (alive + inner for inner in body)
        for value in ending:
            alive -= sizes.get(value, Counter())


def _in_running_order(graph: ir.Graph, facts: Facts) -> list[ir.Node]:
    """Without the nodes that the runtime computes from weights once, as it loads.

    It keeps quantized weights as they are, and expands each just before the node that reads it.
    """
    constant = {value for value in graph.initializers.values() if value not in graph.inputs}
    put_off: dict[ir.Value, ir.Node] = {}
    nodes = []
    for node in graph:
        if all(value in constant for value in reads(node)) and not subgraphs(node):
            if op_of(node) == "DequantizeLinear":
                put_off[node.outputs[0]] = node
                continue
            if facts[node.outputs[0]].static_shape is not None:
                constant.update(node.outputs)
                continue
        nodes += [put_off.pop(value) for value in reads(node) if value in put_off]
        nodes.append(node)
    return nodes


def _bytes(itemsize: int, dims: _Shape) -> _Bytes:
    factor = itemsize * math.prod(dim for dim in dims if isinstance(dim, int))
    return Counter({tuple(sorted(str(d) for d in dims if not isinstance(d, int))): factor})


def _itemsize(dtype: ir.DataType | None) -> int:
    """A CPU computes narrow floats in FP32."""
    if dtype == ir.DataType.STRING:
        return _BYTES_OF_A_STRING
    size = math.ceil(dtype.itemsize) if dtype else 4
    return max(size, 4) if dtype and dtype.is_floating_point() else size


def _tensor(facts: Facts, value: ir.Value | None) -> _Bytes:
    """Nothing, if only the run can tell."""
    shape = _known_shape(facts, value)
    return Counter() if shape is None else _bytes(_itemsize(facts[value].dtype), shape)


def _scratch(node: ir.Node, facts: Facts) -> _Bytes:
    """What a kernel holds for a while, beside its inputs and its results."""
    op = op_of(node)
    if op in _COPYING:
        return sum((_tensor(facts, each) for each in [*node.inputs, *node.outputs]), Counter())
    if node.op_type.startswith("SVM") and (x := _known_shape(facts, node.inputs[0])):
        # Each row meets every support vector, and for a classifier, every pair of classes.
        counts = node.attributes.get_ints("vectors_per_class", ())
        width = node.attributes.get_int("n_supports", 0) + sum(counts) + len(counts) ** 2
        return _bytes(4, [*x[:-1], width])
    if work := _WORKSPACES.get(op):
        shapes = [_known_shape(facts, value) for value in [node.outputs[0], *node.inputs]]
        with suppress(TypeError, IndexError):  # A shape that it needs is not known.
            return work(*shapes)
    return Counter()


def _convolution(result: _Shape, x: _Shape, weights: _Shape, *_: object) -> _Bytes:
    """Copies with whole blocks of channels, or one image's windows side by side."""
    if len(x) > 5:
        return _bytes(8, [*weights[1:], *result[2:]])

    def padded(shape: _Shape) -> _Bytes:
        rows, channels, *plane = shape
        if not channels % _CHANNEL_BLOCK:
            return Counter()
        return _bytes(4, [rows, (channels // _CHANNEL_BLOCK + 1) * _CHANNEL_BLOCK, *plane])

    # A picture's few channels are read where they lie.
    is_reordered = not (isinstance(x[1], int) and x[1] < _CHANNEL_BLOCK // 2)
    return padded(result) + (padded(x) if is_reordered else Counter())


def _integer_convolution(result: _Shape, x: _Shape, weights: _Shape, *_: object) -> _Bytes:
    return _bytes(2, [*weights[1:], *result[2:]]) + _bytes(4, result) + _bytes(1, x)


def _attention(result: _Shape, query: _Shape, key: _Shape, *rest: "_Shape | None") -> _Bytes:
    """Two sets of scores. With the heads packed into the last axis, each has at least 8 of it."""
    heads = query[1] if len(query) == 4 else (query[2] + 7) // 8
    past = rest[2][2] if len(rest) > 2 and rest[2] else 0
    return _bytes(8, [query[0], heads, query[-2], key[-2] + past]) + _bytes(12, result)


def _recurrent(_: object, x: _Shape, weights: _Shape, *__: object) -> _Bytes:
    """Every gate at every step, and the input backwards."""
    return _bytes(8, [x[0], x[1], weights[0], weights[1]]) + _bytes(4, x)


_WORKSPACES: dict[str, Callable[..., _Bytes]] = {
    "Attention": _attention,
    "Conv": _convolution,
    "ConvInteger": _integer_convolution,
    "ConvTranspose": lambda _, x, weights, *__: _bytes(4, [*weights[1:], *x[2:]]),
    "DeformConv": lambda result, x, weights, *_: _bytes(4, [x[0], x[1], *weights[2:], *result[2:]]),
    "QLinearConv": lambda result, x, *rest: _integer_convolution(result, x, rest[2]),
    **dict.fromkeys(RECURRENT, _recurrent),
}


def _largest(moments: list[_Bytes]) -> list[_Bytes]:
    """Those that no other exceeds in every term. Beyond a few, the last stands for all the rest."""
    kept: list[_Bytes] = []
    for moment in sorted(moments, key=Counter.total, reverse=True):
        if not any(moment <= other for other in kept):
            kept.append(moment | kept.pop() if len(kept) == _MOST_PEAKS else moment)
    return kept
