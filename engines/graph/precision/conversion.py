"""Decides which nodes stay in FP32, converts the others, and says why."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.datatypes import Array, datatype_name
from engines.graph.editing import origin
from engines.graph.precision import opsets
from engines.graph.precision.losses import LossSearch
from engines.graph.precision.ranges import Ranges
from engines.graph.precision.retyping import find_ports, obstacle, retype
from engines.graph.precision.roles import kept_by_role
from engines.reference.cases import SAMPLE, Budget, Cases
from engines.reference.cost import estimate
from engines.reference.evaluator import Evaluator
from engines.reference.reach import find_reach
from engines.reference.record import Omission
from engines.reference.tolerances import default_tolerances, precision_of
from engines.report import Finding, Profile, Rewrite
from engines.rules import Facts, infer
from engines.support import check_support
from engines.support.targets import Target
from engines.text import quote_all

_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
# Smaller than verification's: each case runs several times here, with every tensor held.
_BUDGET = Budget(smallest=5e11, usual=4e10, largest=4e10, total=6e11)
_WORK_FOR_TRIALS, _MOST_TRIALS = 3e11, 64
# The outputs must keep within this share of verification's tolerances, to leave room for other
# inputs and for a GPU's own order of operations.
_SHARE = 0.5
_SAMPLE_FIX = "Give a sample, an .npz file of typical inputs."


@dataclass(frozen=True)
class Converted:
    model: ir.Model
    rewrites: list[Rewrite]
    findings: list[Finding]


def convert_precision(
    model: ir.Model,
    facts: Facts,
    precision: str,
    profiles: Sequence[Profile],
    samples: Sequence[Mapping[str, Array]],
    target: Target,
) -> Converted:
    """Convert a copy of the model to `fp16` or `bf16`. Inputs and outputs keep their types."""
    low, rewrites = _TYPES[precision], []
    if not find_ports(model, facts):
        message = f"The graph computes nothing in FP32, so precision={precision} changes nothing."
        return Converted(
            model, [], [Finding(severity="note", code="nothing-to-convert", message=message)]
        )
    if low == ir.DataType.BFLOAT16 and (upgraded := _upgrade(model, facts, target, profiles)):
        before, after = model.opset_imports[""], upgraded.opset_imports[""]
        message = f"The model was converted from opset {before} to {after}, to have BF16 operators."
        rewrites.append(Rewrite(code="converted-opset", message=message))
        model, facts = upgraded, infer(upgraded)
    plan = _Plan(model, facts, low, profiles, samples)
    plan.keep_out_of_range()
    plan.keep_refused(target, profiles)
    plan.keep_lossy()
    return Converted(plan.convert(), rewrites + plan.rewrites(), plan.findings())


def _upgrade(
    model: ir.Model, facts: Facts, target: Target, profiles: Sequence[Profile]
) -> ir.Model | None:
    for opset in opsets.useful_opsets(model):
        if upgraded := opsets.upgrade(model, facts, opset):
            before = _blockers(model, facts, target, profiles)
            if _blockers(upgraded, infer(upgraded), target, profiles).keys() <= before.keys():
                return upgraded
    return None


def _blockers(
    model: ir.Model, facts: Facts, target: Target, profiles: Sequence[Profile]
) -> dict[str | None, Finding]:
    findings = [*facts.findings, *check_support(model, facts, target, profiles)]
    return {finding.node: finding for finding in findings if finding.severity == "error"}


class _Plan:
    """The nodes that stay in FP32, each with its reason."""

    def __init__(
        self,
        model: ir.Model,
        facts: Facts,
        low: ir.DataType,
        profiles: Sequence[Profile],
        samples: Sequence[Mapping[str, Array]],
    ) -> None:
        self._model, self._facts, self._low = model, facts, low
        self._name = datatype_name(low.name)
        self._ports = find_ports(model, facts)
        self._kept = {n: why for n, why in kept_by_role(model, facts).items() if n in self._ports}
        for node, ports in self._ports.items():
            if why := obstacle(node, ports, facts, model.opset_imports.get("", 1), low):
                self._kept.setdefault(node, f"it cannot take {self._name}: {why}")
        self._evaluator = Evaluator(model, rounding=False)
        reach = find_reach(self._evaluator, facts, seeded=True)
        self._wanted = [*reach.outputs, *reach.frontier]
        self._omissions: list[Omission] = list(reach.omissions)
        cases = Cases(self._evaluator, facts, self._wanted, _BUDGET, self._omissions.append)
        self._cases = [case for sample in samples for case in cases.of_sample(sample)]
        self._cases = self._cases or list(cases.generated(profiles, seed=0))
        self._ranges = Ranges(model, low)
        for case in self._cases:
            self._evaluator.run(case.inputs, self._wanted, self._ranges)

    def keep_out_of_range(self) -> None:
        for node, ports in self._ports.items():
            if why := next(filter(None, map(self._ranges.trouble, ports.values(node))), None):
                self._kept[node] = why

    def keep_refused(self, target: Target, profiles: Sequence[Profile]) -> None:
        """Keep each node that the target refuses only once it is converted."""
        before = _blockers(self._model, self._facts, target, profiles)
        while True:
            converted = self.convert()
            blockers = _blockers(converted, infer(converted), target, profiles)
            refused = [n for n in self._free() if n.name in blockers and n.name not in before]
            if not refused:
                return
            reason = f"{target.title} refuses it in {self._name}"
            self._kept |= dict.fromkeys(refused, reason)

    def keep_lossy(self) -> None:
        if not self._cases:
            return
        tolerances = default_tolerances(precision_of(self.convert()), _SHARE)
        search = LossSearch(self._evaluator, self._cases, self._wanted, tolerances, self.convert)
        work = sum(
            estimate(self._model, self._facts, {name: x.shape for name, x in case.inputs.items()})
            for case in self._cases
        )
        trials = min(_MOST_TRIALS, int(_WORK_FOR_TRIALS / max(work, 1)))
        for node, why in search.run(self._free(), trials).items():
            seen = self._ranges.describe(self._ports[node].values(node)[-1])
            self._kept[node] = f"it loses too much in {self._name}: {seen}, and {why}"

    def convert(self, also_kept: Collection[ir.Node] = ()) -> ir.Model:
        return retype(self._model, self._facts, self._ports, {*self._kept, *also_kept}, self._low)

    def rewrites(self) -> list[Rewrite]:
        total, converted = len(self._ports), len(self._free())
        summary = f"{converted} of the {total} floating-point nodes now compute in {self._name}."
        # A node that a repair has split up is reported once, under the name in the uploaded file.
        kept: dict[str, Rewrite] = {}
        for node in self._ports:
            if node in self._kept:
                message = f"Kept in FP32 because {self._kept[node]}."
                rewrite = Rewrite(code="kept-fp32", node=origin(node), message=message)
                kept.setdefault(origin(node), rewrite)
        return [Rewrite(code="converted-precision", message=summary), *kept.values()]

    def findings(self) -> list[Finding]:
        findings = []
        if self._cases and self._cases[0].name != SAMPLE:
            message = (
                f"The ranges that decided what stays in FP32 came from generated inputs. Real "
                f"inputs that are much larger or smaller may not fit {self._name}."
            )
            findings.append(
                Finding(severity="note", code="generated-ranges", message=message, fix=_SAMPLE_FIX)
            )
        if unseen := [origin(node) for node in self._free() if node not in self._ranges.seen]:
            cause = "These inputs do not reach them."
            if self._omissions and (not self._cases or self._evaluator.missing):
                cause = self._omissions[0].reason
            message = (
                f"No trace shows whether {self._name} can hold the results of {quote_all(unseen)}, "
                f"which were converted all the same. {cause}"
            )
            findings.append(
                Finding(severity="warning", code="unseen-ranges", message=message, fix=_SAMPLE_FIX)
            )
        return findings

    def _free(self) -> list[ir.Node]:
        return [node for node in self._ports if node not in self._kept]
