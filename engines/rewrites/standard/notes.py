"""Says a thing once for all the nodes that it holds for, as a large model has hundreds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from engines.graph.editing import origin
from engines.records.report import Rewrite
from engines.text import quote_all

Note = tuple[ir.Node, str]


def grouped(notes: Iterable[Note]) -> Iterator[Note]:
    """Each sentence with its first node, and the names of the others after it."""
    groups = defaultdict(list)
    for node, sentence in notes:
        groups[sentence].append(node)
    for sentence, (first, *others) in groups.items():
        names = quote_all(map(origin, others), most=3)
        yield first, f"{sentence} The same goes for {names}." if others else sentence


def as_rewrites(code: str, notes: Iterable[Note]) -> list[Rewrite]:
    return [Rewrite(code=code, node=origin(node), message=text) for node, text in grouped(notes)]
