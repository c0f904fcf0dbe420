"""Judges whether the DLA can run one node."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.operators.traits import QDQ, op_of
from engines.placement import limits
from engines.placement.layers import LAYERS
from engines.placement.quantization import FLOATS
from engines.placement.sites import DlaSite, Doubt, Objection, Scene
from engines.text import format_shape, quote

_DYNAMIC = "The DLA needs static shapes"


@dataclass(frozen=True)
class Ruling:
    """`reason` says how the DLA would run the node, or why it cannot."""

    eligible: bool
    reason: str
    doubts: tuple[Doubt, ...] = ()
    in_int8: bool = False

    @property
    def is_dynamic(self) -> bool:
        return self.reason.startswith(_DYNAMIC)


def judge(node: ir.Node, scene: Scene) -> Ruling:
    if _casts_a_comparison(node, scene):
        return Ruling(True, "The DLA casts the result of its comparison.", in_int8=True)
    site, doubts = DlaSite(node, scene), []
    if _changes_precision(site):
        doubt = Doubt("dla-uncertain", limits.UNCERTAIN["Cast"])
        return Ruling(True, "The DLA goes between INT8 and FP16 by itself.", (doubt,), in_int8=True)
    if node.domain or node.op_type not in LAYERS:
        return Ruling(False, f"The DLA has no layer for {node.op_type}.")
    for objection in _objections(site):
        if isinstance(objection, str):
            return Ruling(False, objection)
        doubts.append(objection)
    in_int8 = site.in_int8 or op_of(node) in QDQ
    reason = f"The DLA's {LAYERS[node.op_type][0]} layer, in {'INT8' if in_int8 else 'FP16'}."
    return Ruling(True, reason, tuple(doubts), in_int8)


def _casts_a_comparison(node: ir.Node, scene: Scene) -> bool:
    return op_of(node) == "Cast" and any(
        op_of(source) in limits.COMPARISONS and judge(source, scene).eligible
        for source in node.predecessors()
    )


def _changes_precision(site: DlaSite) -> bool:
    """A conversion to FP16 leaves quantized layers in FP32 by name, with casts around them."""
    scene, ends = site.scene, (*site.data, *site.results)
    if op_of(site.node) != "Cast" or not all(fits_the_dla(value, scene) for value in ends):
        return False
    neighbours = (site.node, *site.node.predecessors(), *site.node.successors())
    return any(DlaSite(node, scene).touches_int8 for node in neighbours)


def _objections(site: DlaSite) -> Iterator[Objection]:
    op = site.node.op_type
    yield from _datatypes(site)
    for value in (*site.data, *site.results):
        yield from _shape_objections(value, site.scene)
    if op in limits.ONLY_IN_INT8 and not site.in_int8:
        yield f"The DLA has {op} only in INT8, and this node is not quantized."
    yield from LAYERS[op][1](site)
    if op in limits.UNCERTAIN:
        yield Doubt("dla-uncertain", limits.UNCERTAIN[op])


def _datatypes(site: DlaSite) -> Iterator[Objection]:
    op = site.node.op_type
    if op in QDQ:
        return
    for value in site.data if op in limits.COMPARISONS else (*site.data, *site.results):
        dtype = site.scene.facts[value].dtype
        narrowed = site.scene.narrows_fp32 or site.touches_int8
        if dtype != ir.DataType.FLOAT16 and not (dtype == ir.DataType.FLOAT and narrowed):
            name = datatype_name(dtype.name) if dtype else "of an unknown type"
            yield f"The DLA computes in FP16 or quantized INT8, but {quote(value.name)} is {name}."


def fits_the_dla(value: ir.Value, scene: Scene) -> bool:
    """Whether some layer could take this tensor, once the model is in FP16."""
    return scene.facts[value].dtype in FLOATS and not any(_shape_objections(value, scene))


def _shape_objections(value: ir.Value, scene: Scene) -> Iterator[str]:
    """What stands against this tensor in any layer."""
    fact, name = scene.facts[value], quote(value.name)
    if (shape := fact.static_shape) is None:
        spelled = "of unknown rank" if fact.shape is None else format_shape(fact.shape)
        yield f"{_DYNAMIC}, but {name} is {spelled}."
        return
    if not 1 <= math.prod(shape[:-3]) <= limits.LARGEST_BATCH:
        yield f"The DLA takes a batch of 1 to {limits.LARGEST_BATCH}, but {name} is {list(shape)}."
    if any(size not in limits.OTHER_DIMS for size in shape[-3:]):
        yield f"The DLA takes dims of 1 to {limits.OTHER_DIMS[-1]}, but {name} is {list(shape)}."
    if tensor_bytes(value, scene) >= limits.TENSOR_BYTES:
        yield f"A DLA subgraph has under 1 GiB for its tensors, but {name} is {list(shape)}."


def tensor_bytes(value: ir.Value, scene: Scene) -> int:
    """What a tensor of static shape takes on the DLA."""
    return math.prod(scene.facts[value].static_shape or ()) * (1 if value in scene.ranges else 2)
