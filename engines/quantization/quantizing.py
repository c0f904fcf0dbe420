"""From a float graph and samples to a calibration that keeps its answers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from engines.errors import BadOptions
from engines.graph.editing import origin
from engines.graph.names import Names
from engines.graph.topology import data_dependent, name_of
from engines.operators.traits import CONVOLUTIONS, MATRIX_PRODUCTS, RESHAPES, RESIZES, op_of, ops
from engines.placement.work import WorkEstimate
from engines.quantization.agreement import judging
from engines.quantization.calibration import Calibration, calibrate
from engines.quantization.layers import find_layers, nodes_by_name, store
from engines.quantization.layout import lay_out
from engines.quantization.rows import Rows
from engines.quantization.running import Bench
from engines.quantization.sparing import Search, Spared
from engines.quantization.writing import with_quantization
from engines.records.accuracy import percent
from engines.records.report import Finding, Profile, Rewrite
from engines.rules import Facts, infer
from engines.text import quote, quote_all
from engines.verification.accuracy.floatform import float_form

_FEW_ROWS = 32
# TensorRT computes these inside the INT8 kernels around them.
_FUSED = RESHAPES | RESIZES | ops("""
    Add AveragePool Clip Concat GlobalAveragePool HardSigmoid HardSwish LeakyRelu MaxPool Mul PRelu
    Relu Sigmoid Sum
""")  # fmt: skip


@dataclass(frozen=True)
class Quantized:
    """`model` is still in floats, with its channels balanced.

    Attributes:
        settled: The nodes that must keep their type when the others are narrowed.
    """

    model: ir.Model
    facts: Facts
    calibration: Calibration
    settled: set[str]
    rewrites: list[Rewrite]
    findings: list[Finding]

    def applied_to(self, model: ir.Model) -> ir.Model:
        """`model` is the float one, or a narrowed copy of it."""
        return with_quantization(model, self.calibration)


def quantize(
    model: ir.Model,
    facts: Facts,
    uploaded: ir.Model,
    bench: Bench,
    profiles: list[Profile],
    *,
    floor: float | None,
    on_dla: Collection[str],
    named: Collection[str],
) -> Quantized:
    """Changes the model in place. It must be in FP32, at opset 13 or later.

    Args:
        on_dla: The nodes that are meant for a DLA.
        named: The uploaded nodes that the user wants in FP32.
    """
    if floor and bench.rows.unseen == bench.rows.calibrating:
        raise BadOptions(
            "With precision=int8, min_agreement is measured on rows that calibration does not see, "
            "but the samples make only one run. Give 64 rows or so, in several files if the "
            "model's rows are not independent."
        )
    if named and on_dla:
        raise BadOptions(
            "keep_fp32 cannot hold with precision=int8 on a DLA, which has no FP32. Leave it out, "
            "and min_agreement decides which layers are in FP16. Or use placement=gpu."
        )
    names, everyone = Names.of(model), nodes_by_name(model)
    wanted = {name for name, node in everyone.items() if origin(node) not in named}
    layers = {layer.name: layer for layer in find_layers(model, facts, names, wanted)}
    nodes = nodes_by_name(model)
    for layer in layers.values():
        store(layer, nodes, names)
    facts = infer(model)
    # The Add that a product has gained goes with it.
    on_dla = {layer.adder[0] for layer in layers.values() if layer.name in on_dla} | {*on_dla}
    layout = lay_out(model, facts, layers, on_dla)
    whole = calibrate(model, facts, layers, layout, bench) if layers else Calibration({}, {}, {})
    facts, spared = infer(model), Spared([], None)
    estimate = WorkEstimate(model, facts, profiles)
    total = sum(map(estimate.work, model.graph)) or 1
    work = {name: estimate.work(node) / total for name, node in nodes.items()}
    if whole.layers:
        with judging(float_form(uploaded).model or uploaded, uploaded, bench) as judge:
            search = Search(model, facts, whole, layout.groups, work, total, bench, judge)
            spared = search.run(floor, is_thrifty=bool(on_dla))
    chosen = whole.without(spared.tensors)
    if not chosen.layers:
        chosen = Calibration({}, {}, {})
    rewrites = list(_spared_layers(whole, spared, nodes, work))
    rewrites += _other_layers(model, whole, wanted)
    if chosen.layers:
        rewrites.insert(0, _summary(chosen, spared, bench.rows))
    findings = list(_findings(whole, chosen, bench.rows))
    return Quantized(model, facts, chosen, _settled(model, chosen), rewrites, findings)


def _settled(model: ir.Model, calibration: Calibration) -> set[str]:
    """A cast among these would keep TensorRT from fusing them."""
    quantizers, varying = calibration.quantizers, data_dependent(model.graph)
    settled = {
        name for x in calibration.layers.values() for name in (x.layer.name, x.layer.adder[0])
    }
    for quantizer in quantizers.values():
        settled |= {name for name, _ in quantizer.readers or () if name not in calibration.plain}
    after, before = set(settled), set(settled)
    for node in model.graph:
        makers = [value.producer() for value in node.inputs if value in varying and value]
        if op_of(node) in _FUSED and all(maker and maker.name in after for maker in makers):
            after.add(name_of(node))
        for value in filter(None, (*node.inputs, *node.outputs)):
            if (found := quantizers.get(name_of(value))) and found.readers is None:
                settled.add(name_of(node))
    for node in reversed(model.graph):
        if op_of(node) in _FUSED and any(reader.name in before for reader in node.successors()):
            before.add(name_of(node))
    return settled | (after & before)


def _summary(chosen: Calibration, spared: Spared, rows: Rows) -> Rewrite:
    count, seen = len(chosen.layers), rows.count(rows.calibrating)
    message = (
        f"{count} {'layer now computes' if count == 1 else 'layers now compute'} in INT8, "
        f"calibrated on {seen:,} of the samples' rows."
    )
    if (unseen := spared.unseen) and rows.unseen != rows.calibrating:
        message += (
            f" On {unseen.rows:,} more, the agreement with the float form is "
            f"{percent(unseen.agreement)} ({unseen.measure})."
        )
    return Rewrite(code="quantized", message=message)


def _spared_layers(
    whole: Calibration, spared: Spared, nodes: Mapping[str, ir.Node], work: Mapping[str, float]
) -> Iterator[Rewrite]:
    for name, layer in whole.layers.items():
        if causes := [each for each in spared.suspects if layer.needs & {*each.tensors}]:
            tensors = quote_all(sorted(layer.needs & spared.tensors))
            message = (
                f"Left out of INT8, where it would cause {sum(x.error for x in causes):.1%} of the "
                f"model's error with all else that reads {tensors}. It does {work[name]:.1%} of "
                f"the work."
            )
            yield Rewrite(code="kept-fp16", node=origin(nodes[name]), message=message)


def _other_layers(model: ir.Model, whole: Calibration, wanted: set[str]) -> Iterator[Rewrite]:
    """Those that were never tried. A product of two computed tensors is no layer."""
    varying = data_dependent(model.graph)
    for node in model.graph.all_nodes():
        if op_of(node) not in CONVOLUTIONS | MATRIX_PRODUCTS or node.name in whole.layers:
            continue
        if sum(value in varying for value in node.inputs[:2]) != 1:
            continue
        if node.graph is not model.graph:
            why = "it is inside an If, a Loop or a Scan"
        elif node.name not in wanted:
            continue  # It is reported with all that keep_fp32 names.
        elif node.name in whole.plain:
            why = (
                f"the samples leave {quote(whole.plain[name_of(node)].source)} empty or not finite"
            )
        else:
            why = "its weights or its bias have a type or a form that is not quantized"
        yield Rewrite(
            code="kept-fp16", node=origin(node), message=f"Left out of INT8 because {why}."
        )


def _findings(whole: Calibration, chosen: Calibration, rows: Rows) -> Iterator[Finding]:
    if not chosen.layers:
        why = "each costs too much agreement" if whole.layers else "each reads what is not finite"
        why = why if whole.plain else "none has weights that it can take"
        message = f"No convolution or matrix product computes in INT8, since {why}."
        yield Finding(severity="warning", code="nothing-quantized", message=message)
    elif (count := rows.count()) < _FEW_ROWS:
        message = (
            f"The ranges come from samples with only {count} different "
            f"{'row' if count == 1 else 'rows'}, so other inputs may go beyond them."
        )
        fix = "Give 64 or more, as varied as the inputs that the model will get."
        yield Finding(severity="warning", code="few-samples", message=message, fix=fix)
    if odd := rows.odd_one():
        fix = "Prepare it as the others were, or take it out."
        yield Finding(severity="warning", code="odd-sample", message=odd, fix=fix)
