"""What a user should be told about a profile."""

import json
import math
from collections.abc import Iterator

from engines.graph.topology import subgraphs
from engines.operators.traits import op_of
from engines.profiles.requests import CORNERS, Corner
from engines.profiles.search import LARGEST_SIZE, Sizes, Wish, search
from engines.profiles.solving import Corners, Problem, is_checked_by_builder
from engines.records.report import Finding
from engines.rules import Constraint, Facts
from engines.support import shape_tensor_inputs
from engines.text import quote


def misfits(problem: Problem, corners: Corners, facts: Facts, label: str) -> Iterator[Finding]:
    """One finding for each cause. A size that breaks one layer tends to break all that follow."""
    blamed: set[frozenset[str]] = set()
    for corner in CORNERS:
        sizes = corners[corner]
        for constraint in problem.facts[corner].constraints:
            symbols = constraint.symbols
            if symbols <= sizes.keys() and symbols not in blamed and not constraint.holds(sizes):
                blamed.add(symbols)
                yield _misfit(constraint, problem, corner, sizes, label)
    if not blamed:
        yield from _conflicts(problem, corners, facts, label)


def branch_misfits(problem: Problem, corners: Corners, label: str) -> Iterator[Finding]:
    """TensorRT checks both branches of an If at the usual sizes, and their windows at the least."""
    ifs = (node for node in problem.model.graph.all_nodes() if op_of(node) == "If")
    inside = {node for each in ifs for branch in subgraphs(each) for node in branch.all_nodes()}
    for corner in CORNERS:
        sizes = corners[corner]
        for each in problem.facts[corner].in_subgraphs:
            given = any(corner in problem.request.sizes.get(symbol, {}) for symbol in each.symbols)
            is_checked = each.node in inside and is_checked_by_builder(each, corner)
            if given and is_checked and not (each.guarded or each.holds(sizes)):
                yield _misfit(each, problem, corner, sizes, label)
                return


def _misfit(
    constraint: Constraint, problem: Problem, corner: Corner, sizes: Sizes, label: str
) -> Finding:
    symbols = sorted(constraint.symbols & sizes.keys())
    wishes = {
        s: Wish(size, 0, LARGEST_SIZE) if s in symbols else Wish(size, size, size)
        for s, size in sizes.items()
    }
    valid = search(wishes, [*problem.facts[corner].constraints, *problem.in_subgraphs(corner)])
    nearest = f"; the nearest is {_spell(symbols, valid)}" if valid.keys() >= {*symbols} else ""
    return Finding(
        severity="error",
        code="profile-does-not-fit",
        node=constraint.node.name,
        op=constraint.node.op_type,
        message=(
            f"The {corner} of {label} has {_spell(symbols, sizes)}, but {constraint.reason}, "
            f"which needs {constraint}."
        ),
        fix=f"Give a {corner} that the graph takes{nearest}.",
    )


def _spell(symbols: list[str], sizes: Sizes) -> str:
    return ", ".join(f"{symbol} = {sizes[symbol]}" for symbol in symbols)


def _conflicts(problem: Problem, corners: Corners, facts: Facts, label: str) -> Iterator[Finding]:
    """What no constraint expresses: values that do not fit, and sizes that decide a rank."""
    found = {corner: problem.facts[corner].findings for corner in CORNERS}
    if corners["max"]:
        found["max"] = problem.conflicts("max", corners["max"])
    blamed = {finding.node for finding in facts.findings if finding.severity == "error"}
    for corner, conflicts in found.items():
        for conflict in conflicts:
            if conflict.severity == "error" and conflict.node not in blamed:
                blamed.add(conflict.node)
                update = {
                    "code": "profile-does-not-fit",
                    "message": f"At the {corner} of {label}: {conflict.message}",
                    "fix": "Give shapes and values that the graph takes, with dim or profiles.",
                }
                yield conflict.model_copy(update=update)


def missing_values(problem: Problem, facts: Facts, label: str) -> Iterator[Finding]:
    for name, node in shape_tensor_inputs(problem.model, facts).items():
        if name in problem.request.values:
            continue
        shape = problem.shapes.get(name, ())
        count = min(math.prod(dim for dim in shape if isinstance(dim, int)), 8)
        example = [{name: {"values": {"min": [1] * count, "opt": [2] * count, "max": [4] * count}}}]
        yield Finding(
            severity="error",
            code="shape-tensor-without-values",
            node=node.name,
            op=node.op_type,
            message=(
                f"The values of the input {quote(name)} decide a shape here, so TensorRT must "
                f"know their range, and {label} has none."
            ),
            fix=f"Give the option profiles, as in {json.dumps(example)}, or make it a constant.",
        )


def defaults_taken(
    problem: Problem, corners: Corners, facts: Facts, label: str
) -> Iterator[Finding]:
    ranges = [
        ":".join([facts.symbols.get(symbol, symbol), *(str(corners[c][symbol]) for c in CORNERS)])
        for symbol in corners["opt"]
        if len(problem.request.sizes.get(symbol, {})) < len(CORNERS)
    ]
    if ranges:
        listed = ", ".join(map(quote, ranges))
        yield Finding(
            severity="note",
            code="default-profile",
            message=f"Where no size was given, {label} has defaults (NAME:MIN:OPT:MAX): {listed}.",
            fix=f"To choose them, give the option dim for each, as in dim={quote(ranges[0])}.",
        )
