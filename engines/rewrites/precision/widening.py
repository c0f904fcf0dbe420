"""Moves to FP32 the nodes of an FP16 file that need it, or all of them for a calibration."""

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from engines.datatypes import Array
from engines.errors import BadOptions
from engines.graph.editing import origin
from engines.records.report import Profile, Rewrite
from engines.rewrites.precision import opsets, roles
from engines.rewrites.precision.conversion import Converted
from engines.rewrites.precision.retyping import find_ports, obstacle, retype
from engines.rewrites.precision.selection import Selection
from engines.rewrites.precision.survey import Survey
from engines.rules import Facts, infer

_FP16, _FP32 = ir.DataType.FLOAT16, ir.DataType.FLOAT
_HALVES = (_FP16, ir.DataType.BFLOAT16)
_PER_CHANNEL = 13


def widen_halves(
    model: ir.Model,
    facts: Facts,
    profiles: Sequence[Profile],
    samples: Sequence[Mapping[str, Array]],
    named: Collection[str],
    *,
    repair: bool,
) -> Converted:
    """A copy with the `named` nodes in FP32, and with `repair` those that FP16 cannot hold.

    Inputs and outputs keep their types. If no node moves, the result has the model itself.
    """
    opset, scanning = model.opset_imports.get("", 1), roles.scanning(model)
    ports = {
        node: found
        for node, found in find_ports(model, facts, _HALVES).items()
        if node not in scanning and not obstacle(node, found, facts, opset, _FP32)
    }

    def build(wide: Collection[ir.Node]) -> ir.Model:
        return retype(model, facts, ports, ports.keys() - wide, _FP32, _HALVES)

    selection = Selection(ports, _FP16, build)
    selection.keep_named(named)
    # BF16 has the range of FP32.
    if repair and any(facts[v].dtype == _FP16 for n in selection.free for v in ports[n].values(n)):
        survey = Survey(model, facts, _FP16, profiles, samples)
        selection.keep(roles.need_digits(model, facts))
        before = len(selection.kept)
        selection.keep_out_of_range(survey)
        # The rounding of a file that holds its numbers is its author's choice.
        if len(selection.kept) > before:
            selection.keep_lossy(survey)
    if not selection.kept:
        return Converted(model, [], [], facts)
    return Converted(selection.build(), selection.rewrites("Moved to"), [])


def for_quantizing(model: ir.Model, facts: Facts) -> Converted:
    """The model in FP32, and in an opset that has a scale for each channel."""
    rewrites, opset = [], model.opset_imports.get("", _PER_CHANNEL)
    if opset < _PER_CHANNEL:
        if (upgraded := opsets.upgrade(model, facts, _PER_CHANNEL)) is None:
            raise BadOptions(
                f"precision=int8 needs opset {_PER_CHANNEL}, and this model cannot be converted "
                f"from {opset}. Export it with a later one."
            )
        message = f"The model was converted from opset {opset} to {_PER_CHANNEL}, to have INT8."
        rewrites.append(Rewrite(code="converted-opset", message=message))
        model, facts = upgraded, infer(upgraded)
    everyone = set(map(origin, model.graph.all_nodes()))
    widened = widen_halves(model, facts, [], [], everyone, repair=False)
    return Converted(widened.model, rewrites, [], widened.facts)
