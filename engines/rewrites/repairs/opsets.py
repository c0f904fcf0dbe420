"""Moves a model to an opset that a backend knows.

ONNX's own converter is no help here: it wants static shapes for the oldest operators, and knows
no opset newer than its own release.
"""

import numpy as np
import onnx
import onnx_ir as ir

from engines.graph.editing import Patch, is_added, origin, schema_of
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.repairs.functions import expand, has_body
from engines.rules import Facts, infer
from engines.support.kernels import OLDEST_OPSET

# Below this, some operators mean something else with the same signature.
LOWEST_OPSET = 21
_DROPPED_IN_OPSET_7 = ("consumed_inputs", "broadcast", "is_test", "output_sequence")
_DEEPEST_NESTING = 4


def raise_opset(model: ir.Model, facts: Facts) -> list[Rewrite]:
    """Convert a model that is older than OLDEST_OPSET, in place."""
    opset, names = model.opset_imports.get("", OLDEST_OPSET), Names.of(model)
    if opset >= OLDEST_OPSET:
        return []
    for node in list(model.graph.all_nodes()):
        if not node.domain:
            _align_operand(node, facts, Patch(node, names))
            _respell(node, Patch(node, names))
    return _stamp(model, OLDEST_OPSET)


def lower_opset(model: ir.Model, older: int) -> list[Rewrite]:
    """Convert a model to an older opset, LOWEST_OPSET at least, in place.

    An operator that has changed since then gives way to its function body. One that has none must
    use nothing new, or else the model keeps its opset, and the backend refuses it instead of
    computing something else.
    """
    opset, rewrites = model.opset_imports[""], []
    for _ in range(_DEEPEST_NESTING):
        newer = [node for node in _changed(model, older) if has_body(node, opset)]
        if not newer:
            break
        facts, names = infer(model), Names.of(model)
        expanded = [node for node in newer if expand(node, facts, opset, names)]
        if not expanded:
            break
        for node in (node for node in expanded if not is_added(node)):
            message = f"{node.op_type} changed after opset {older}, so its function body is used."
            rewrites.append(Rewrite(code="expanded-function", node=origin(node), message=message))
    changed = _changed(model, older)
    if not all(_fits(node, opset, older) for node in changed):
        return rewrites
    for node in changed:
        _drop_unknown_attributes(node, older)
    return rewrites + _stamp(model, older)


def _changed(model: ir.Model, older: int) -> list[ir.Node]:
    opset = model.opset_imports[""]
    return [
        node
        for node in model.graph.all_nodes()
        if (schema := schema_of(node, opset)) and schema.since_version > older
    ]


def _stamp(model: ir.Model, opset: int) -> list[Rewrite]:
    message = f"The model was converted from opset {model.opset_imports['']} to {opset}."
    model.opset_imports[""] = opset
    return [Rewrite(code="converted-opset", message=message)]


def _fits(node: ir.Node, opset: int, older: int) -> bool:
    new, old = schema_of(node, opset), schema_of(node, older)
    if new is None or old is None or old.deprecated:
        return False
    return (
        not any(node.inputs[old.max_input :])
        and not any(value.name for value in node.outputs[old.max_output :])
        and all(_is_known(a, old) or _is_default(a, new) for a in node.attributes.values())
    )


def _is_known(attribute: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    """A schema lists the choices of a string attribute only in its prose."""
    known = schema.attributes.get(attribute.name)
    if known is None or attribute.type != ir.AttributeType.STRING:
        return known is not None
    return attribute.as_string() in known.description


def _is_default(attribute: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    known = schema.attributes.get(attribute.name)
    if known is None or not known.default_value.type:
        return False
    return bool(ir.serde.deserialize_attribute(known.default_value).value == attribute.value)


def _drop_unknown_attributes(node: ir.Node, opset: int) -> None:
    if schema := schema_of(node, opset):
        for name in node.attributes.keys() - schema.attributes.keys():
            del node.attributes[name]


def _align_operand(node: ir.Node, facts: Facts, patch: Patch) -> None:
    """The second operand used to line up with a named axis. Now it lines up with the last."""
    if node.op_type == "PRelu":
        axis = 1
    elif "broadcast" in node.attributes and "axis" in node.attributes:
        axis = node.attributes.pop("axis").as_int()
    else:
        return
    left, right = (facts[value].shape if value else None for value in node.inputs)
    if left and right and (missing := len(left) - axis % len(left) - len(right)) > 0:
        axes = list(range(len(right), len(right) + missing))
        node.replace_input_with(1, patch.add("Unsqueeze", node.inputs[1], axes=axes))


def _respell(node: ir.Node, patch: Patch) -> None:
    attributes = node.attributes
    for name in _DROPPED_IN_OPSET_7:
        attributes.pop(name, None)
    if node.op_type == "Concat" and "axis" not in attributes:
        attributes.add(ir.AttrInt64("axis", 1))
    elif node.op_type == "Cast" and attributes["to"].type == ir.AttributeType.STRING:
        attributes.add(ir.AttrInt64("to", int(ir.DataType[attributes["to"].as_string()])))
    elif node.op_type == "Pad" and "paddings" in attributes:
        attributes.add(ir.AttrInt64s("pads", attributes.pop("paddings").as_ints()))
    elif node.op_type == "Reshape" and "shape" in attributes:
        shape = np.array(attributes.pop("shape").as_ints(), np.int64)
        node.resize_inputs(2)
        node.replace_input_with(1, patch.constant(shape))
    elif node.op_type == "Upsample" and "height_scale" in attributes:
        scales = [attributes.pop(f"{side}_scale").as_float() for side in ("height", "width")]
        attributes.add(ir.AttrFloat32s("scales", [1.0, 1.0, *scales]))
        if attributes.get_string("mode") == "bilinear":
            attributes.add(ir.AttrString("mode", "linear"))
