"""A graph as staging sees it: the nodes that need a stage, and the tensors that may cross."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from engines.graph.topology import reads, subgraphs, upstream
from engines.operators.traits import MAYBE_RANDOM, MEASURES, op_of
from engines.rules import Facts


class Outline:
    """Nodes that compute from weights and sizes alone are repeated in each stage that needs them.

    So a weight is never a stage's input, and each builder sees how its shapes come about.

    Attributes:
        nodes: All others that an output depends on, sorted. Each belongs to exactly one stage.
        known: Small integer tensors that the rules worked out, which a stage gets as constants.
    """

    def __init__(self, model: ir.Model, facts: Facts, left_out: Collection[ir.Node] = ()) -> None:
        self.model, self.facts = model, facts
        self.known: set[ir.Value] = set()
        self.repeated: set[ir.Node] = set()
        self._sources: dict[ir.Value, dict[ir.Value, None]] = {}
        graph, live = model.graph, upstream(model.graph.outputs)
        fixed, sizes = set(graph.initializers.values()), set[ir.Value]()
        for node in filter(live.__contains__, graph):
            read = reads(node)
            may_repeat = node not in left_out and _is_pure(node)
            if may_repeat and all(value in fixed or value in sizes for value in read):
                self.repeated.add(node)
                (fixed if fixed.issuperset(read) else sizes).update(node.outputs)
                self._sources |= dict.fromkeys(node.outputs, self._crossing(read))
            elif op_of(node) in MEASURES:
                sizes.update(node.outputs)
            for value in node.outputs:
                if value not in fixed and self._is_known(value):
                    self.known.add(value)
                    fixed.add(value)
                    self._sources[value] = {}
        self.nodes = [node for node in graph if node in live and node not in self.repeated]
        self._needs = {node: list(self._crossing(reads(node))) for node in self.nodes}

    def needs(self, node: ir.Node) -> list[ir.Value]:
        """The model's inputs and the results of `nodes` that a node is computed from."""
        return self._needs[node]

    def _crossing(self, values: Iterable[ir.Value]) -> dict[ir.Value, None]:
        return {
            source: None
            for value in values
            if not value.is_initializer()
            for source in self._sources.get(value, (value,))
        }

    def _is_known(self, value: ir.Value) -> bool:
        """Not floats, which the rules do not round as a backend does."""
        fact = self.facts[value]
        is_exact = fact.dtype in (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.BOOL)
        return is_exact and not value.is_graph_output() and fact.constant is not None


def _is_pure(node: ir.Node) -> bool:
    """Whether two stages that both compute it agree, and neither has to hand it on."""
    is_output = any(value.is_graph_output() for value in node.outputs)
    return not (node.domain or op_of(node) in MAYBE_RANDOM or subgraphs(node) or is_output)
