"""From the options and the graph to the profiles."""

from dataclasses import dataclass

import onnx_ir as ir

from engines.profiles.covering import Samples, cover
from engines.profiles.defaults import BATCH, Role, Shapes, guess_roles
from engines.profiles.findings import branch_misfits, defaults_taken, misfits, missing_values
from engines.profiles.limits import with_limits
from engines.profiles.requests import CORNERS, Demand, asked_ranges, read_request
from engines.profiles.solving import Corners, Problem
from engines.records.options import OPEN, Options, RequestedRange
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
    if options.has_ranges and any(facts[value].shape is None for value in _shapeless(model)):
        declare_ranks(model := model.clone(), options)
        facts = infer(model)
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


def declare_ranks(model: ir.Model, options: Options) -> None:
    """Where the file gives an input no shape at all, the ranges say what its rank is.

    The builder needs that in the graph itself. Raises BadOptions for an unknown input.
    """
    if not options.has_ranges or not (shapeless := _shapeless(model)):
        return
    asked = asked_ranges(options, model)
    for value in shapeless:
        ranges = [profile.get(value.name or "", RequestedRange()) for profile in asked]
        given = [
            sizes for each in ranges for c in CORNERS if (sizes := getattr(each, c)) is not None
        ]
        if given:
            ends = [end for each in ranges for end in (each.min, each.max)]
            value.shape = ir.Shape([_only_size(ends, axis) for axis in range(len(given[0]))])
    if shapeless := _shapeless(model):  # Ranges for their symbols may rest on an inferred rank.
        facts = infer(model)
        for value in shapeless:
            if (shape := facts[value].shape) is not None:
                value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in shape])


def _shapeless(model: ir.Model) -> list[ir.Value]:
    return [v for v in model.graph.inputs if v.shape is None and isinstance(v.type, ir.TensorType)]


def _only_size(shapes: list[list[int] | None], axis: int) -> int | None:
    sizes = {shape[axis] if shape and axis < len(shape) else OPEN for shape in shapes}
    return sizes.pop() if len(sizes) == 1 and OPEN not in sizes else None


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
