"""Loads a model into the form that every later step relies on."""

import logging
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from engines.errors import EngineError
from engines.graph.names import name_nodes
from engines.graph.reading import read_proto
from engines.graph.sparse import densify
from engines.records.files import ModelFiles
from engines.records.report import Finding
from engines.text import quote

# It logs the faults that become findings here, with the model's names unescaped.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)

_CALLER = "tensorgate.caller"
_FIX = "Export the model again; if a tool has edited the file, look there first."


class MalformedGraph(EngineError):
    """The file is ONNX, but its nodes and tensors do not form a graph."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings[0].message)
        self.findings = findings


@dataclass(frozen=True)
class Intake:
    """A model whose nodes are sorted and uniquely named, with no local function or sparse tensor.

    Its default domain is spelled "". Inputs that have a default value are constants in it, as
    they are to TensorRT, and `defaults` lists them as the file declared them.
    """

    model: ir.Model
    defaults: list[ir.Value]


def load(files: ModelFiles) -> Intake:
    """Raises UnreadableModel or MalformedGraph."""
    return from_proto(read_proto(files))


def from_proto(proto: onnx.ModelProto) -> Intake:
    """Take in a model that is in memory. Any external data must have been checked already."""
    try:
        densify(proto)
        _undeclare_maps(proto.graph)
        model = ir.from_proto(proto)
        _use_default_domain(model)
        name_nodes(model.graph.all_nodes())
        if model.functions:
            _refuse_passed_graphs(model)
            _inline_functions(model)
        if findings := _loose_ends(model):
            raise MalformedGraph(findings)
        model.graph.sort()
    except (ValueError, TypeError, RuntimeError, ir.passes.InvariantError) as error:
        raise MalformedGraph([_malformed(_root_cause(error))]) from None
    defaults = _freeze_defaults(model)
    return Intake(model, defaults)


def _undeclare_maps(graph: onnx.GraphProto) -> None:
    """onnx-ir has no type for a map. One that ZipMap makes is later served as a tensor."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        if any(t.HasField("map_type") for t in (value.type, value.type.sequence_type.elem_type)):
            if value in graph.input:
                message = f"The input {quote(value.name)} is a map, which no request can carry."
                fix = "Export it without its DictVectorizer, and send the features as a tensor."
                finding = Finding(severity="error", code="map-input", message=message, fix=fix)
                raise MalformedGraph([finding])
            value.ClearField("type")


def _use_default_domain(model: ir.Model) -> None:
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if "ai.onnx" in imports:
            imports.setdefault("", imports.pop("ai.onnx"))
    if model.ir_version < 3:  # Files older than opset imports are all at opset 1.
        model.opset_imports.setdefault("", 1)


def _refuse_passed_graphs(model: ir.Model) -> None:
    """onnx-ir cannot inline them, and the limit on nodes does not count their copies."""
    functions = model.functions
    passed = [(f.name, a) for f in functions.values() for a in f.attributes.values()]
    bodies: list[ir.Graph | ir.Function] = [model.graph, *functions.values()]
    while bodies:
        for node in bodies.pop():
            if node.op_identifier() in functions:
                passed += [(node.op_type, attribute) for attribute in node.attributes.values()]
            bodies += [graph for a in node.attributes.values() for graph in _graphs_in(a)]
    for name, attribute in passed:
        if _graphs_in(attribute):
            message = (
                f"The function {quote(name)} takes a graph as its attribute "
                f"{quote(attribute.name)}, which cannot be inlined; export without functions."
            )
            raise MalformedGraph([_malformed(message)])


def _graphs_in(attribute: ir.Attr) -> list[ir.Graph]:
    values = attribute.value if attribute.type == ir.AttributeType.GRAPHS else [attribute.value]
    return [value for value in values or () if isinstance(value, ir.Graph)]


def _inline_functions(model: ir.Model) -> None:
    """Name each inlined node after the call that it came from, which is what users can find."""
    for node in model.graph.all_nodes():
        if node.op_identifier() in model.functions:
            node.metadata_props[_CALLER] = str(node.name)  # The pass copies it to the body.
    InlinePass()(model)
    model.functions.clear()
    for node in model.graph.all_nodes():
        if caller := node.metadata_props.pop(_CALLER, None):
            node.name = f"{caller}/{node.op_type}"
    name_nodes(model.graph.all_nodes())


def _loose_ends(model: ir.Model) -> list[Finding]:
    findings = []
    for node in model.graph.all_nodes():
        if node.domain not in model.opset_imports:
            message = (
                f"The model imports no opset for the domain {quote(node.domain or 'ai.onnx')}."
            )
            findings.append(_malformed(message, node))
        findings += [
            _malformed(f"It reads {quote(value.name)}, which nothing produces.", node)
            for value in node.inputs
            if value is not None and _is_undefined(value)
        ]
    for graph in model.graphs():
        findings += [
            _malformed(f"Nothing produces the output {quote(value.name)}.")
            for value in graph.outputs
            if _is_undefined(value)
        ]
    names = [value.name for value in model.graph.inputs]
    if len(set(names)) < len(names):
        findings.append(_malformed("Two of the graph's inputs have the same name."))
    if not model.graph.outputs:
        findings.append(_malformed("The graph has no outputs."))
    return findings


def _is_undefined(value: ir.Value) -> bool:
    return value.producer() is None and not value.is_graph_input() and not value.is_initializer()


def _freeze_defaults(model: ir.Model) -> list[ir.Value]:
    graph, defaults = model.graph, []
    for value in [value for value in graph.inputs if value.const_value is not None]:
        tensor = value.const_value
        assert tensor is not None
        # Before IR 4 every weight had to be listed as an input, which made it no less constant.
        if model.ir_version >= 4:
            defaults.append(
                ir.Value(name=value.name, type=value.type, shape=value.shape, const_value=tensor)
            )
        graph.inputs.remove(value)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    model.ir_version = max(model.ir_version, 4)
    return defaults


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"The graph is malformed: {str(error).split('. ')[0].rstrip('.')}."


def _malformed(message: str, node: ir.Node | None = None) -> Finding:
    return Finding(
        severity="error",
        code="malformed-graph",
        node=node.name if node else None,
        op=node.op_type if node else None,
        message=message,
        fix=_FIX,
    )
