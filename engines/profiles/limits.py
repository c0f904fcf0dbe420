"""How long a graph lets a sequence be. Such a limit takes the place of a default maximum."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from engines.operators.traits import CASTS, GATHERS, RESHAPES, op_of, ops
from engines.profiles.defaults import FRAMES, HISTORY, MASK, SAMPLES, SEQUENCE, TOTAL, Role
from engines.rules import Constraint, Dim, Expr, Facts, Relation, symbols_of

_SEQUENCES = {role.name for role in (SEQUENCE, HISTORY, SAMPLES, FRAMES, MASK)}
_BEYOND_ANY_TABLE = 2**22
_KEEPS_POSITIONS = RESHAPES | CASTS | ops("Expand Slice Tile Transpose")
_LONGEST_PERIOD = 512
_SHORTEST_TABLE = 64  # A shorter one is rather of segments or of kinds.
_MOST_STEPS = 10


def with_limits(
    roles: Mapping[str, Role], model: ir.Model, facts: Facts, constraints: Sequence[Constraint]
) -> dict[str, Role]:
    """Each limit is that of one symbol, with the others at their smallest."""
    limited = dict(roles)
    relations = [each.alternatives[0] for each in constraints]
    relations += _position_tables(roles, model, facts)
    for symbol, role in roles.items():
        if role.name in _SEQUENCES:
            limits = (_limit(symbol, each, roles) for each in relations)
            if limit := min(filter(None, limits), default=None):
                limited[symbol] = role.up_to(limit)
    longest = [
        max((role.max for role in limited.values() if role.name == kind.name), default=0)
        for kind in (HISTORY, SEQUENCE)
    ]
    if all(longest):
        limited |= {s: role.up_to(sum(longest)) for s, role in roles.items() if role is TOTAL}
    return limited


def sharing_a_limit(roles: Mapping[str, Role], constraints: Sequence[Constraint]) -> list[str]:
    """Two symbols that cannot both reach their limits, as with `past + new <= 1024`."""
    largest = {symbol: role.max for symbol, role in roles.items()}
    for constraint in constraints:
        relation = constraint.alternatives[0]
        pair = sorted(s for s in _symbols(relation) if s in roles and roles[s].name in _SEQUENCES)
        is_limit = len(pair) == 2 and all(_limit(symbol, relation, roles) for symbol in pair)
        if is_limit and not constraint.holds(largest):
            return pair
    return []


def _symbols(relation: Relation) -> frozenset[str]:
    return symbols_of(relation.left) | symbols_of(relation.right)


def _limit(symbol: str, relation: Relation, roles: Mapping[str, Role]) -> int | None:
    """The size above which the relation stops holding, whatever the other symbols grow to."""
    if relation.operator == "%" or symbol not in _symbols(relation):
        return None
    smallest = {name: role.min for name, role in roles.items()}

    def is_broken(size: int) -> bool:
        return not relation.holds(smallest | {symbol: size})

    if is_broken(2) or not is_broken(_BEYOND_ANY_TABLE):
        return None
    limit = bisect_left(range(_BEYOND_ANY_TABLE), True, lo=2, key=is_broken) - 1
    if not all(map(is_broken, range(limit + 1, limit + _LONGEST_PERIOD))):
        return None  # It holds at every so many sizes, as for a skip connection.
    others = _symbols(relation) - {symbol}
    can_grow = (
        relation.holds(smallest | {s: size, symbol: limit + 1})
        for s in others
        for size in (limit + 1, _BEYOND_ANY_TABLE)
    )
    return None if any(can_grow) else limit


def _position_tables(
    roles: Mapping[str, Role], model: ir.Model, facts: Facts
) -> Iterator[Relation]:
    """Positions that come from data break no shape, but a usual request's end with its tokens."""
    for node in model.graph.all_nodes():
        if op_of(node) not in GATHERS or len(node.inputs) < 2 or node.attributes.get_int("axis"):
            continue
        rows = (facts[node.inputs[0]].shape or [None])[0]
        if not isinstance(rows, int) or rows < _SHORTEST_TABLE:
            continue
        if (last := _last_position(node.inputs[1], facts)) is not None:
            yield Relation(rows, ">=", last + 1)
            if len(symbols_of(last)) == 1:
                pasts = (dim for value in model.graph.inputs for dim in facts[value].shape or ())
                for past in {dim for dim in pasts if roles.get(str(dim)) is HISTORY}:
                    yield Relation(rows, ">=", (past or 0) + last + 1)


def _last_position(value: ir.Value | None, facts: Facts, steps: int = _MOST_STEPS) -> "Dim | None":
    """The largest element of an input of positions, or of a running count of tokens."""
    shape = facts[value].shape
    if value is None or not shape or not steps:
        return None
    if (node := value.producer()) is None:
        is_positions = value.is_graph_input() and "position" in (value.name or "").lower()
        return shape[-1] - 1 if is_positions and shape[-1] is not None else None
    op, inputs = op_of(node), node.inputs
    if op == "CumSum":
        return None if shape[-1] is None else shape[-1] - node.attributes.get_int("exclusive", 0)
    if op in _KEEPS_POSITIONS:
        return _last_position(inputs[0], facts, steps - 1)
    if op not in ("Add", "Sub", "Mul", "Where"):
        return None
    for positions, other in (inputs[-2:], inputs[:-3:-1])[: 1 if op == "Sub" else 2]:
        number = facts[other].value
        shift: Any = number.item() if number is not None and number.size == 1 else None
        # A factor or a choice that is no number is a mask, which only lowers a position.
        is_mask = op == "Where" or (op == "Mul" and number is None)
        if not is_mask and (op == "Mul" or not isinstance(shift, int | Expr)):
            continue
        if (last := _last_position(positions, facts, steps - 1)) is not None:
            return last if is_mask else last + (shift if op == "Add" else -shift)
    return None
