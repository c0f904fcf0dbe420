"""Serves ZipMap's maps from classes to probabilities as the tensor that they are made from."""

import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import name_of
from engines.operators.traits import op_of
from engines.records.report import Rewrite
from engines.text import quote_all


def zip_maps(model: ir.Model) -> list[ir.Node]:
    """Those whose maps only leave the graph."""
    nodes = (node for node in model.graph if op_of(node) == "ai.onnx.ml.ZipMap")
    return [node for node in nodes if len(node.inputs) == len(node.outputs) == 1 and _copies(node)]


def unzip(model: ir.Model) -> tuple[dict[str, list[str]], list[Rewrite]]:
    """Change the model in place, and return the label of each column of each such output."""
    labels: dict[str, list[str]] = {}
    rewrites, names = [], Names.of(model)
    for node in zip_maps(model):
        given, copies = node.attributes, _copies(node)
        classes = given.get_strings("classlabels_strings") or given.get_ints(
            "classlabels_int64s", ()
        )
        outputs = [name_of(value) for value in copies if value.is_graph_output()]
        labels |= {name: list(map(str, classes)) for name in outputs}
        for value in copies:
            value.type, value.shape = ir.TensorType(ir.DataType.FLOAT), None
        Patch(node, names).become("Identity", node.inputs[0])
        node.domain = ""
        model.opset_imports.setdefault("", 17)
        message = (
            f"{quote_all(outputs)} is a tensor with a column for each class, in place of maps."
        )
        rewrites.append(Rewrite(code="unzipped-map", node=node.name, message=message))
    return labels, rewrites


def _copies(node: ir.Node) -> list[ir.Value]:
    """The result and its copies, or nothing if another operator than Identity reads one."""
    values = list(node.outputs)
    for value in values:
        if any(op_of(reader) != "Identity" for reader in value.consumers()):
            return []
        values += [copy for reader in value.consumers() for copy in reader.outputs]
    return values
