"""For an operator with no rule, asks ONNX's own inference function."""

from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from engines.operators.traits import ML
from engines.rules.dims import Expr
from engines.rules.proxies import Proxy
from engines.rules.schemas import Schema
from engines.rules.solver import Solver

_GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def ask_onnx(
    s: Solver, schema: Schema, inputs: Sequence[Proxy | None], outputs: Sequence[Proxy]
) -> None:
    if any(attribute.type in _GRAPHS for attribute in s.node.attributes.values()):
        return
    given = [proxy for proxy in inputs if proxy is not None]
    # Classical models hand their batch size on. In a sequence, a name would outlive this node.
    dims = [dim for x in given if s.node.domain == ML for dim in x.fact().shape or ()]
    named = {str(dim): dim for dim in dims if isinstance(dim, Expr)}
    types = {proxy.name or "": _type_of(proxy, named) for proxy in given}
    # Some inference functions read an input's type without checking that it has one.
    if not all(proto.WhichOneof("value") for proto in types.values()):
        return
    try:
        node = ir.serde.serialize_node(s.node)
        inferred = onnx.shape_inference.infer_node_outputs(schema.original, node, types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return
    for out in outputs:
        if out.name in inferred:
            _adopt(s, out, inferred[out.name], named)


def _type_of(proxy: Proxy, named: Mapping[str, Expr]) -> onnx.TypeProto:
    if proxy.container is not None:
        return proxy.container
    fact = proxy.fact()
    if fact.dtype is None:
        return onnx.TypeProto()
    names: dict[object, str] = {dim: name for name, dim in named.items()}
    sizes = [dim if isinstance(dim, int) else names.get(dim) for dim in fact.shape or ()]
    return onnx.helper.make_tensor_type_proto(fact.dtype, None if fact.shape is None else sizes)


def _adopt(s: Solver, out: Proxy, proto: onnx.TypeProto, named: Mapping[str, Expr]) -> None:
    if not proto.HasField("tensor_type"):
        out.container = proto if proto.WhichOneof("value") else None
        return
    tensor = proto.tensor_type
    if tensor.elem_type:
        s.equals(out.dtype, ir.DataType(tensor.elem_type))
    if tensor.HasField("shape"):
        dims = tensor.shape.dim
        sizes = [d.dim_value if d.HasField("dim_value") else named.get(d.dim_param) for d in dims]
        s.equals(out.shape, sizes)
