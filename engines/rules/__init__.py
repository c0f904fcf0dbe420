"""Infers each tensor's dtype, symbolic shape and small value from declarative rules."""

from engines.rules.constraints import Constraint, Relation
from engines.rules.dims import Dim, Expr, evaluate, product, symbols_of
from engines.rules.facts import Fact, Facts
from engines.rules.inference import infer
from engines.rules.pinning import pinned

__all__ = [
    "Constraint",
    "Dim",
    "Expr",
    "Fact",
    "Facts",
    "Relation",
    "evaluate",
    "infer",
    "pinned",
    "product",
    "symbols_of",
]
