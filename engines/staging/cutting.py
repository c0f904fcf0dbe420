"""Groups nodes into the fewest stages, and then puts each cut where the least data crosses it."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import onnx_ir as ir

from engines.operators.traits import MEASURES, op_of
from engines.staging.outline import Outline

_EARLIER, _LATER = "earlier", "later"


@dataclass(frozen=True)
class Group:
    on_target: bool
    nodes: list[ir.Node]


def cut(
    outline: Outline, left_out: Collection[ir.Node], cost: Callable[[ir.Value], int]
) -> list[Group]:
    """Groups that are in turn on the target and off it. `cost` is that of handing a tensor on."""
    cutter = _Cutter(outline, left_out, cost)
    starts_on_target = min((True, False), key=lambda start: max(cutter.earliest(start).values()))
    return cutter.groups(starts_on_target)


class _Cutter:
    """A Shape goes with the node that it measures, so that no tensor crosses just for its size."""

    def __init__(
        self, outline: Outline, left_out: Collection[ir.Node], cost: Callable[[ir.Value], int]
    ) -> None:
        self._outline, self._left_out, self._cost = outline, left_out, cost
        self._leader: dict[ir.Node, ir.Node] = {}
        self._readers: defaultdict[ir.Value, set[ir.Node]] = defaultdict(set)
        self._before: dict[ir.Node, set[ir.Node]] = {}
        for node in outline.nodes:
            before = {self._leader[p] for v in outline.needs(node) if (p := v.producer())}
            if op_of(node) in MEASURES and node not in left_out and len(before) == 1:
                self._leader[node] = before.pop()
                continue
            self._leader[node], self._before[node] = node, before
            for value in outline.needs(node):
                self._readers[value].add(node)

    def earliest(self, starts_on_target: bool) -> dict[ir.Node, int]:
        stages: dict[ir.Node, int] = {}
        for node, before in self._before.items():
            stage = max((stages[each] for each in before), default=0)
            stages[node] = stage + (not self._fits(node, stage, starts_on_target))
        return stages

    def groups(self, starts_on_target: bool) -> list[Group]:
        earliest = self.earliest(starts_on_target)
        count = max(earliest.values()) + 1
        latest = self._latest(count, starts_on_target)
        stages: dict[ir.Node, int] = {}
        for stage in range(count):
            free: list[ir.Node] = []
            ready = set(stages)
            for node, before in self._before.items():
                fits = self._fits(node, stage, starts_on_target)
                if node not in stages and fits and before <= ready:
                    ready.add(node)
                    if latest[node] == stage:
                        stages[node] = stage
                    else:
                        free.append(node)
            stages |= dict.fromkeys(self._cheapest_now(free, stages), stage)
        return [
            Group(
                on_target=(stage % 2 == 0) == starts_on_target,
                nodes=[n for n in self._outline.nodes if stages[self._leader[n]] == stage],
            )
            for stage in range(count)
        ]

    def _latest(self, count: int, starts_on_target: bool) -> dict[ir.Node, int]:
        stages = dict.fromkeys(self._before, count - 1)
        for node in reversed(self._before):
            stages[node] -= not self._fits(node, stages[node], starts_on_target)
            for each in self._before[node]:
                stages[each] = min(stages[each], stages[node])
        return stages

    def _fits(self, node: ir.Node, stage: int, starts_on_target: bool) -> bool:
        return ((stage % 2 == 0) == starts_on_target) != (node in self._left_out)

    def _cheapest_now(self, free: list[ir.Node], placed: Collection[ir.Node]) -> list[ir.Node]:
        """Those of the nodes that could also wait for a later stage that should not: a min cut."""
        if not free:
            return []
        import networkx  # It is slow to import, and most graphs leave no choice.

        undecided, is_off_target = set(free), free[0] in self._left_out

        def side(node: ir.Node | None) -> ir.Node | str:
            if node is None or node in placed:
                return _EARLIER
            return node if node in undecided else _LATER

        # An edge with no capacity cannot be cut.
        network: networkx.DiGraph[object] = networkx.DiGraph()
        network.add_nodes_from([_EARLIER, _LATER, *free])
        network.add_edges_from((n, each) for n in free for each in self._before[n] & undecided)
        for value, readers in self._readers.items():
            producer = value.producer()
            source = side(producer and self._leader[producer])
            # A reader of the other kind gets its copy wherever this cut lies.
            alike = (node for node in readers if (node in self._left_out) == is_off_target)
            ends = set(map(side, alike)) - {_EARLIER}
            if ends and source != _LATER:
                network.add_edge(source, value, capacity=self._cost(value))
                network.add_edges_from((value, end) for end in ends)
        _, (earlier, _) = networkx.minimum_cut(network, _EARLIER, _LATER)
        return [node for node in free if node in earlier]
