"""docs/codes.md: the codes that the source has, with their meanings from codes.yaml."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import yaml

from docs.generator.markdown import page, table
from engines.records.report import Policy
from engines.records.targets import TARGETS

_ROOT = Path(__file__).parents[2]
_SOURCES = "engines/**/*.py", "service/lifecycle/building/*.py"
_LIKE_A_CODE = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)+")
_OTHER_WORDS = {*TARGETS, *get_args(Policy), "fork-server", "rounding-evaluator"}
_OTHER_STARTS = "tensorrt-", "utf-", "latin-"
_INTRODUCTION = """
Each finding and each rewrite in a [report](checking.md#the-report) has a `code`. A finding is an
`error`, which blocks the model; a `warning`, for a doubt or a silent change; or a `note`. A rewrite
is a change that was made to the graph. Codes stay as they are, and new ones may be added.
"""


def render() -> str:
    topics = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    described = {code for topic in topics for code in topic["codes"]}
    literals, used = _scan()
    if lacking := used - described:
        raise ValueError(f"docs/generator/codes.yaml lacks the codes {sorted(lacking)}.")
    if gone := described - literals:
        raise ValueError(f"The source no longer has the codes {sorted(gone)}.")
    blocks = []
    for topic in topics:
        rows = [
            (f"`{code}`", entry["kind"], entry["meaning"]) for code, entry in topic["codes"].items()
        ]
        blocks += [f"## {topic['title']}", topic["about"], table(["Code", "Kind", "Meaning"], rows)]
    return page("Findings and rewrites", "docs/generator/codes.yaml", _INTRODUCTION, *blocks)


def codes_in(tree: ast.AST) -> Iterator[str]:
    """Codes pass through helpers and tables, so any word with dashes counts, and any `code=`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg == "code":
            yield from (text for text in _strings(node.value) if text.isalpha())
    for text in _strings(tree):
        is_other = text in _OTHER_WORDS or text.startswith(_OTHER_STARTS)
        if _LIKE_A_CODE.fullmatch(text) and not is_other:
            yield text


def _scan() -> tuple[set[str], set[str]]:
    """Every string in the source, and those that are codes."""
    trees = [ast.parse(path.read_bytes()) for pattern in _SOURCES for path in _ROOT.glob(pattern)]
    literals = {text for tree in trees for text in _strings(tree)}
    return literals, {code for tree in trees for code in codes_in(tree)}


def _strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
