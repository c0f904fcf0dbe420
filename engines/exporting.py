"""The whole graph as a target gets it, in a form that needs nothing of ours to run."""

import struct
from collections.abc import Mapping

import onnx_ir as ir

from engines.graph.saving import without_declarations
from engines.graph.topology import name_of
from engines.pipeline import Graphs
from engines.placement.lowering import lower
from engines.records.report import Rewrite
from engines.records.targets import Target
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rules import Fact, Facts

_CACHE_HEADER = "TRT-100300-EntropyCalibration2"  # JetPack 6's release, and the DLA's calibrator.


def graph_for_target(
    graphs: Graphs, target: Target
) -> tuple[ir.Model, list[Rewrite], dict[str, float]]:
    """A copy with its outputs declared, and the rewrites that the report does not have yet.

    Last come the INT8 ranges that stand for its Q/DQ nodes, on a DLA that takes none of those.
    """
    part, ranges = graphs.final, {}
    final, facts = part.model, part.facts
    if part.placed and part.placed.placement.dla_subgraphs:
        lowered = lower(final, target, part.profiles)
        if ranges := lowered.dynamic_ranges:
            final, facts = lowered.scene.model, lowered.scene.facts
    adapted, rewrites = (final, []) if target.is_tensorrt else adapt_for_onnxruntime(final)
    model = without_declarations(adapted)
    graph, names = model.graph, _dim_names(final, facts)
    graph.name = graph.name or "graph"
    for value, twin, uploaded in zip(
        graph.outputs, final.graph.outputs, graphs.uploaded.graph.outputs, strict=True
    ):
        if not (value.is_graph_input() or value.is_initializer()):
            _declare(value, facts[twin], uploaded, names)
    for value in graph.inputs:  # A server fills these in. A file must hold them itself.
        if (default := graphs.signature.defaults.get(name_of(value))) and value.dtype:
            value.const_value = ir.tensor(default.to_array(value.dtype.numpy()), name=value.name)
            graph.register_initializer(value)
    for node in graph.all_nodes():
        for key in [key for key in node.metadata_props if key.startswith("tensorgate.")]:
            del node.metadata_props[key]
    return model, rewrites, ranges


def calibration_cache(ranges: Mapping[str, float]) -> bytes:
    """What trtexec's --calib reads: the scale of each tensor, as the bits of a float."""
    lines = [f"{name}: {struct.pack('>f', limit / 127).hex()}" for name, limit in ranges.items()]
    return "\n".join([_CACHE_HEADER, *lines, ""]).encode()


def _dim_names(model: ir.Model, facts: Facts) -> dict[str, str]:
    """The name that the file gives to each symbol of its inputs."""
    declared = {str(dim) for value in model.graph.inputs for dim in value.shape or ()}
    symbols = {str(dim) for value in model.graph.inputs for dim in facts[value].shape or ()}
    return {symbol: symbol for symbol in symbols & declared} | facts.symbols


def _declare(value: ir.Value, fact: Fact, uploaded: ir.Value, names: dict[str, str]) -> None:
    """What the rules infer, or else what the uploaded file declares."""
    value.type = ir.TensorType(fact.dtype) if fact.dtype else value.type or uploaded.type
    if fact.shape is None:
        value.shape = uploaded.shape
    else:
        value.shape = ir.Shape([d if isinstance(d, int) else names.get(str(d)) for d in fact.shape])
