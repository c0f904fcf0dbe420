"""Makes a model loadable by the installed ONNX Runtime, and its results what ONNX defines."""

import functools
from collections.abc import Callable

import onnx
import onnx_ir as ir

from engines.graph.editing import origin
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.repairs.fp64 import spell_out_fp64
from engines.rewrites.repairs.integers import keep_integers_exact
from engines.rewrites.repairs.kernels import cast_around_missing_kernels, versions_without_kernel
from engines.rewrites.repairs.opsets import LOWEST_OPSET, lower_opset, raise_opset
from engines.rewrites.repairs.pads import pad_every_axis
from engines.rewrites.repairs.recurrent import (
    guard_against_empty_inputs,
    has_batch_first,
    put_time_first,
)
from engines.rewrites.repairs.sigmoids import spell_out_sigmoids
from engines.rewrites.repairs.unfused import keep_unfused
from engines.rewrites.repairs.unsigned import make_unsigned
from engines.rules import Facts, infer
from engines.support.kernels import OLDEST_OPSET

# What the oldest ONNX Runtime that we install is known to take. Only newer files cost a probe.
_SURE_OPSET, _SURE_IR_VERSION = 23, 11
_REPAIRS: tuple[Callable[[ir.Model, Facts], list[Rewrite]], ...] = (
    keep_unfused,
    pad_every_axis,
    guard_against_empty_inputs,
    make_unsigned,
    spell_out_sigmoids,
    spell_out_fp64,
    cast_around_missing_kernels,
    keep_integers_exact,
)


def adapt_for_onnxruntime(model: ir.Model) -> tuple[ir.Model, list[Rewrite]]:
    """Return an adapted copy, or the model itself where it needs nothing. No weight is read."""
    adapted = model.clone()
    rewrites, facts = make_readable(adapted), None
    for repair in _REPAIRS:
        facts = facts or infer(adapted)
        if made := repair(adapted, facts):
            rewrites, facts = rewrites + made, None
    return (adapted if rewrites else model), rewrites


def make_readable(model: ir.Model) -> list[Rewrite]:
    """Make, in place, the changes that ONNX Runtime needs with any provider."""
    return _convert_versions(model) + _put_time_first(model)


def _put_time_first(model: ir.Model) -> list[Rewrite]:
    nodes = [node for node in model.graph.all_nodes() if has_batch_first(node)]
    if not nodes:
        return []
    names = Names.of(model)
    return [
        Rewrite(code="respelled", node=origin(node), message=put_time_first(node, names))
        for node in nodes
    ]


def _convert_versions(model: ir.Model) -> list[Rewrite]:
    opset, version, rewrites = model.opset_imports.get("", OLDEST_OPSET), model.ir_version, []
    if opset > _SURE_OPSET and opset > _newest_opset():
        rewrites += lower_opset(model, _newest_opset())
    if lacking := versions_without_kernel(model):
        if opset < OLDEST_OPSET:
            rewrites += raise_opset(model, infer(model))
        elif (older := min(lacking) - 1) >= LOWEST_OPSET:
            rewrites += lower_opset(model, older)
    if version > _SURE_IR_VERSION and version > _newest_ir_version():
        model.ir_version = _newest_ir_version()
        message = f"The IR version was lowered from {version} to {model.ir_version}."
        rewrites.append(Rewrite(code="converted-ir-version", message=message))
    return rewrites


@functools.cache
def _newest_opset() -> int:
    opset = _SURE_OPSET
    while _loads(opset + 1, _SURE_IR_VERSION):
        opset += 1
    return opset


@functools.cache
def _newest_ir_version() -> int:
    version = _SURE_IR_VERSION
    while _loads(_SURE_OPSET, version + 1):
        version += 1
    return version


def _loads(opset: int, ir_version: int) -> bool:
    """ONNX Runtime publishes neither limit, so we ask by trying."""
    import onnxruntime as ort

    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    probe = onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) { y = Relu(x) }")
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        ort.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # Its exception types share no base.
        return False
    return True
