"""Attributes and inputs that are spelled as another opset has them."""

import functools
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from engines.graph.editing import prune
from engines.graph.topology import input_at
from engines.rewrites.standard.site import Site
from engines.text import quote

_A = ir.AttributeType
# The attributes that later opsets made inputs, where the input has another name.
_RENAMED = {"k": "K", "value": "constant_value"}


def move_attributes(s: Site, schema: OpSchema) -> Iterator[str]:
    node, places = s.node, {formal.name: index for index, formal in enumerate(schema.inputs)}
    for name, attribute in _strays(node, schema):
        index = places.get(_RENAMED.get(name, name))
        if not index or input_at(node, index) or not _in_other_opsets(node, name):
            continue
        if attribute.type in (_A.INT, _A.INTS):
            data = np.array(attribute.value, np.int64, ndmin=1)
        elif attribute.type == _A.FLOAT and (dtype := s.facts[node.inputs[0]].dtype):
            if not dtype.is_floating_point():
                continue
            with np.errstate(over="ignore"):
                data = np.array(attribute.value).astype(dtype.numpy())
        else:
            continue
        node.resize_inputs(max(len(node.inputs), index + 1))
        node.replace_input_with(index, s.constant(data))
        del node.attributes[name]
        yield f"Its attribute {quote(name)} became an input, as opset {s.opset} has it."


def move_inputs(s: Site, schema: OpSchema) -> Iterator[str]:
    node, later = s.node, onnx.defs.get_schema(schema.name).inputs
    if not schema.max_input + 1 == len(node.inputs) <= len(later):
        return
    name, value = later[schema.max_input].name, node.inputs[-1]
    known, given = schema.attributes.get(name), s.facts[value].constant
    if known is None or known.type != OpSchema.AttrType.INTS or name in node.attributes:
        return
    if given is not None and given.size and given.dtype.kind == "i":
        node.attributes.add(ir.AttrInt64s(name, given.ravel().tolist()))
        node.resize_inputs(schema.max_input)
        prune([value])
        yield f"Its input {quote(name)} became an attribute, as opset {s.opset} has it."


def drop_defaults(s: Site, schema: OpSchema) -> Iterator[str]:
    for name, attribute in _strays(s.node, schema):
        known = _in_other_opsets(s.node, name)
        defaults = [
            ir.serde.deserialize_attribute(a.default_value) for a in known if _has_default(a)
        ]
        is_default = bool(defaults) and all(each.value == attribute.value for each in defaults)
        if is_default or (known and name == "dilations" and _all_ones(attribute)):
            del s.node.attributes[name]
            yield f"Its attribute {quote(name)} is another opset's, and was dropped at its default."


def convert_numbers(s: Site, schema: OpSchema) -> Iterator[str]:
    for name, attribute in list(s.node.attributes.items()):
        wanted = known.type if (known := schema.attributes.get(name)) else None
        kinds, value = (attribute.type, wanted), attribute.value
        if kinds == (_A.INT, OpSchema.AttrType.FLOAT) and float(np.float32(value)) == value:
            s.node.attributes.add(ir.AttrFloat32(name, float(value)))
        elif (
            kinds == (_A.FLOAT, OpSchema.AttrType.INT) and value.is_integer() and abs(value) < 2**31
        ):
            s.node.attributes.add(ir.AttrInt64(name, int(value)))
        elif kinds == (_A.INT, OpSchema.AttrType.INTS) and name == "axes":
            s.node.attributes.add(ir.AttrInt64s(name, [value]))
        elif name == "perm" and attribute.type == _A.INTS and min(value, default=0) < 0:
            axes = [axis + len(value) if axis < 0 else axis for axis in value]
            if sorted(axes) != list(range(len(axes))):
                continue
            s.node.attributes.add(ir.AttrInt64s(name, axes))
        else:
            continue
        yield f"Its attribute {quote(name)} was written as ONNX wants it, with the same meaning."


def fill_in(s: Site, schema: OpSchema) -> Iterator[str]:
    """Before opset 13, a Resize needs an empty tensor for what it does not use."""
    if schema.name == "Resize" and schema.since_version == 11:
        for index, value in enumerate(s.node.inputs[:3]):
            if index and value is None:
                s.node.replace_input_with(index, s.constant(np.zeros(0, np.float32)))
                yield f"Its unused input {quote(schema.inputs[index].name)} became an empty tensor."


def _strays(node: ir.Node, schema: OpSchema) -> list[tuple[str, ir.Attr]]:
    return [item for item in node.attributes.items() if item[0] not in schema.attributes]


def _in_other_opsets(node: ir.Node, name: str) -> list[OpSchema.Attribute]:
    return [each.attributes[name] for each in _versions(node.op_type) if name in each.attributes]


@functools.cache
def _versions(op_type: str) -> list[OpSchema]:
    opsets = range(1, onnx.defs.onnx_opset_version() + 1)
    return [onnx.defs.get_schema(op_type, n) for n in opsets if onnx.defs.has(op_type, n)]


def _has_default(attribute: OpSchema.Attribute) -> bool:
    return bool(attribute.default_value.type)


def _all_ones(attribute: ir.Attr) -> bool:
    return attribute.type == _A.INTS and set(attribute.value) == {1}
