"""Turns a Flatten and the fully connected layers after it into convolutions.

The DLA cannot flatten. So a `[N, C]` tensor is kept as `[N, C, 1, 1]` for as long as its readers
allow, and flattened only then: at best at the graph's edge, where the backend does it.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, inherit, origin, prune
from engines.graph.names import Names
from engines.operators.traits import MATRIX_PRODUCTS, QDQ, RESHAPES, op_of
from engines.placement import limits
from engines.placement.eligibility import fits_the_dla
from engines.placement.sites import DlaSite, Scene, Shape
from engines.records.report import Rewrite

_POINTWISE = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip")
_BINARY = ("Add", "Sub", "Mul", "Div", "Max", "Min")


@dataclass(frozen=True)
class _Head:
    """`shapes` has the four axes that each flat tensor of the head would have."""

    flatten: ir.Node
    members: list[DlaSite]
    shapes: dict[ir.Value, Shape]


def convolve_heads(scene: Scene, names: Names) -> list[Rewrite]:
    heads = [_head(node, scene) for node in scene.model.graph if _flattens(DlaSite(node, scene))]
    rewrites = []
    for head in heads:
        if products := [site.node for site in head.members if op_of(site.node) in MATRIX_PRODUCTS]:
            message = (
                f"{head.flatten.op_type} now follows the layers that read it, if any needs it."
            )
            rewrites.append(
                Rewrite(code="dla-moved-flatten", node=origin(head.flatten), message=message)
            )
            for node in products:
                message = f"{node.op_type} became a Conv, so that the DLA need not flatten."
                rewrites.append(Rewrite(code="dla-convolution", node=origin(node), message=message))
            _rewrite(head, scene, names)
    return rewrites


def _flattens(site: DlaSite) -> bool:
    if op_of(site.node) not in RESHAPES or not _has_one_operand(site):
        return False
    before, after = site.shape(), site.result_shape
    if (len(before), len(after)) != (4, 2) or before[0] != after[0]:
        return False
    return fits_the_dla(site.data[0], site.scene) and max(before[2:]) in limits.CONVOLUTION.kernel


def _has_one_operand(site: DlaSite) -> bool:
    return site.data == [site.input(0)]


def _head(flatten: ir.Node, scene: Scene) -> _Head:
    head = _Head(flatten, [], {flatten.outputs[0]: DlaSite(flatten, scene).shape()})
    pending = list(flatten.successors())
    for node in pending:
        site = DlaSite(node, scene)
        if node.graph is not flatten.graph or node.domain or node.outputs[0] in head.shapes:
            continue
        if len(site.results) != 1 or {value in head.shapes for value in site.data} != {True}:
            continue
        # A flattened image and a layer's result of the same length differ in their four axes.
        if len({head.shapes[value][2:] for value in site.data}) > 1:
            continue
        if shape := _unflattened(site, head.shapes[site.data[0]]):
            head.members.append(site)
            head.shapes[node.outputs[0]] = shape
            pending += node.successors()
    return head


def _unflattened(site: DlaSite, shape: Shape) -> Shape | None:
    """The node's result, were its operand of this shape. None if it cannot take that."""
    op, flat = site.node.op_type, site.result_shape
    if len(flat) != 2 or flat[0] != shape[0]:
        return None
    if op in MATRIX_PRODUCTS:
        weights = [
            site.scene.constants.tensor(v) for v in site.node.inputs[1:] if v and v not in site.data
        ]
        plain = _has_one_operand(site) and all(weights) and not site.attribute("transA", 0)
        fits = len(site.shape(1)) == 2 and _is_row(site.shape(2)) and flat[1] in limits.OTHER_DIMS
        return (*flat, 1, 1) if plain and fits else None
    if op in _POINTWISE or (op in QDQ and site.shape(1) in ((), (1,))):
        return shape if _has_one_operand(site) else None
    if op in _BINARY:
        fits = all(
            value in site.data or (_is_row(site.shape(index)) and site.constant(index) is not None)
            for index, value in enumerate(site.node.inputs)
        )
        return shape if fits and shape == (*flat, 1, 1) else None
    along_channels = op == "BatchNormalization" or (op == "Softmax" and site.axis(1) == 1)
    return shape if along_channels and _has_one_operand(site) and shape[2:] == (1, 1) else None


def _is_row(shape: Shape) -> bool:
    return shape[:-1] in ((), (1,))


def _rewrite(head: _Head, scene: Scene, names: Names) -> None:
    flat, members = head.flatten.outputs[0], {site.node for site in head.members}
    for site in head.members:
        _give_four_axes(site, head.shapes[site.data[0]], Patch(site.node, names))
    for reader, index in flat.uses():
        if reader in members:
            reader.replace_input_with(index, head.flatten.inputs[0])
    added = [_flatten_for_others(site, head, members, names) for site in head.members]
    prune([flat])
    if head.flatten.graph is None and (moved := next(filter(None, reversed(added)), None)):
        moved.name = head.flatten.name
        inherit(moved, head.flatten)


def _give_four_axes(site: DlaSite, shape: Shape, patch: Patch) -> None:
    node = site.node
    if op_of(node) in MATRIX_PRODUCTS:
        _convolve(site, shape, patch)
    elif node.op_type == "Softmax":
        node.attributes.add(ir.AttrInt64("axis", 1))
    elif op_of(node) in _BINARY:
        for index, value in enumerate(node.inputs):
            if (row := site.constant(index)) is not None:
                node.replace_input_with(index, patch.constant(row.reshape(1, -1, 1, 1)))
                prune([value])
    node.outputs[0].shape = None


def _convolve(site: DlaSite, shape: Shape, patch: Patch) -> None:
    features, beta = site.result_shape[1], site.attribute("beta", 1.0)
    operands = [_filters(site, (features, *shape[1:]), patch)]
    if (given := site.input(2)) and (bias := site.scene.constants.tensor(given)):
        operands.append(
            patch.derived(bias, bias.dtype, [features], lambda row: np.resize(row * beta, features))
        )
    patch.become("Conv", site.data[0], *operands, kernel_shape=list(shape[2:]))


def _filters(site: DlaSite, shape: Shape, patch: Patch) -> ir.Value:
    matrix, transposed = site.node.inputs[1], site.attribute("transB", 0)
    alpha, constants = site.attribute("alpha", 1.0), site.scene.constants
    assert matrix is not None

    def by_feature(value: ir.Value) -> ir.Value:
        def arrange(data: Array) -> Array:
            rows = data if transposed else data.T
            return rows if alpha == 1 else rows * alpha

        tensor = constants.tensor(value)
        assert tensor is not None
        return patch.derived(tensor, tensor.dtype, shape, arrange)

    source = matrix.producer()
    if source is not None and op_of(source) == "DequantizeLinear" and alpha == 1:
        # The weights stay quantized if they have one scale, or one for each feature.
        stored, scales = DlaSite(source, site.scene), source.inputs[1:]
        per_feature = len(stored.shape(1)) == 1 and stored.axis(1) == (0 if transposed else 1)
        if (integers := source.inputs[0]) and (per_feature or not stored.shape(1)):
            axis = {"axis": 0} if per_feature else {}
            return patch.add("DequantizeLinear", by_feature(integers), *scales, **axis)
    return by_feature(matrix)


def _flatten_for_others(
    site: DlaSite, head: _Head, members: set[ir.Node], names: Names
) -> ir.Node | None:
    """Flatten a member's result for the readers that are no members. Returns the new node."""
    value = site.node.outputs[0]
    outside = [(reader, index) for reader, index in value.uses() if reader not in members]
    for reader, _ in outside:
        restores = op_of(reader) in RESHAPES and not reader.outputs[0].is_graph_output()
        if restores and DlaSite(reader, site.scene).result_shape == head.shapes[value]:
            reader.outputs[0].replace_all_uses_with(value)
            prune(reader.outputs)
    others = [(reader, index) for reader, index in outside if reader.graph is not None]
    if not others and not value.is_graph_output():
        return None
    patch = Patch(site.node, names, after=True)
    flat = patch.add("Flatten", value)
    patch.hand_over(value, flat, readers=False)
    for reader, index in others:
        reader.replace_input_with(index, flat)
    return flat.producer()
