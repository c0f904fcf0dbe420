"""Inputs of a type that the operator does not take, where no number changes by the mending."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from engines.datatypes import datatype_name
from engines.graph.editing import prune
from engines.rewrites.standard.site import Maybe, Site
from engines.support.kernels import ports, spelling
from engines.text import quote

_T = ir.DataType
_HALVES = _T.FLOAT16, _T.BFLOAT16
_INDICES = _T.INT32, _T.INT64
# The types whose every value another one holds.
_WIDER = {(_T.INT32, _T.INT64), *((half, _T.FLOAT) for half in _HALVES)}
_HAS_WHERE = 9


def cast_settings(s: Site, schema: OpSchema) -> Iterator[str]:
    """Such as scales in FP16, a shape in INT32, or a constant in FP64 beside tensors in FP32."""
    given = list(ports(s.node.inputs, schema.inputs))
    for index, value, variable in given:
        dtype, formal = s.facts[value].dtype, schema.inputs[min(index, len(schema.inputs) - 1)]
        alike = {s.facts[other].dtype for _, other, shared in given if shared == variable}
        allowed = [each for each in _T if spelling(each) in formal.types]
        if len(allowed) == 1 and (index or schema.name == "ConstantOfShape"):
            wanted = allowed[0]
        elif set(allowed) == alike == set(_INDICES):
            wanted = _T.INT64
        elif alike == {_T.FLOAT, _T.DOUBLE} and formal.is_homogeneous:
            wanted = _T.FLOAT
        else:
            continue
        if dtype and dtype != wanted and (exact := _exactly(s, value, dtype, wanted)):
            yield _swap(s, index, exact, dtype, wanted)


def cast_bounds(s: Site, schema: OpSchema) -> Iterator[str]:
    """A bound or a filler ends up in the result, so it is rounded to that type in any case."""
    wanted = s.facts[s.node.inputs[0]].dtype
    if schema.name not in ("Clip", "Pad") or not (wanted and wanted.is_floating_point()):
        return
    for index, value, variable in ports(s.node.inputs, schema.inputs):
        dtype = s.facts[value].dtype
        if variable == "T" and dtype and dtype != wanted and dtype.is_floating_point():
            known = s.facts[value].constant
            with np.errstate(over="ignore"):
                data = None if known is None else known.astype(wanted.numpy())
            cast = s.cast(value, wanted) if data is None else s.constant(data)
            yield _swap(s, index, cast, dtype, wanted)


def widen_norm(s: Site, schema: OpSchema) -> Iterator[str]:
    """A converter to FP16 kept the statistics in FP32, as ONNX allows from opset 15 on."""
    node = s.node
    dtype, *others = (s.facts[value].dtype for value in node.inputs)
    if schema.name != "BatchNormalization" or len(node.outputs) > 1 or not node.inputs[0]:
        return
    if dtype and dtype in _HALVES and set(others) == {_T.FLOAT} and schema.since_version < 15:
        wide = s.op(
            schema.name, s.cast(node.inputs[0], _T.FLOAT), *node.inputs[1:], **node.attributes
        )
        s.finish([s.cast(wide, dtype)])
        yield "It is computed in FP32, which is the type of its statistics."


def choose_integers(s: Site, schema: OpSchema) -> Iterator[str]:
    """Max, Min and Clip take integers only from opset 12 on."""
    node, types = s.node, {s.facts[value].dtype for value in s.node.inputs if value}
    if schema.name not in ("Clip", "Max", "Min") or s.opset < _HAS_WHERE or node.attributes:
        return
    dtype, (result, *others) = types.pop() if len(types) == 1 else None, node.inputs
    if dtype and dtype in _INDICES and result and spelling(dtype) not in schema.inputs[0].types:
        for index, other in enumerate(others):
            is_floor = schema.name == "Max" or (schema.name == "Clip" and not index)
            if other:
                is_beyond = s.op("Less" if is_floor else "Greater", result, other)
                result = s.op("Where", is_beyond, other, result)
        s.finish([result])
        yield f"It is written with Where, as opset {s.opset} has no {schema.name} for integers."


def _exactly(s: Site, value: ir.Value, dtype: ir.DataType, wanted: ir.DataType) -> Maybe:
    known = s.facts[value].constant
    if known is None:
        return s.cast(value, wanted) if (dtype, wanted) in _WIDER else None
    if not all(each.is_integer() or each.is_floating_point() for each in (dtype, wanted)):
        return None
    with np.errstate(all="ignore"):
        cast = known.astype(wanted.numpy())
    return s.constant(cast) if cast.tolist() == known.tolist() else None


def _swap(s: Site, index: int, new: ir.Value, old: ir.DataType, wanted: ir.DataType) -> str:
    value = s.node.inputs[index]
    name, before, after = value and value.name, datatype_name(old.name), datatype_name(wanted.name)
    s.node.replace_input_with(index, new)
    prune([value])
    return f"{quote(name)} is {before}, and is read as {after}, which ONNX wants here."
