"""Chooses the repairs that get refused nodes past a target's check."""

from collections.abc import Sequence

import onnx_ir as ir

from engines.graph.editing import origin
from engines.graph.names import Names
from engines.records.report import Finding, Rewrite
from engines.records.targets import Target
from engines.rewrites.repairs.constants import Constants, fold, foldable
from engines.rewrites.repairs.functions import expand, has_body
from engines.rewrites.repairs.opsets import raise_opset
from engines.rewrites.repairs.spellings import respelling
from engines.rewrites.repairs.uint8 import uint8_region, widen
from engines.rules import Facts, infer
from engines.support import check_support
from engines.support.kernels import OLDEST_OPSET
from engines.text import quote_all

# A body may hold other functions, whose bodies may have constants to fold.
_MOST_ROUNDS = 6


def repair(
    model: ir.Model, facts: Facts, target: Target, findings: Sequence[Finding]
) -> list[Rewrite]:
    """Rewrite, in place, the nodes that `findings` refuse, where the target then accepts them.

    Repairs are tried on a copy. A node that is still refused afterwards is left as the user wrote
    it, so that its finding speaks of the user's graph. Any change makes `facts` stale.
    """
    refused = _refused(model, findings)
    if not target.is_tensorrt or not _may_help(model, facts, refused):
        return []
    hopeless: set[str] = set()
    while True:
        trial = _Trial(model.clone(), target, hopeless)
        still_refused = trial.run({node.name for node in refused})
        futile = still_refused & {rewrite.node for rewrite in trial.rewrites}
        if not futile:
            break
        hopeless |= futile
        if not _may_help(model, facts, [node for node in refused if origin(node) not in hopeless]):
            return []
    if {origin(node) for node in refused} <= still_refused or not trial.rewrites:
        return []
    model.graph = trial.model.graph
    return list(dict.fromkeys(trial.rewrites))


def _refused(model: ir.Model, findings: Sequence[Finding]) -> list[ir.Node]:
    names = {finding.node for finding in findings if finding.severity == "error"}
    return [node for node in model.graph.all_nodes() if node.name in names]


def _may_help(model: ir.Model, facts: Facts, refused: Sequence[ir.Node]) -> bool:
    constants, opset = Constants(model, facts), model.opset_imports.get("", OLDEST_OPSET)
    return any(
        opset < OLDEST_OPSET
        or has_body(node, opset)
        or respelling(node, facts, opset)
        or foldable(node, constants)
        or uint8_region(node, facts)
        for node in refused
    )


class _Trial:
    """Repairs a model round by round, one kind to a round, the least intrusive first."""

    def __init__(self, model: ir.Model, target: Target, hopeless: set[str]) -> None:
        self.model, self._target, self._hopeless = model, target, hopeless
        self._names, self._facts = Names.of(model), infer(model)
        self.rewrites: list[Rewrite] = []

    @property
    def _opset(self) -> int:
        return self.model.opset_imports.get("", OLDEST_OPSET)

    def run(self, names: set[str | None]) -> set[str]:
        """Return the names, as uploaded, of the nodes that are refused in the end."""
        refused = [node for node in self.model.graph.all_nodes() if node.name in names]
        for _ in range(_MOST_ROUNDS):
            nodes = [node for node in refused if origin(node) not in self._hopeless]
            steps = self._convert, self._fold, self._widen, self._respell, self._expand
            if not nodes or not any(step(nodes) for step in steps):
                break
            self._facts = facts = infer(self.model)
            findings = check_support(self.model, facts, self._target, [])
            refused = _refused(self.model, [*facts.findings, *findings])
        return {origin(node) for node in refused}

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
