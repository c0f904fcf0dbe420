"""A graph on its way to a target: repaired, shaped for the DLA, quantized and converted."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import origin
from engines.operators.traits import QDQ, QUANTIZATION, QUANTIZERS, op_of
from engines.placement import meant_for_dla, repair_for_dla
from engines.profiles import choose_ranges
from engines.records.options import Options, Precision
from engines.records.report import (
    Finding,
    Profile,
    Rewrite,
    has_errors,
)
from engines.records.targets import Target
from engines.rules import Facts, infer
from engines.rules.copying import copy_with_facts
from engines.support import check_support

if TYPE_CHECKING:
    from engines.quantization import Bench
    from engines.rewrites.precision import Converted


class Draft:
    """Each change makes a copy, which is then judged afresh.

    Attributes:
        quantized: The graph with the rounding that was added to it, before any conversion. What
            serves is verified against that, and measured against the upload.
    """

    def __init__(
        self,
        model: ir.Model,
        facts: Facts,
        options: Options,
        target: Target,
        samples: list[dict[str, Array]],
        named: set[str],
    ) -> None:
        self._options, self._target, self._samples = options, target, samples
        self._named, self._standard = named, model
        self.quantized: ir.Model | None = None
        self._widened: set[str | None] = set()
        self.rewrites: list[Rewrite] = []
        self.notes: list[Finding] = []
        self.model, self.facts = model, facts
        self.ranges = choose_ranges(model, facts, options, target, samples)
        self.support = check_support(model, facts, target, self._profiles)

    @property
    def _profiles(self) -> list[Profile]:
        return self.ranges.profiles

    def repair(self, *, quantization: bool) -> None:
        if not (self._options.repair and has_errors(self.support)):
            return
        if quantization and not any(op_of(n) in QUANTIZATION for n in self.model.graph.all_nodes()):
            return
        from engines.rewrites.repairs import repair

        copy, facts = copy_with_facts(self.model, self.facts)
        arguments = copy, facts, self._target, self.support, self.ranges
        if rewrites := repair(*arguments, quantization=quantization):
            facts = infer(copy)
            # A repair can turn an input into a shape tensor, or the reverse.
            self.ranges = choose_ranges(copy, facts, self._options, self._target, self._samples)
            self._adopt(copy, rewrites, facts)

    def widen(self) -> None:
        """Move to FP32 the nodes of a narrow file that overflow, or that the user names."""
        types = {fact.dtype for fact in self.facts.tensors.values()}
        repair = self._options.repair and ir.DataType.FLOAT16 in types
        if not (repair or (self._named and types & {ir.DataType.FLOAT16, ir.DataType.BFLOAT16})):
            return
        from engines.rewrites.precision import widen_halves

        before = {node.name for node in self.model.graph.all_nodes()}
        converted = widen_halves(
            self.model, self.facts, self._profiles, self._samples, self._named, repair=repair
        )
        self._take(converted)
        moved = {rewrite.node for rewrite in converted.rewrites}
        nodes = self.model.graph.all_nodes()
        self._widened = {n.name for n in nodes if origin(n) in moved or n.name not in before}

    def specialize(self, bench: Callable[[], "Bench"]) -> None:
        """Shape the graph for the DLA, and convert its precision."""
        options, precision = self._options, self._options.precision
        is_quantized = any(op_of(n) in QUANTIZERS for n in self._standard.graph.all_nodes())
        if precision == "int8" and is_quantized:
            precision = "model"
            self.notes.append(_ALREADY_QUANTIZED)
        if options.placement != "gpu" and self._target.has_dla:
            copy, facts = copy_with_facts(self.model, self.facts)
            if options.repair and (
                rewrites := repair_for_dla(copy, facts, self._target, self._profiles)
            ):
                self._adopt(copy, rewrites)
            if options.repair and is_quantized and self._samples:
                self._align(bench)
            if precision in ("model", "fp32") and self._computes_in_fp32():
                precision = "fp16"
                self.notes.append(_FP16_FOR_DLA)
        if precision == "int8":
            self._quantize(bench())
        elif precision != "model":
            self._convert(precision)

    @property
    def _on_dla(self) -> set[str]:
        return meant_for_dla(self.model, self._target, self._options.placement, self._profiles)

    def _align(self, bench: Callable[[], "Bench"]) -> None:
        from engines.quantization import align, misaligned

        if misaligned(self.model, self.facts, on_dla := self._on_dla):
            floor = self._options.min_agreement
            if aligned := align(self.model, self.facts, self._standard, on_dla, bench(), floor):
                self._adopt(aligned[0], [aligned[1]])
                self.quantized = self.model

    def _quantize(self, bench: "Bench") -> None:
        from engines.quantization import quantize
        from engines.rewrites.precision import convert_precision, for_quantizing

        if has_errors(self.facts.findings):
            return None
        if any(fact.dtype == ir.DataType.DOUBLE for fact in self.facts.tensors.values()):
            self._convert("fp32")
        self._take(for_quantizing(self.model, self.facts))
        on_dla, floor, target = self._on_dla, self._options.min_agreement, self._target
        arguments = *copy_with_facts(self.model, self.facts), self._standard, bench, self._profiles
        result = quantize(*arguments, floor=floor, on_dla=on_dla, named=self._named)
        self.notes += result.findings
        self.rewrites += result.rewrites
        if not result.calibration.layers:
            return self._convert("fp16") if target.is_tensorrt else None
        final = self.quantized = result.applied_to(result.model)
        # For a DLA that takes ranges, the builder itself narrows what is not quantized.
        if target.is_tensorrt and (target.strongly_typed or not on_dla):
            rest = convert_precision(
                result.model,
                result.facts,
                "fp16",
                self._profiles,
                self._samples,
                target,
                self._named,
                result.settled,
            )
            if rest.model is not result.model:
                final = result.applied_to(rest.model)
                self.notes += rest.findings
                self.rewrites += rest.rewrites
        return self._adopt(final, [])

    def _convert(self, precision: Precision) -> None:
        from engines.rewrites.precision import convert_precision, narrow_fp64

        if precision == "fp32":
            converted = narrow_fp64(self.model, self.facts)
        else:
            converted = convert_precision(
                self.model,
                self.facts,
                precision,
                self._profiles,
                self._samples,
                self._target,
                self._named,
                self._widened,
            )
        self._take(converted)

    def _take(self, converted: "Converted") -> None:
        self.notes += converted.findings
        if converted.model is not self.model:
            self._adopt(converted.model, converted.rewrites, converted.facts)

    def _computes_in_fp32(self) -> bool:
        nodes = list(self.model.graph.all_nodes())
        if not self._target.strongly_typed and any(op_of(n) in QDQ for n in nodes):
            return False  # The builder itself narrows what is not quantized.
        return any(
            self.facts[value].dtype == ir.DataType.FLOAT
            for node in nodes
            if op_of(node) != "Cast" and node.name not in self._widened
            for value in node.outputs
        )

    def _adopt(self, model: ir.Model, rewrites: list[Rewrite], facts: Facts | None = None) -> None:
        self.model, self.facts = model, facts or infer(model)
        self.rewrites += rewrites
        broken = [finding for finding in self.facts.findings if finding.severity == "error"]
        self.support = broken + check_support(model, self.facts, self._target, self._profiles)


_FP16_FOR_DLA = Finding(
    severity="warning",
    code="dla-implies-fp16",
    message="The DLA has no FP32, so this placement converts the model as precision=fp16 does.",
    fix="The DLA is fast only with precision=int8, which needs samples. To keep FP32, use "
    "placement=gpu.",
)
_ALREADY_QUANTIZED = Finding(
    severity="note",
    code="nothing-to-convert",
    message="The model is quantized already, so precision=int8 changes nothing.",
    fix="Give the float model that it was made from.",
)
