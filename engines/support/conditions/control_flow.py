"""Conditions on If, Loop and Scan."""

from collections.abc import Iterator

import onnx_ir as ir

from engines.graph.topology import named_subgraphs, reads, subgraphs
from engines.operators.traits import op_of
from engines.rules import Expr, infer
from engines.support.shapes import SHAPE_OPERANDS
from engines.support.survey import TargetSite, values_read
from engines.text import format_shape, quote

_HALVES = ("FP16", "BF16")
_Shape = tuple[int | Expr | None, ...]


def unequal_branch_ranks(site: TargetSite) -> str | None:
    for first, second, text in _branch_shapes(site):
        if len(first) != len(second):
            return f"{text}, but {site.target} needs one rank."
    return None


def unequal_branches_beside_dynamic_axis(site: TargetSite) -> str | None:
    for first, second, text in _branch_shapes(site):
        if len(first) != len(second):
            continue
        axes = [
            tuple(map(site.survey.in_profile, pair)) for pair in zip(first, second, strict=True)
        ]
        shared = any(isinstance(one, Expr) and one == other for one, other in axes)
        if shared and any(None not in pair and pair[0] != pair[1] for pair in axes):
            return f"{text}, which {site.target} cannot build while they share a dynamic axis."
    return None


def branch_cannot_run(site: TargetSite) -> str | None:
    """The builder works out the shapes of both branches, unless the condition is stored."""
    condition, known, survey = site.input(0), site.constant(0), site.survey
    if condition is None or survey.stored(condition):
        return None
    taken = None if known is None else "then_branch" if known.any() else "else_branch"
    for name, branch in named_subgraphs(site.node).items():
        if name == taken:
            continue
        facts = infer(_on_its_own(branch, site))
        misfits = [f.node for f in facts.findings if f.code == "shape-conflict"]
        # Ranges are chosen to fit each branch that can be taken.
        for each in () if site.varies(0) else facts.constraints:
            misfits += [] if all(map(each.holds, survey.upper_ends)) else [each.node.name]
        if misfits:
            return (
                f"In its {name}, {quote(misfits[0])} does not fit its inputs, and {site.target} "
                f"builds a branch even if it is never taken."
            )
    return None


def _on_its_own(branch: ir.Graph, site: TargetSite) -> ir.Model:
    """A branch as a model, whose inputs are what it reads from outside."""
    graph, model = branch.clone(allow_outer_scope_values=True), site.survey.model
    stand_ins = {}
    for value in dict.fromkeys(reads(site.node)):
        fact = site.survey.facts[value]
        dims = [
            dim if dim is None or isinstance(dim, int) else str(dim) for dim in fact.shape or ()
        ]
        stand_in = stand_ins[value] = ir.val(value.name, fact.dtype)
        if fact.constant is None:
            stand_in.shape = None if fact.shape is None else ir.Shape(dims)
            graph.inputs.append(stand_in)
        else:
            stand_in.const_value = ir.tensor(fact.constant)
            graph.register_initializer(stand_in)
    for node in graph.all_nodes():
        for index, read in enumerate(node.inputs):
            if read in stand_ins:
                node.replace_input_with(index, stand_ins[read])
    graph.opset_imports.update(model.opset_imports)
    return ir.Model(graph, ir_version=model.ir_version)


def _branch_shapes(site: TargetSite) -> Iterator[tuple[_Shape, _Shape, str]]:
    """For each output of an If that is decided at run time: both shapes, and a clause on them."""
    branches = subgraphs(site.node)
    if len(branches) != 2 or not site.varies(0):
        return
    for pair in zip(site.node.outputs, *(branch.outputs for branch in branches), strict=False):
        first, second = map(site.survey.shape, pair[1:])
        if first is not None and second is not None:
            text = (
                f"{quote(pair[0].name)} is {format_shape(first)} in one branch and "
                f"{format_shape(second)} in the other"
            )
            yield first, second, text


def has_scan_outputs(site: TargetSite) -> bool:
    return len(site.node.outputs) > len(site.node.inputs[2:])


def scan_without_count(site: TargetSite) -> str | None:
    if site.input(0) is not None or not has_scan_outputs(site):
        return None
    return f"It has scan outputs but no trip count, so {site.target} cannot size them."


def scan_of_dynamic_length(site: TargetSite) -> str | None:
    if not site.varies(0) or not has_scan_outputs(site):
        return None
    return (
        f"The length of its scan outputs, {site.name(0)}, is known only at run time, but "
        f"{site.target} needs it when the engine is built."
    )


def reads_absent_condition(site: TargetSite) -> str | None:
    for body in subgraphs(site.node) if site.input(1) is None else ():
        if len(body.inputs) > 1 and body.inputs[1].uses():
            return (
                f"Its body reads the condition {quote(body.inputs[1].name)}, which {site.target} "
                f"defines only when the Loop is given a first condition."
            )
    return None


def growing_state(site: TargetSite) -> str | None:
    for body in subgraphs(site.node):
        states = zip(site.node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False)
        for first, state, following in states:
            before, after = site.survey.shape(first), site.survey.shape(following)
            producer = following.producer()
            appends = producer and op_of(producer) == "Concat" and state in producer.inputs
            static = all(isinstance(dim, int) for dim in (*(before or ()), *(after or ())))
            if appends or (before is not None and after is not None and static and before != after):
                return (
                    f"The shape of {quote(state.name)} changes from one iteration to the next, "
                    f"which {site.target} does not allow."
                )
    return None


def shape_follows_iteration(site: TargetSite) -> str | None:
    for body in subgraphs(site.node):
        counted = set(body.inputs[:1])
        for node in body.all_nodes():
            operands = SHAPE_OPERANDS.get(op_of(node), ())
            if any(value in counted for i, value in enumerate(node.inputs) if i in operands):
                return (
                    f"In its body, {node.op_type} {quote(node.name)} takes a size or a position "
                    f"from the iteration number, which {site.target} cannot schedule."
                )
            if not counted.isdisjoint(values_read(node)):
                counted.update(node.outputs)
    return None


def narrows_scanned_slice(site: TargetSite) -> str | None:
    for body in subgraphs(site.node):
        for value in body.inputs[-site.attribute("num_scan_inputs", 1) :]:
            for node in value.consumers() if site.survey.dtype(value) == "FP32" else ():
                if node.op_type == "Cast" and site.survey.dtype(node.outputs[0]) in _HALVES:
                    return (
                        f"In its body, Cast {quote(node.name)} narrows the slice "
                        f"{quote(value.name)}, which {site.target} fails to compile."
                    )
    return None
