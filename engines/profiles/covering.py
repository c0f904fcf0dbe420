"""Widens the default range, or adds profiles to it, until it takes what it is known to need."""

from collections.abc import Iterator, Mapping, Sequence

from engines.datatypes import Array
from engines.profiles.defaults import BATCH, Role
from engines.profiles.limits import sharing_a_limit
from engines.profiles.search import Sizes
from engines.profiles.solving import Corners, Problem, solve

Samples = Sequence[Mapping[str, Array]]

_MOST_PROFILES = 8
# A sample with larger tensors than this is a set of inputs, whose rows are run in pieces.
_LARGEST_SINGLE_INPUT = 2**26


def cover(problem: Problem, roles: Mapping[str, Role], samples: Samples) -> list[Corners]:
    """One profile, unless no single one can take all that the graph allows, or all the samples."""
    profiles: list[Corners] = [solve(problem, each) for each in _ways_to_share(problem, roles)]
    points = _points(problem, roles, samples)
    rows = {symbol for symbol, role in roles.items() if role.name == BATCH.name}
    lengths = [{s: size for s, size in point.items() if s not in rows} for point in points]
    if not all(_takes(profiles, point) for point in lengths):
        wider = _around(problem, roles, lengths)
        is_affordable = len(lengths) == 1 or not problem.too_large(wider["max"])
        if len(profiles) == 1 and is_affordable and all(_takes([wider], p) for p in lengths):
            profiles = [wider]
    for point in sorted(lengths, key=lambda point: -max(point.values(), default=0)):
        if len(profiles) < _MOST_PROFILES and not _takes(profiles, point):
            own = _around(problem, roles, [point])
            profiles += [own] if _takes([own], point) else []
    small = [point for point in points if not problem.too_large(point, _LARGEST_SINGLE_INPUT)]
    return [_with_rows(problem, corners, rows, small) for corners in profiles]


def _ways_to_share(problem: Problem, roles: Mapping[str, Role]) -> Iterator[Mapping[str, Role]]:
    """Where two sizes share a limit: half of it for each, and then all of it for either."""
    pair = sharing_a_limit(roles, problem.facts["max"].constraints)
    if not pair or not problem.request.sizes.keys().isdisjoint(pair):
        yield roles
        return
    yield {**roles, **{s: roles[s].up_to((roles[s].max + 1) // 2) for s in pair}}
    for short in pair:
        yield {**roles, short: roles[short].up_to(roles[short].min)}


def _points(problem: Problem, roles: Mapping[str, Role], samples: Samples) -> list[Sizes]:
    """The symbols' sizes in each sample that the graph and the user's own bounds take."""
    distinct = {
        tuple(
            (dim, size)
            for name, shape in problem.shapes.items()
            if name in sample and sample[name].ndim == len(shape)
            for dim, size in zip(shape, sample[name].shape, strict=True)
            if isinstance(dim, str) and (size or roles[dim].name != BATCH.name)
        )
        for sample in samples
    }
    given, constraints = problem.request.sizes, problem.facts["max"].constraints
    return [
        point
        for point in map(dict, sorted(distinct))
        if all(constraint.holds(point) for constraint in constraints)
        if all(
            given[s].get("min", 0) <= point[s] <= given[s].get("max", point[s])
            for s in point.keys() & given.keys()
            if roles[s].name != BATCH.name
        )
    ]


def _takes(profiles: Sequence[Corners], point: Sizes) -> bool:
    return any(
        all(corners["min"][s] <= size <= corners["max"][s] for s, size in point.items())
        for corners in profiles
    )


def _around(problem: Problem, roles: Mapping[str, Role], points: Sequence[Sizes]) -> Corners:
    """With the default range where that leaves room for the points, and otherwise just theirs."""
    wide, tight = dict(roles), dict(roles)
    for symbol, role in roles.items():
        if sizes := [point[symbol] for point in points if symbol in point]:
            role = role._replace(sampled=(min(sizes), max(sizes)))
            wide[symbol], tight[symbol] = role.up_to(max(role.max, *sizes)), role.up_to(max(sizes))
    corners = solve(problem, wide)
    return corners if all(_takes([corners], p) for p in points) else solve(problem, tight)


def _with_rows(problem: Problem, corners: Corners, rows: set[str], points: list[Sizes]) -> Corners:
    """Axis 0 need not be a batch that can be split, so it takes a sample's rows if that is free."""
    free = {s for s in rows if corners["min"][s] < corners["max"][s]}
    free -= {symbol for symbol, sizes in problem.request.sizes.items() if "max" in sizes}
    constraints = [*problem.facts["max"].constraints, *problem.in_subgraphs("max")]
    for point in points:
        largest = corners["max"] | {s: max(corners["max"][s], point.get(s, 0)) for s in free}
        if largest == corners["max"] or problem.too_large(largest):
            continue
        if all(constraint.holds(largest) for constraint in constraints):
            corners = {**corners, "max": largest}
    return corners
