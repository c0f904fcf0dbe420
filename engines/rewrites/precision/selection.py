"""The nodes that compute in FP32 and not in a low type, each with its reason."""

from collections.abc import Callable, Collection, Mapping

import onnx_ir as ir

from engines.comparison.tolerances import default_tolerances, precision_of
from engines.datatypes import datatype_name
from engines.graph.editing import origin
from engines.graph.topology import nested, subgraphs
from engines.operators.traits import op_of
from engines.records.report import Rewrite
from engines.rewrites.precision.losses import LossSearch
from engines.rewrites.precision.retyping import Ports
from engines.rewrites.precision.survey import Survey

# The outputs must keep within this share of verification's tolerances, to leave room for other
# inputs and for a GPU's own order of operations.
_SHARE = 0.5


class Selection:
    """`ports` has the nodes to decide on. `build` makes the graph with these in FP32."""

    def __init__(
        self,
        ports: dict[ir.Node, Ports],
        low: ir.DataType,
        build: Callable[[Collection[ir.Node]], ir.Model],
    ) -> None:
        self._ports, self._build = ports, build
        self._name = datatype_name(low.name)
        self.kept: dict[ir.Node, str] = {}
        self._built: tuple[set[ir.Node], ir.Model] | None = None

    @property
    def free(self) -> list[ir.Node]:
        return [node for node in self._ports if node not in self.kept]

    def keep(self, reasons: Mapping[ir.Node, str]) -> None:
        """A node keeps the first reason that it is given."""
        self.kept = {node: why for node, why in reasons.items() if node in self._ports} | self.kept

    def keep_named(self, names: Collection[str]) -> None:
        self.keep({node: "keep_fp32 names it" for node in self._ports if origin(node) in names})

    def keep_out_of_range(self, survey: Survey) -> None:
        for node in self.free:
            if why := survey.ranges.trouble(node, self._ports[node].values(node)):
                self.kept[node] = why
        self.keep(survey.ranges.variances(self._ports))
        # A variance as the mean of squares less the square of the mean needs both in full.
        for node in self.free:
            readers = node.successors() if op_of(node) in ("ReduceMean", "ReduceSum") else ()
            if readers and all(reader in self.kept for reader in readers):
                self.kept[node] = "it is a sum that only nodes in FP32 read"

    def keep_unreached(self, survey: Survey) -> None:
        """The nodes of each branch or loop that no run entered, or got through."""
        seen, reason = survey.ranges.has_seen, "no run reached it, so its range is unknown"
        for node in survey.evaluator.model.graph.all_nodes():
            if subgraphs(node) and seen(node):
                self.keep({inner: reason for inner in nested(node) if not seen(inner)})

    def keep_lossy(self, survey: Survey) -> None:
        if not (survey.cases and self.free):
            return
        tolerances = default_tolerances(precision_of(self.build()), _SHARE)
        for node, why in LossSearch(survey, tolerances, self.build).run(self.free).items():
            seen = survey.ranges.describe(self._ports[node].values(node)[-1])
            self.kept[node] = f"it loses too much in {self._name}: {seen}, and {why}"

    def build(self, also_kept: Collection[ir.Node] = ()) -> ir.Model:
        """The same model as last time, if the same nodes are kept."""
        kept = {*self.kept, *also_kept}
        if self._built is None or self._built[0] != kept:
            self._built = kept, self._build(kept)
        return self._built[1]

    def rewrites(self, verb: str) -> list[Rewrite]:
        """A node that a repair has split up is reported once, under its uploaded name."""
        kept: dict[str, Rewrite] = {}
        for node in self._ports:
            if node in self.kept:
                message = f"{verb} FP32 because {self.kept[node]}."
                rewrite = Rewrite(code="kept-fp32", node=origin(node), message=message)
                kept.setdefault(origin(node), rewrite)
        return list(kept.values())
