"""Runs the support check, or the real builder, on a graph in ONNX's text syntax."""

import onnx_ir as ir

from benchmarks.support_builder import build
from engines.graph import intake
from engines.records.report import InputRange
from engines.records.targets import TARGETS
from engines.rules import infer
from engines.support import check_support
from tests.cases.graphs import proto


def typed(text, opset, **weights):
    """Outputs may be written bare, as `(y)`. The parser needs their types, so they get them."""
    given = proto(text, opset, **weights)
    model = intake.from_proto(given).model
    facts = infer(model)
    for declared, value in zip(given.graph.output, model.graph.outputs, strict=True):
        declared.type.tensor_type.elem_type = facts[value].dtype or ir.DataType.FLOAT
    return given


def profile_of(model, largest=8):
    """Each dynamic axis from 1 to `largest`."""
    profile = {}
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        if not all(dim.HasField("dim_value") for dim in dims):
            bounds = {"min": 1, "opt": min(4, largest), "max": largest}
            profile[value.name] = {
                bound: [dim.dim_value if dim.HasField("dim_value") else size for dim in dims]
                for bound, size in bounds.items()
            }
    return profile


def target_of(name):
    """A target's name, or a version of the TensorRT for a GPU that is not a Jetson's."""
    return TARGETS.get(name) or TARGETS[f"tensorrt-{name[:2]}"].at(name)


def findings(text, target="tensorrt-rtx", opset=24, largest=8, **weights):
    """Nodes are named after their first output."""
    given = typed(text, opset, **weights)
    model = intake.from_proto(given).model
    for node in model.graph.all_nodes():
        node.name = node.outputs[0].name
    profile = {name: InputRange(**r) for name, r in profile_of(given, largest).items()}
    return check_support(model, infer(model), target_of(target), [profile])


def blockers(*arguments, **keywords):
    found = findings(*arguments, **keywords)
    return [(finding.node, finding.code) for finding in found if finding.severity == "error"]


def builds(text, opset=24, **weights):
    model = typed(text, opset, **weights)
    return build(model.SerializeToString(), profile_of(model)).built
