"""From the options and the graph to the profiles."""

from dataclasses import dataclass

import onnx_ir as ir

from engines.profiles.covering import Samples, cover
from engines.profiles.defaults import BATCH, Role, Shapes, guess_roles
from engines.profiles.findings import branch_misfits, defaults_taken, misfits, missing_values
from engines.profiles.limits import with_limits
from engines.profiles.requests import CORNERS, Asked, Demand, asked_ranges, read_request
from engines.profiles.solving import Corners, Problem
from engines.records.options import Options
from engines.records.report import Finding, InputRange, Profile
from engines.records.targets import Target
from engines.rules import Facts, infer


@dataclass(frozen=True)
class Ranges:
    """Each profile has every input of known rank. `given` has the axes that the user bounded."""

    profiles: list[Profile]
    given: dict[str, list[int]]
    findings: list[Finding]


def choose_ranges(
    model: ir.Model, facts: Facts, options: Options, target: Target, samples: Samples = ()
) -> Ranges:
    """Raises BadOptions where an option names what the model lacks, or contradicts another."""
    asked = asked_ranges(options, model)
    model, facts = _with_asked_ranks(model, facts, asked)
    shapes = {
        value.name or "": tuple(dim if isinstance(dim, int) else str(dim) for dim in shape)
        for value in model.graph.inputs
        if (shape := facts[value].shape) is not None
    }
    roles = guess_roles(model, facts, shapes)
    requests = [read_request(profile, options, model, facts, shapes) for profile in asked]
    for_dla = options.placement != "gpu" and target.has_dla

    solved: list[tuple[Problem, Corners]] = []
    for request in requests:
        problem = Problem.of(model, facts, shapes, request)
        constraints = [*problem.facts["max"].constraints, *problem.in_subgraphs("max")]
        own = with_limits(roles, model, facts, constraints)
        found = cover(problem, _one_row(own, request) if for_dla else own, samples)
        # A user who lists the profiles gets no others.
        solved += [(problem, corners) for corners in found[: 1 if options.profiles else None]]

    findings: list[Finding] = []
    for index, (problem, corners) in enumerate(solved):
        label = f"profile {index}" if len(solved) > 1 else "the profile"
        if target.is_tensorrt or problem.request.sizes or problem.request.values:
            findings += misfits(problem, corners, facts, label)
        if target.is_tensorrt:
            findings += branch_misfits(problem, corners, label)
            findings += missing_values(problem, facts, label)
            findings += defaults_taken(problem, corners, facts, label)
    profiles = [_profile(problem, corners) for problem, corners in solved]
    return Ranges(profiles, _given_axes(shapes, requests), findings)


def _with_asked_ranks(model: ir.Model, facts: Facts, asked: list[Asked]) -> tuple[ir.Model, Facts]:
    """Where the file gives an input no shape at all, the options say what its rank is."""
    shapeless = {value.name or "" for value in model.graph.inputs if facts[value].shape is None}
    ranks = {
        name: len(sizes)
        for profile in asked
        for name in shapeless & profile.keys()
        for corner in CORNERS
        if (sizes := getattr(profile[name], corner)) is not None
    }
    if not ranks:
        return model, facts
    model = model.clone()
    for value in model.graph.inputs:
        if value.name in ranks:
            value.shape = ir.Shape([None] * ranks[value.name])
    return model, infer(model)


def _one_row(roles: dict[str, Role], request: Demand) -> dict[str, Role]:
    """The DLA takes only static shapes. Where only the batch is in the way, it defaults to 1."""

    def is_static(symbol: str) -> bool:
        sizes = request.sizes.get(symbol, {})
        return "min" in sizes and sizes["min"] == sizes.get("max")

    dynamic = [symbol for symbol in roles if not is_static(symbol)]
    if any(roles[name].name != BATCH.name or request.bounds(name) for name in dynamic):
        return roles
    usual = {symbol: request.sizes.get(symbol, {}).get("opt", 1) for symbol in dynamic}
    return roles | {symbol: Role(BATCH.name, size, size, size) for symbol, size in usual.items()}


def _profile(problem: Problem, corners: Corners) -> Profile:
    return {
        name: InputRange(
            min=problem.sized(name, corners["min"]),
            opt=problem.sized(name, corners["opt"]),
            max=problem.sized(name, corners["max"]),
            values=problem.request.values.get(name),
        )
        for name in problem.shapes
    }


def _given_axes(shapes: Shapes, requests: list[Demand]) -> dict[str, list[int]]:
    """An axis that some profile leaves to the defaults has no bound of the user's."""
    symbols = {dim for shape in shapes.values() for dim in shape if isinstance(dim, str)}
    bounded = {symbol for symbol in symbols if all(each.bounds(symbol) for each in requests)}
    given = {
        name: [axis for axis, dim in enumerate(shape) if dim in bounded]
        for name, shape in shapes.items()
    }
    return {name: axes for name, axes in given.items() if axes}
