"""Which nodes the CUDA provider takes, and how to make it take more.

It leaves the others to the CPU without a word, with a copy in each direction.
"""

import onnx
import onnx_ir as ir

from engines.backends.cuda.guards import guard
from engines.backends.cuda.registry import registered
from engines.graph.editing import is_function, origin, schema_of
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.repairs.fp64 import spell_out_fp64
from engines.rewrites.repairs.functions import expand, has_body
from engines.rewrites.repairs.kernels import bindings, cast_around, cast_around_missing_kernels
from engines.rewrites.repairs.onnxruntime import make_readable
from engines.rewrites.repairs.opsets import LOWEST_OPSET, lower_opset
from engines.rules import Facts, infer
from engines.support import kernels as cpu
from engines.support.kernels import Binding, Kernel

Adapted = tuple[ir.Model, list[Rewrite]]
_DEEPEST_NESTING = 4
# The only activations that cuDNN has for each, in one direction.
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


def without_kernel(model: ir.Model, facts: Facts) -> set[ir.Node]:
    """The nodes, those of subgraphs too, that the provider cannot run.

    It also chooses the CPU for arithmetic on shapes, which costs nothing and is not counted.
    """
    opset = model.opset_imports.get("", 1)
    return {node for node in model.graph.all_nodes() if not _is_taken(node, opset, facts)}


def adapt(model: ir.Model) -> Adapted:
    """Return an adapted copy, or the model itself where it needs nothing. No weight is read."""
    adapted = model.clone()
    rewrites = make_readable(adapted)
    attempts = [_fit(adapted, older) for older in (None, *_opsets_with_more_kernels(adapted))]
    adapted, fitted = min(attempts, key=_shortfall) if len(attempts) > 1 else attempts[0]
    adapted, guards = guard(adapted if rewrites or fitted else model)
    return adapted, rewrites + fitted + guards


def _opsets_with_more_kernels(model: ir.Model) -> list[int]:
    """The opset before each version of an operator that the provider has not caught up with."""
    opset = model.opset_imports.get("", 1)
    skipped = {
        schema.since_version
        for node in model.graph.all_nodes()
        if (schema := schema_of(node, opset))
        and registered("", node.op_type)
        and not _kernels_for(schema)
    }
    return sorted((version - 1 for version in skipped if version > LOWEST_OPSET), reverse=True)


def _fit(model: ir.Model, older: int | None) -> Adapted:
    model = model.clone()
    rewrites = lower_opset(model, older) if older else []
    rewrites += _expand_functions(model)
    rewrites += _cast_around_missing_kernels(model)
    return model, rewrites


def _shortfall(attempt: Adapted) -> tuple[int, int]:
    """How many nodes run nowhere, as when an older opset lacks a type, and how many on the CPU."""
    model, facts = attempt[0], infer(attempt[0])
    left = without_kernel(model, facts)
    uses = [(schema, binding) for node, schema, binding in bindings(model, facts) if node in left]
    return sum(not cpu.runs(*use) for use in uses), len(left)


def _expand_functions(model: ir.Model) -> list[Rewrite]:
    """Left alone, ONNX Runtime takes a CPU's kernel, or a body whose indices have no guard."""
    opset, rewrites = model.opset_imports.get("", 1), []
    for _ in range(_DEEPEST_NESTING):
        nodes = [
            node
            for node in model.graph.all_nodes()
            if has_body(node, opset) and not registered("", node.op_type)
            if node.op_type != "CastLike"  # Its body is a Cast, and exporters write many.
        ]
        if not nodes:
            break
        facts, names = infer(model), Names.of(model)
        for node in nodes:
            if expand(node, facts, opset, names):
                message = f"The CUDA provider has no {node.op_type}, so its function body is used."
                rewrites.append(
                    Rewrite(code="expanded-function", node=origin(node), message=message)
                )
    return rewrites


def _cast_around_missing_kernels(model: ir.Model) -> list[Rewrite]:
    facts, names, rewrites, left = infer(model), Names.of(model), [], set()
    for node, schema, binding in bindings(model, facts):
        declined = _is_declined(node)
        if not declined and _has_kernel(schema, binding):
            continue
        wider = None if declined else cpu.widened(schema, binding, _has_kernel)
        # A slow FP64 on the CPU is better than a wrong one on the GPU.
        if wider and all(binding[key] != ir.DataType.DOUBLE for key in wider):
            message = f"The CUDA provider has {cast_around(node, schema, binding, wider, names)}."
            rewrites.append(Rewrite(code="cast-for-cuda", node=origin(node), message=message))
        else:
            left.add(node)
    if left:
        rewrites += spell_out_fp64(model, infer(model) if rewrites else facts, left)
        rewrites += cast_around_missing_kernels(model, infer(model) if rewrites else facts, left)
    return rewrites


def _is_taken(node: ir.Node, opset: int, facts: Facts) -> bool:
    schema = schema_of(node, opset)
    if schema is None:
        types = {facts[value].dtype for value in (*node.inputs, *node.outputs)}
        return bool(registered(node.domain, node.op_type)) and ir.DataType.STRING not in types
    if node.op_type == "Constant":  # It becomes a weight.
        return True
    if not _is_declined(node) and _has_kernel(schema, cpu.binding_of(node, schema, facts)):
        return True
    # What no provider has a kernel for gives way to its function body.
    return is_function(schema) and not cpu.registered("", node.op_type)


def _kernels_for(schema: onnx.defs.OpSchema) -> list[Kernel]:
    return [k for k in registered(schema.domain, schema.name) if k.serves(schema.since_version)]


def _has_kernel(schema: onnx.defs.OpSchema, binding: Binding) -> bool:
    return cpu.any_takes(_kernels_for(schema), schema, binding)


def _is_declined(node: ir.Node) -> bool:
    """Whether the provider turns down these attributes, though it has the kernel."""
    attributes = node.attributes
    if usual := _ACTIVATIONS.get(node.op_type):
        chosen = [name.lower() for name in attributes.get_strings("activations", ())]
        return (
            bool(attributes.keys() & {"activation_alpha", "activation_beta", "clip"})
            or chosen != (usual * 2)[: len(chosen)]
            or attributes.get_int("input_forget", 0) != 0
            or (node.op_type == "GRU" and attributes.get_int("linear_before_reset", 0) != 1)
            or any(node.inputs[7:])  # Peepholes.
        )
    if node.op_type == "ConvTranspose":
        pads = list(attributes.get_ints("pads", ()))
        uneven = pads[: len(pads) // 2] != pads[len(pads) // 2 :]
        return uneven or attributes.get_string("auto_pad", "").startswith("SAME")
    if node.op_type == "BatchNormalization":  # It takes the node, and then fails to load.
        return attributes.get_int("training_mode", 0) != 0
    if node.op_type in ("ArgMax", "ArgMin"):
        return attributes.get_int("select_last_index", 0) != 0
    return node.op_type == "Cast" and attributes.get_int("to") == ir.DataType.STRING
