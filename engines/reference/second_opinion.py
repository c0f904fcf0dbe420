"""Asks ONNX Runtime about single nodes, since `onnx.reference` has faults of its own."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import helper

from engines.datatypes import Array
from engines.errors import EngineError
from engines.graph import saving
from engines.graph.editing import schema_of
from engines.graph.topology import MEASURES, name_of, subgraphs
from engines.reference.comparison import compare
from engines.reference.kernels.borrowed import standalone
from engines.reference.kernels.unary import UNARY
from engines.reference.tolerances import default_tolerances
from engines.support.kernels import OLDEST_OPSET

# Too plain to get wrong. A backend that differs at one of these is at fault, whichever it is.
_TRUSTED = UNARY | MEASURES | {
    "Add", "Concat", "Constant", "Conv", "Div", "Flatten", "Gather", "Gelu", "Gemm", "MatMul",
    "Mul", "Relu", "Reshape", "Softmax", "Sub", "Transpose", "Where",
}  # fmt: skip


class SecondOpinion:
    """An observer that goes on with ONNX Runtime's result where that differs from the reference's.

    `disputed` then holds those nodes.
    """

    def __init__(self, model: ir.Model) -> None:
        self._opsets = model.opset_imports
        self._agreed: set[ir.Node] = set()
        self.disputed: list[ir.Node] = []

    def __call__(
        self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any] | None:
        if node.op_type in _TRUSTED or node in self._agreed or subgraphs(node):
            return None
        theirs = self._ask(node, inputs)
        tolerances = default_tolerances("FP32")
        pairs = list(zip(results, theirs or (), strict=False))
        alike = all(isinstance(ours, np.ndarray) and ours.dtype == x.dtype for ours, x in pairs)
        if not theirs or not alike or not any(compare(*p, tolerances).problem for p in pairs):
            # Once is enough: a loop would ask on every trip.
            self._agreed.add(node)
            return None
        if node not in self.disputed:
            self.disputed.append(node)
        return theirs

    def _ask(self, node: ir.Node, inputs: Sequence[Any]) -> Sequence[Array] | None:
        proto = standalone(node)
        feed = {name: array for name, array in zip(proto.input, inputs, strict=True) if name}
        if not all(isinstance(array, np.ndarray) for array in feed.values()):
            return None
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
        opset = helper.make_opsetid(node.domain, self._oldest_equal_opset(node))
        graph = helper.make_graph([proto], "node", ports, outputs)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=10)
        results = run_on_onnxruntime(ir.from_proto(model), feed)
        return results if results and all(isinstance(x, np.ndarray) for x in results) else None

    def _oldest_equal_opset(self, node: ir.Node) -> int:
        version = self._opsets.get(node.domain, 1)
        schema = schema_of(node, version)
        return max(schema.since_version, min(version, OLDEST_OPSET)) if schema else version


def run_on_onnxruntime(model: ir.Model, inputs: Mapping[str, Array]) -> Sequence[Array] | None:
    """Every output, or None if ONNX Runtime refuses the model or the inputs."""
    from engines.backends.onnxruntime.engine import OnnxRuntimeEngine

    with tempfile.TemporaryDirectory() as folder:
        try:
            engine = OnnxRuntimeEngine(saving.save(model, Path(folder)))
            return engine.run(inputs, [name_of(value) for value in model.graph.outputs])
        except EngineError:
            return None
