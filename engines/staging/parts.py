"""Decides what stays on the target. Each stage is judged again, as the model that it becomes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from engines.datatypes import NUMPY_TYPES, datatype_name
from engines.graph.editing import origin, origin_op
from engines.graph.topology import nested
from engines.operators.traits import MEASURES, op_of
from engines.placement import Placed, place
from engines.placement.work import WorkEstimate
from engines.records.report import Policy, Profile
from engines.records.targets import Target
from engines.rules import Facts, infer
from engines.staging.cutting import Group, cut
from engines.staging.extraction import Excerpt, as_model, excerpt
from engines.staging.outline import Outline
from engines.staging.ranges import USUAL_COUNT, InnerRanges
from engines.support import check_support, shape_tensor_inputs
from engines.text import quote

# A CPU is about fifty times slower, so less work than this is not worth a plan and two copies.
_LEAST_SHARE = 0.002
_MOST_PLANS = 16
_MOST_ROUNDS = 32
_AVOID = 1 << 40  # The cost of a cut at a tensor that only some stages can take.
_MOST_REASONS = 3
_TOO_LITTLE = "It is too little work for a plan of its own."


@dataclass(frozen=True)
class Part:
    """One stage as a model of its own. Only one on the target has a placement."""

    model: ir.Model
    facts: Facts
    work_share: float = 1.0
    reason: str | None = None
    profiles: list[Profile] = field(default_factory=list)
    placed: Placed | None = None

    @property
    def on_target(self) -> bool:
        return self.placed is not None

    def off_target(self, reason: str | None = None) -> "Part":
        return replace(self, reason=reason, placed=None)


@dataclass(frozen=True)
class Staged:
    """`left_out` has every node of the main graph that is off the target, by name, and why."""

    parts: list[Part]
    left_out: dict[str, str]


def cut_stages(whole: Part, target: Target, policy: Policy, left_out: Mapping[str, str]) -> Staged:
    """Cut around the named nodes, which may be uploaded ones, rewritten ones or inner ones."""
    cutter = _Cutter(whole, target, policy)
    cutter.leave_out(left_out)
    for _ in range(_MOST_ROUNDS):
        if parts := cutter.attempt():
            return Staged(parts, {str(node.name): why for node, why in cutter.left_out.items()})
    reason = f"No way was found to cut the graph into stages that {target.title} takes."
    return all_off_target(whole, reason)


def all_off_target(whole: Part, reason: str) -> Staged:
    return Staged([whole.off_target(reason)], {str(n.name): reason for n in whole.model.graph})


def estimate_work(model: ir.Model, facts: Facts, profiles: Sequence[Profile]) -> WorkEstimate:
    return WorkEstimate(model, facts, profiles, unknown_size=USUAL_COUNT)


class _Cutter:
    def __init__(self, whole: Part, target: Target, policy: Policy) -> None:
        self._whole, model, facts, profiles = whole, whole.model, whole.facts, whole.profiles
        self._model, self._facts, self._target, self._policy = model, facts, target, policy
        self._ranges = InnerRanges(model, facts, profiles)
        self._estimate = estimate_work(model, facts, profiles)
        self.left_out: dict[ir.Node, str] = {}
        self._causes: dict[ir.Node, str] = {}  # Of the nodes that do not just follow others.

    def leave_out(self, reasons: Mapping[str, str]) -> bool:
        """Whether that is news. A node goes with everything that is inside it."""
        count = len(self.left_out)
        for node in self._model.graph:
            for inner in nested(node):
                why = reasons.get(str(inner.name)) or reasons.get(origin(inner))
                if why and node not in self.left_out:
                    self.left_out[node] = why
                    self._causes[node] = f"{origin_op(inner)} {quote(origin(inner))}: {why}"
        return len(self.left_out) > count

    def attempt(self) -> list[Part] | None:
        """The stages, or None where more nodes had to be left out."""
        outline = Outline(self._model, self._facts, self.left_out)
        self._follow_unknown_sizes(outline)
        if self.left_out.keys() >= set(outline.nodes):
            self._follow(self._model.graph, _TOO_LITTLE)
            return [self._whole.off_target(self._reason(self._model.graph))]
        groups = [group for group in cut(outline, self.left_out, self._cost) if group.nodes]
        excerpts = [excerpt(outline, group.nodes) for group in groups]
        shares = self._shares(groups)
        if self._drop_small(groups, shares) or self._drop_uncarried(groups, excerpts):
            return None
        parts, count = [], len(self.left_out)
        for group, taken, outputs, share in zip(
            groups, excerpts, self._outputs(groups, excerpts), shares, strict=True
        ):
            if outputs:
                model = as_model(outline, taken, outputs)
                profiles = self._ranges.profiles(taken.inputs, [])
                part = Part(model, infer(model), share, self._reason(group.nodes), profiles)
                parts.append(self._for_target(part, group, taken) if group.on_target else part)
        return parts if len(self.left_out) == count else None

    def _follow(self, nodes: Iterable[ir.Node], why: str) -> bool:
        count = len(self.left_out)
        for node in nodes:
            self.left_out.setdefault(node, why)
        return len(self.left_out) > count

    def _follow_unknown_sizes(self, outline: Outline) -> None:
        """A plan needs a range for each input, which the boxes that a detector keeps have not."""
        for node in outline.nodes:
            for value in () if node in self.left_out else outline.needs(node):
                producer = value.producer()
                if (producer is None or producer in self.left_out) and not self._may_enter(value):
                    self._follow([node], _no_range(value))

    def _may_enter(self, value: ir.Value) -> bool:
        return self._is_carried(value) and self._ranges.has_range(value)

    def _is_carried(self, value: ir.Value) -> bool:
        """Whether it is a tensor that one stage can hand to the next."""
        dtype = self._facts[value].dtype
        return dtype is not None and datatype_name(dtype.name) in NUMPY_TYPES

    def _cost(self, value: ir.Value) -> int:
        dtype = self._facts[value].dtype
        # A cut between QuantizeLinear and DequantizeLinear would keep TensorRT from fusing them.
        if dtype in (None, ir.DataType.INT8, ir.DataType.UINT8) or not self._may_enter(value):
            return _AVOID
        assert dtype
        width = 8 if dtype == ir.DataType.STRING else dtype.itemsize
        return int(self._estimate.elements(value) * width)

    def _shares(self, groups: list[Group]) -> list[float]:
        work = [
            sum(self._estimate.work(node) for node in group.nodes if op_of(node) not in MEASURES)
            for group in groups
        ]
        return [each / sum(work) if any(work) else 1 / len(work) for each in work]

    def _drop_small(self, groups: list[Group], shares: list[float]) -> bool:
        ranked = sorted(
            (index for index, group in enumerate(groups) if group.on_target),
            key=lambda index: -shares[index],
        )
        small = [
            i for rank, i in enumerate(ranked) if rank >= _MOST_PLANS or shares[i] < _LEAST_SHARE
        ]
        return self._follow((node for index in small for node in groups[index].nodes), _TOO_LITTLE)

    def _drop_uncarried(self, groups: list[Group], excerpts: list[Excerpt]) -> bool:
        """A sequence, say, stays inside one stage, which then takes in what lies between."""
        stages = {node: index for index, group in enumerate(groups) for node in group.nodes}
        for index, taken in enumerate(excerpts):
            for value in taken.inputs:
                if (producer := value.producer()) and not self._is_carried(value):
                    between = (n for g in groups[stages[producer] : index + 1] for n in g.nodes)
                    why = f"It lies between two ends of {quote(value.name)}, which cannot be cut."
                    return self._follow(between, why)
        return False

    def _outputs(self, groups: list[Group], excerpts: list[Excerpt]) -> Iterator[list[ir.Value]]:
        """An output that is an input needs no stage, and one that is a weight takes any."""
        results = self._model.graph.outputs
        wanted = {*results, *(value for taken in excerpts for value in taken.inputs)}
        general = next((group for group in groups if not group.on_target), groups[0])
        for group in groups:
            stored = [value for value in results if value.is_initializer() and group is general]
            made = [value for node in group.nodes for value in node.outputs if value in wanted]
            yield list(dict.fromkeys(made + stored))

    def _for_target(self, part: Part, group: Group, taken: Excerpt) -> Part:
        """Give it ranges and a placement, and leave out whatever the target refuses in it."""
        model, facts, target = part.model, part.facts, self._target
        deciding = shape_tensor_inputs(model, facts)
        profiles = self._ranges.profiles(taken.inputs, list(deciding))
        for value in taken.inputs:
            ranges = [profile.get(str(value.name)) for profile in profiles]
            if not all(ranges):
                readers = (node for node in model.graph.inputs if node.name == value.name)
                names = [str(node.name) for each in readers for node in each.consumers()]
                if not self.leave_out(dict.fromkeys(names, _no_range(value))):
                    self._follow(group.nodes, _no_range(value))
            elif (node := deciding.get(str(value.name))) and not all(
                r and r.values for r in ranges
            ):
                why = f"The values of {quote(value.name)} decide a shape here, and have no range."
                if not self.leave_out({str(node.name): why}):
                    self._follow(group.nodes, why)
        if not self.left_out.keys().isdisjoint(taken.nodes):
            return part
        placed = place(model, facts, target, self._policy, profiles)
        findings = [*facts.findings, *check_support(model, facts, target, profiles)]
        errors = [found for found in findings + placed.findings if found.severity == "error"]
        if errors and not self.leave_out({found.node or "": found.message for found in errors}):
            self._follow(group.nodes, errors[0].message)
        return replace(part, profiles=profiles, placed=placed)

    def _reason(self, nodes: Iterable[ir.Node]) -> str | None:
        """Why these are off the target: a cause for each operator, or why they follow others."""
        off = [node for node in nodes if node in self.left_out]
        causes = [node for node in off if node in self._causes]
        if not causes:
            return self.left_out[off[0]] if off else None
        first = {origin_op(node): node for node in reversed(causes)}.values()
        shown = [self._causes[node] for node in causes if node in first][:_MOST_REASONS]
        more = len(causes) - len(shown)
        return " ".join(shown + [f"The placement gives {more} more."] * (more > 0))


def _no_range(value: ir.Value) -> str:
    return f"It reads {quote(value.name)}, whose size has no range that a plan can be built for."
