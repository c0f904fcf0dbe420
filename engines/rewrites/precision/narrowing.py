"""Narrows FP64 to FP32, for `precision=fp32`."""

import onnx_ir as ir

from engines.records.report import Finding, Rewrite
from engines.rewrites.precision.conversion import Converted
from engines.rewrites.precision.retyping import find_ports, obstacle, retype
from engines.rules import Facts

_FP64, _FP32 = (ir.DataType.DOUBLE,), ir.DataType.FLOAT


def narrow_fp64(model: ir.Model, facts: Facts) -> Converted:
    """Convert a copy of the model. Inputs and outputs keep their types."""
    ports, opset = find_ports(model, facts, _FP64), model.opset_imports.get("", 1)
    kept = {node for node, found in ports.items() if obstacle(node, found, facts, opset, _FP32)}
    if len(kept) == len(ports):
        message = "The graph computes nothing in FP64 that precision=fp32 could change."
        note = Finding(severity="note", code="nothing-to-convert", message=message)
        return Converted(model, [], [note])
    message = f"{len(ports) - len(kept)} of the {len(ports)} FP64 nodes now compute in FP32."
    rewrite = Rewrite(code="converted-precision", message=message)
    return Converted(retype(model, facts, ports, kept, _FP32, _FP64), [rewrite], [])
