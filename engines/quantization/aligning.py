"""In a model that has Q/DQ nodes, gives one scale to the tensors that meet in a DLA layer."""

from collections.abc import Collection

import networkx as nx
import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import name_of
from engines.operators.traits import DEQUANTIZE, QUANTIZE, RESHAPES, op_of, ops
from engines.placement import limits
from engines.placement.quantization import int8_range
from engines.quantization.agreement import judging
from engines.quantization.layers import LARGEST_STEP, nodes_by_name, only_reader, set_input
from engines.quantization.layout import TIED_INPUTS
from engines.quantization.running import Bench
from engines.records.accuracy import percent
from engines.records.report import Rewrite
from engines.rewrites.repairs.constants import Constants
from engines.rules import Facts
from engines.verification.accuracy.floatform import float_form

_KEEPS_RANGE = RESHAPES | ops("AveragePool MaxPool Relu Slice Split Transpose")
_MOST_LOST = 0.01  # Of agreement, or else one row.


def misaligned(
    model: ir.Model, facts: Facts, on_dla: Collection[str], *, pools: bool = True
) -> dict[str, float]:
    """The QuantizeLinear nodes whose range must grow, with the largest one that each meets."""
    constants = Constants(model, facts)
    ranges = {
        node: limit
        for node in model.graph
        if op_of(node) in QUANTIZE and (limit := int8_range(node, facts, constants))
    }
    ties: nx.Graph[ir.Node] = nx.Graph()
    for node in model.graph:
        op = op_of(node)
        if (
            node.name in on_dla
            and op in TIED_INPUTS | limits.EQUAL_RANGES
            and (pools or "Pool" not in op)
        ):
            ends = [_before(value) for value in node.inputs if value and value not in constants]
            ends += [_after(node.outputs[0])] * (op in limits.EQUAL_RANGES)
            nx.add_path(ties, [end for end in ends if end in ranges and end])
    wanted: dict[str, float] = {}
    for group in nx.connected_components(ties):
        largest = max(ranges[node] for node in group)
        wanted |= {name_of(node): largest for node in group if ranges[node] < largest}
    return wanted


def align(
    model: ir.Model,
    facts: Facts,
    uploaded: ir.Model,
    on_dla: Collection[str],
    bench: Bench,
    floor: float | None,
) -> tuple[ir.Model, Rewrite] | None:
    """A copy, if the samples show that it loses next to nothing. A second try leaves the pools."""
    if (wide := float_form(uploaded).model) is None:
        return None
    tries = [misaligned(model, facts, on_dla, pools=pools) for pools in (True, False)]
    with judging(wide, uploaded, bench) as judge:
        with bench.open(model) as run:
            before = judge.on_all(run)
        for wanted in filter(None, tries[: 1 + (tries[0] != tries[1])]):
            with bench.open(copy := _with_ranges(model, facts, wanted)) as run:
                after = judge.on_all(run)
            if not (before and after):
                break
            slack = max(_MOST_LOST, 1 / after.rows if after.rows >= 32 else 0)
            if after.agreement >= max(before.agreement - slack - 1e-9, floor or 0):
                message = (
                    f"The scales of {len(wanted)} tensors were widened to those that they meet, so "
                    f"that the DLA stays in INT8. On {after.rows:,} rows, the agreement with the "
                    f"float form goes from {percent(before.agreement)} to "
                    f"{percent(after.agreement)} ({after.measure})."
                )
                return copy, Rewrite(code="dla-aligned-scales", message=message)
    return None


def _with_ranges(model: ir.Model, facts: Facts, ranges: dict[str, float]) -> ir.Model:
    copy = model.clone()
    nodes, names, originals = nodes_by_name(copy), Names.of(copy), nodes_by_name(model)
    for name, limit in ranges.items():
        node, dtype = nodes[name], facts[originals[name].inputs[1]].dtype or ir.DataType.FLOAT
        scale = Patch(node, names).constant(np.array(limit / LARGEST_STEP, dtype.numpy()))
        for member in (node, *node.successors()):
            set_input(member, 1, scale)
    return copy


def _is_plain(quantizer: ir.Node | None) -> bool:
    """Whether nothing but DequantizeLinear nodes sees its steps."""
    return bool(
        quantizer
        and op_of(quantizer) in QUANTIZE
        and not quantizer.outputs[0].is_graph_output()
        and all(op_of(reader) in DEQUANTIZE for reader in quantizer.successors())
    )


def _before(value: ir.Value | None) -> ir.Node | None:
    """The quantizer whose range the value has."""
    node = value.producer() if value else None
    if node and op_of(node) in _KEEPS_RANGE | DEQUANTIZE:
        return _before(node.inputs[0])
    return node if _is_plain(node) else None


def _after(value: ir.Value) -> ir.Node | None:
    reader = only_reader(value)
    if reader and op_of(reader) in RESHAPES | {"Relu"}:
        return _after(reader.outputs[0])
    return reader if _is_plain(reader) else None
