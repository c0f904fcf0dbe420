"""Names for symbols. Each is a Python identifier, so that any dim is a Python expression."""

import keyword
import re

import onnx_ir as ir

from engines.graph.names import PLACEHOLDERS, Names
from engines.rules.dims import Dim, Expr, symbol

_RESERVED = frozenset({"min", "max", "broadcast", *keyword.kwlist})
_LONGEST_NAME = 48


class Symbols:
    """The symbols of one inference."""

    def __init__(self, graph: ir.Graph) -> None:
        declared = [
            dim.value
            for value in graph.inputs
            for dim in value.shape or ()
            if isinstance(dim, ir.SymbolicDim)
        ]
        self._names = Names([*_RESERVED, *declared])
        self._declared: dict[str, Expr] = {}
        self.aliases: dict[str, str] = {}
        self.data_dependent: dict[str, ir.Node] = {}

    def for_input(self, name: str | None, axis: int, dim: int | ir.SymbolicDim | None) -> Dim:
        if isinstance(dim, int) and dim >= 0:
            return dim
        text = dim.value if isinstance(dim, ir.SymbolicDim) else None
        if not isinstance(text, str) or text in PLACEHOLDERS:
            return symbol(self._names.fresh(f"{_identifier(name or 'input')}_{axis}"))
        if text not in self._declared:
            alias = text
            if text in _RESERVED or text != _identifier(text):
                alias = self._names.fresh(_identifier(text))
                self.aliases[alias] = text
            self._declared[text] = symbol(alias)
        return self._declared[text]

    def for_data(self, node: ir.Node) -> Expr:
        name = self._names.fresh(f"{node.op_type.lower()}_size")
        self.data_dependent[name] = node
        return symbol(name)


def _identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text)[:_LONGEST_NAME]
    return name if name[0].isalpha() or (name == text and name[0] == "_") else f"dim_{name}"
