"""Inputs that have a default value. TensorRT would make each a constant without a word."""

from collections.abc import Container

import onnx_ir as ir

from engines.datatypes import NUMPY_TYPES, datatype_name
from engines.graph.intake import Intake
from engines.graph.topology import name_of, reads, upstream
from engines.records.signature import Default

# Some exporters list every weight as an input. Those are meant as constants, and are faster so.
_MOST_INPUTS, _MOST_ELEMENTS = 8, 1024


def overridable(intake: Intake) -> dict[str, Default]:
    """The defaults, if they look like settings and not like weights."""
    tensors = {str(v.name): v.const_value for v in intake.defaults if v.const_value is not None}
    if len(tensors) > _MOST_INPUTS or not all(map(_is_setting, tensors.values())):
        return {}
    return {
        name: Default(shape=list(tensor.shape.numpy()), hex=tensor.tobytes().hex())
        for name, tensor in tensors.items()
    }


def with_inputs(intake: Intake, names: Container[str]) -> ir.Model:
    """The model with these defaults as plain inputs, which the caller fills in when absent."""
    declared = [value for value in intake.defaults if value.name in names]
    if not declared:
        return intake.model
    model = intake.model.clone()
    for source in declared:
        value = model.graph.initializers.pop(str(source.name))
        value.const_value = None
        value.shape = value.shape if source.shape is None else source.shape
        model.graph.inputs.append(value)
    return model


def inputs_behind(model: ir.Model, nodes: Container[str | None]) -> set[str]:
    """The inputs that the nodes of these names depend on."""
    named = (node for node in model.graph.all_nodes() if node.name in nodes)
    values = [value for node in named for value in reads(node)]
    values += [value for node in upstream(values) for value in reads(node)]
    return {name_of(value) for value in values if value in model.graph.inputs}


def _is_setting(tensor: ir.TensorProtocol) -> bool:
    is_number = datatype_name(tensor.dtype.name) in NUMPY_TYPES.keys() - {"BYTES"}
    return is_number and tensor.size <= _MOST_ELEMENTS
