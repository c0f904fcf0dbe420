"""Finds the nodes that the option `keep_fp32` names."""

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase

import onnx_ir as ir

from engines.errors import BadOptions
from engines.graph.topology import name_of, nested
from engines.text import quote


def named_nodes(model: ir.Model, patterns: Sequence[str]) -> set[str]:
    """The names of the nodes that match, and of those inside them.

    Raises:
        BadOptions: A pattern matches no node.
    """
    nodes = {name_of(node): node for node in model.graph.all_nodes()}
    return {
        name_of(inner)
        for pattern in patterns
        for name in _matches(pattern, nodes)
        for inner in nested(nodes[name])
    }


def _matches(pattern: str, nodes: dict[str, ir.Node]) -> list[str]:
    """A name as it is typed comes first, then a glob with literal brackets, then any glob."""
    if pattern in nodes:
        return [pattern]
    for glob in (pattern.replace("[", "[[]"), pattern):
        if found := [name for name in nodes if fnmatchcase(name, glob)]:
            return found
    makers = [name for name, node in nodes.items() if pattern in map(name_of, node.outputs)]
    if pattern and makers:
        hint = f"That is a tensor, which the node {quote(makers[0])} computes."
    elif close := difflib.get_close_matches(pattern, nodes, n=1):
        hint = f"Did you mean {quote(close[0])}?"
    else:
        hint = "`tensorgate check --json` lists the nodes under `graph`."
    raise BadOptions(f'Option "keep_fp32": no node matches {quote(pattern)}. {hint}')
