"""Chooses the repairs that get refused nodes past a target's check."""

from collections.abc import Container, Iterator, Sequence

import onnx_ir as ir

from engines.graph.editing import origin
from engines.graph.names import Names
from engines.graph.topology import nested
from engines.operators.traits import QUANTIZATION, op_of
from engines.profiles.choosing import Ranges
from engines.records.report import Finding, Rewrite
from engines.records.targets import Target
from engines.rewrites.repairs.constants import Constants, fold, foldable
from engines.rewrites.repairs.functions import expand, has_body
from engines.rewrites.repairs.inlining import (
    Sizes,
    inline_branch,
    known_trips,
    taken_branch,
    unroll,
)
from engines.rewrites.repairs.masks import assign_with_where
from engines.rewrites.repairs.opsets import raise_opset
from engines.rewrites.repairs.quantization import can_unquantize, unquantize
from engines.rewrites.repairs.sequences import SEQUENCE_OPERATORS, dissolve
from engines.rewrites.repairs.spellings import respelling
from engines.rewrites.repairs.uint8 import uint8_region, widen
from engines.rules import Expr, Facts, infer
from engines.support import check_support
from engines.support.kernels import OLDEST_OPSET
from engines.text import quote_all

# A body may hold other functions, whose bodies may have constants to fold.
_MOST_ROUNDS = 8
# The length of a sequence, or the branch of an If, may be known only once the one before is gone.
_MOST_UNFOLDINGS = 64


def repair(
    model: ir.Model,
    facts: Facts,
    target: Target,
    findings: Sequence[Finding],
    ranges: Ranges | None = None,
    *,
    quantization: bool = True,
) -> list[Rewrite]:
    """Rewrite, in place, the nodes that `findings` refuse, where the target then accepts them.

    Repairs are tried on a copy. A node that is still refused afterwards is left as the user wrote
    it, so that its finding speaks of the user's graph. Any change makes `facts` stale.

    Args:
        ranges: Those that the user gave bind every backend, and so may decide an If.
        quantization: Whether to rewrite quantized nodes too. A CPU runs those faster as they are.
    """
    refused, sizes = _refused(model, findings), _given_sizes(model, facts, ranges)
    nodes = () if quantization else model.graph.all_nodes()
    hopeless = {origin(node) for node in nodes if op_of(node) in QUANTIZATION}
    while True:
        hopeful = [node for node in refused if origin(node) not in hopeless]
        if not target.is_tensorrt or not _may_help(model, facts, hopeful, sizes):
            return []
        trial = _Trial(model.clone(), target, hopeless, sizes)
        still_refused = trial.run({node.name for node in refused})
        futile = still_refused & {rewrite.node for rewrite in trial.rewrites}
        if not futile:
            break
        hopeless |= futile
    if {origin(node) for node in refused} <= still_refused or not trial.rewrites:
        return []
    model.graph = trial.model.graph
    return list(dict.fromkeys(trial.rewrites))


def _refused(model: ir.Model, findings: Sequence[Finding]) -> list[ir.Node]:
    names = {finding.node for finding in findings if finding.severity == "error"}
    return [node for node in model.graph.all_nodes() if node.name in names]


def _given_sizes(model: ir.Model, facts: Facts, ranges: Ranges | None) -> Sizes:
    sizes = {}
    for value in model.graph.inputs if ranges else ():
        assert ranges
        name, shape = value.name or "", facts[value].shape
        for axis in ranges.given.get(name, ()):
            if shape and isinstance(shape[axis], Expr):
                low = min(profile[name].min[axis] for profile in ranges.profiles)
                high = max(profile[name].max[axis] for profile in ranges.profiles)
                sizes[str(shape[axis])] = range(low, high + 1)
    return sizes


def _may_help(model: ir.Model, facts: Facts, refused: Sequence[ir.Node], sizes: Sizes) -> bool:
    if not refused:
        return False
    for node in model.graph.all_nodes():
        if taken_branch(node, facts, sizes) or _trips_to_unroll(node, facts, set(refused)):
            return True
    constants, opset = Constants(model, facts), model.opset_imports.get("", OLDEST_OPSET)
    return any(
        opset < OLDEST_OPSET
        or op_of(node) in SEQUENCE_OPERATORS
        or (op_of(node) == "NonZero" and _has_scatter(model))
        or can_unquantize(node, facts, opset)
        or has_body(node, opset)
        or respelling(node, facts, opset)
        or foldable(node, constants)
        or uint8_region(node, facts)
        for node in refused
    )


def _has_scatter(model: ir.Model) -> bool:
    return any(op_of(node) == "ScatterND" for node in model.graph.all_nodes())


def _trips_to_unroll(node: ir.Node, facts: Facts, refused: Container[ir.Node]) -> int | None:
    """Only for what is wrong with a Loop as such. Other repairs work inside its body."""
    trips = known_trips(node, facts)
    has_lists = trips and any(op_of(inner) in SEQUENCE_OPERATORS for inner in nested(node))
    return trips if has_lists or node in refused else None


class _Trial:
    """Repairs a model round by round, one kind to a round, the least intrusive first."""

    def __init__(self, model: ir.Model, target: Target, hopeless: set[str], sizes: Sizes) -> None:
        self.model, self._target, self._hopeless, self._sizes = model, target, hopeless, sizes
        self._names, self._facts = Names.of(model), infer(model)
        self.rewrites: list[Rewrite] = []

    @property
    def _opset(self) -> int:
        return self.model.opset_imports.get("", OLDEST_OPSET)

    def run(self, names: set[str | None]) -> set[str]:
        """Return the names, as uploaded, of the nodes that are refused in the end."""
        refused = [node for node in self.model.graph.all_nodes() if node.name in names]
        unfoldings = self._inline, self._dissolve, self._unroll, self._unmask
        steps = (
            self._convert,
            self._fold,
            self._widen,
            self._respell,
            self._unquantize,
            self._expand,
        )
        rounds, unfolded = 0, 0
        while rounds < _MOST_ROUNDS:
            if not (nodes := [node for node in refused if origin(node) not in self._hopeless]):
                break
            if unfolded < _MOST_UNFOLDINGS and any(step(nodes) for step in unfoldings):
                unfolded += 1
            elif any(step(nodes) for step in steps):
                rounds += 1
            else:
                break
            self._facts = facts = infer(self.model)
            findings = check_support(self.model, facts, self._target, [])
            refused = _refused(self.model, [*facts.findings, *findings])
        return {origin(node) for node in refused}

    def _hopeful(self) -> Iterator[ir.Node]:
        """The nodes as they are now, in order, but for those that an edit removes on the way."""
        for node in list(self.model.graph.all_nodes()):
            # The nodes inside a removed one keep their graph, but lose their inputs.
            if node.graph is not None and node.inputs and origin(node) not in self._hopeless:
                yield node

    def _inline(self, nodes: Sequence[ir.Node]) -> bool:
        count = len(self.rewrites)
        for node in self._hopeful():
            if branch := taken_branch(node, self._facts, self._sizes):
                self._note("inlined-subgraph", node, inline_branch(node, branch, self._names))
        return len(self.rewrites) > count

    def _unroll(self, nodes: Sequence[ir.Node]) -> bool:
        count = len(self.rewrites)
        for node in self._hopeful():
            if trips := _trips_to_unroll(node, self._facts, nodes):
                self._note("inlined-subgraph", node, unroll(node, trips, self._opset, self._names))
        return len(self.rewrites) > count

    def _dissolve(self, nodes: Sequence[ir.Node]) -> bool:
        count = len(self.rewrites)
        for node in self._hopeful():
            if dissolve(node, self._facts, self._opset, self._names):
                self._note("dissolved-sequence", node, "Its sequence is held as separate tensors.")
        return len(self.rewrites) > count

    def _unmask(self, nodes: Sequence[ir.Node]) -> bool:
        count = len(self.rewrites)
        for node in self._hopeful() if any(op_of(each) == "NonZero" for each in nodes) else ():
            if assign_with_where(node, self._facts, self._opset, self._names):
                self._note("masked-with-where", node, "It assigns under a mask, as a Where.")
        return len(self.rewrites) > count

    def _unquantize(self, nodes: Sequence[ir.Node]) -> bool:
        said = unquantize(self.model, nodes, self._facts, self._names)
        for node, message in said.items():
            self._note("rewrote-quantization", node, message)
        return bool(said)

    def _convert(self, nodes: Sequence[ir.Node]) -> bool:
        rewrites = raise_opset(self.model, self._facts)
        self.rewrites += rewrites
        return bool(rewrites)

    def _fold(self, nodes: Sequence[ir.Node]) -> bool:
        constants = Constants(self.model, self._facts)
        tensors: dict[ir.Value, ir.TensorProtocol] = {}
        for node in nodes:
            found = {v: t for v in foldable(node, constants) if (t := constants.tensor(v))}
            if found:
                tensors |= found
                named = quote_all(value.name for value in found)
                self._note("folded-constant", node, f"Computed ahead, as weights: {named}.")
        fold(tensors, self._names)
        return bool(tensors)

    def _widen(self, nodes: Sequence[ir.Node]) -> bool:
        members: dict[ir.Node, None] = {}
        for node in nodes:
            region = [] if node in members else uint8_region(node, self._facts)
            if self._hopeless.isdisjoint(map(origin, region)):
                members |= dict.fromkeys(region)
        for node in members:
            self._note("widened-uint8", node, "Its UINT8 values are held in INT32, unchanged.")
        widen(self.model, set(members), self._facts, self._names)
        return bool(members)

    def _respell(self, nodes: Sequence[ir.Node]) -> bool:
        found = {
            node: edit for node in nodes if (edit := respelling(node, self._facts, self._opset))
        }
        for node, edit in found.items():
            self._note("respelled", node, edit(node, self._facts, self._opset, self._names))
        return bool(found)

    def _expand(self, nodes: Sequence[ir.Node]) -> bool:
        count = len(self.rewrites)
        for node in nodes:
            if expand(node, self._facts, self._opset, self._names):
                message = f"{node.op_type} was replaced by the operators that ONNX defines it with."
                self._note("expanded-function", node, message)
        return len(self.rewrites) > count

    def _note(self, code: str, node: ir.Node, message: str) -> None:
        self.rewrites.append(Rewrite(code=code, node=origin(node), message=message))
