"""Unique names for nodes and tensors."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

# Exporters write these for "any size", so two axes that share one need not be equal.
PLACEHOLDERS = frozenset({"", "?", "*", "-1", "None"})


class Names:
    """Hands out names that are not in use."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def of(cls, model: ir.Model) -> "Names":
        """Names that no node and no tensor of the model has, in any subgraph."""
        nodes = [node.name for node in model.graph.all_nodes()]
        return cls([*nodes, *(value.name for value in all_values(model))])

    def fresh(self, stem: str) -> str:
        name, suffix = stem, self._last_suffix.get(stem, 0)
        while name in self._taken:
            suffix += 1
            name = f"{stem}_{suffix}"
        self._taken.add(name)
        self._last_suffix[stem] = suffix
        return name


def all_values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs


def name_nodes(nodes: Iterable[ir.Node]) -> None:
    """Give a new name to each node whose name is empty or repeats an earlier one."""
    nodes = list(nodes)
    names = Names(node.name for node in nodes)
    seen: set[str | None] = set()
    for index, node in enumerate(nodes):
        if not node.name or node.name in seen:
            node.name = names.fresh(node.name or f"{node.op_type}_{index}")
        seen.add(node.name)
