"""Judges datatypes. A type that the target refuses is reported where it enters the graph."""

from collections.abc import Iterator

import onnx_ir as ir

from engines.operators.traits import RANDOM, op_of
from engines.records.report import Finding, Severity
from engines.rules.findings import finding
from engines.support.limits import either
from engines.support.survey import ParserSurvey, reads_values
from engines.support.tables.table import ORDINARY, QUANTIZED, Table
from engines.text import quote

_OUTPUT = -1
# Where the type that a table speaks of is found, for operators whose first input does not have it.
_TYPED_BY = {
    "Where": (1,),
    "OneHot": (2,),
    "Cast": (0, _OUTPUT),
    "CastLike": (0, _OUTPUT),
    "EyeLike": (0, _OUTPUT),
    "If": (_OUTPUT,),
    "Loop": (_OUTPUT,),
    **dict.fromkeys(
        ("Constant", "ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow"), (_OUTPUT,)
    ),
    **dict.fromkeys(RANDOM - {"Bernoulli", "Multinomial"}, (_OUTPUT,)),
}
# The nodes that may read a constant of a quantized type, and at which inputs.
_READ_QUANTIZED = {"DequantizeLinear": (0, 2), "QuantizeLinear": (2,), "Clip": (1, 2)}
_DEQUANTIZED = ("DequantizeLinear", 0)
_NEAREST = {
    "INT2": "INT32",
    "UINT2": "INT32",
    "UINT4": "INT32",
    "INT4": "INT32",
    "INT8": "INT32",
    "UINT8": "INT32",
    "INT16": "INT32",
    "UINT16": "INT32",
    "BOOL": "INT32",
    "UINT32": "INT64",
    "UINT64": "INT64",
    "INT32": "INT64",
}


class DtypeJudge:
    def __init__(self, survey: ParserSurvey, table: Table, target: str) -> None:
        self._survey, self._table, self._target = survey, table, target
        # Tensors whose type is reported already, so that the nodes after them are not blamed too.
        self._settled: set[ir.Value] = set()
        self._warned_of_doubles = False

    def sources(self) -> Iterator[Finding]:
        """Inputs and weights, each on the first node that reads it."""
        model = self._survey.model
        graphs = dict.fromkeys([model.graph, *(node.graph for node in self._survey.nodes)])
        weights = [value for graph in graphs if graph for value in graph.initializers.values()]
        for value in (*model.graph.inputs, *weights):
            reader = next(iter(value.consumers()), None)
            if isinstance(value.type, ir.SequenceType | ir.OptionalType):
                self._settled.add(value)
                kind = "a sequence" if isinstance(value.type, ir.SequenceType) else "optional"
                message = f"{quote(value.name)} is {kind}, but {self._target} has only tensors."
                yield _refusal(reader, message, "Export the model with plain tensors as inputs.")
            elif value.is_initializer() and self._is_empty_bytes(value):
                self._settled.add(value)
                message = f"{quote(value.name)} is an empty UINT8 constant, which fails the parser."
                yield _refusal(reader, message, "Store it as INT32, and cast it.")
            else:
                yield from self._storage(value, reader)
        for value in model.graph.outputs:
            if value.is_initializer() and self._survey.dtype(value) in QUANTIZED:
                yield self._quantized_constant(value, None)

    def settle(self, node: ir.Node) -> None:
        """Let the outputs of a node that has its finding pass without another."""
        self._settled.update(v for v in node.outputs if self._survey.dtype(v) not in ORDINARY)

    def judge(self, node: ir.Node) -> Iterator[Finding]:
        inherited = {self._survey.dtype(value) for value in node.inputs if value in self._settled}
        self._settled.update(v for v in node.outputs if self._survey.dtype(v) in inherited)
        if self._feeds_dequantizer(node):
            self.settle(node)
            return
        findings = list(self._operands(node)) or list(self._constants(node))
        if any(found.severity == "error" for found in findings):
            self.settle(node)
        yield from findings
        for value in node.outputs:
            if value.name and value not in self._settled:
                yield from self._storage(value, node)
                yield from self._inner_bytes(value, node)

    def _is_empty_bytes(self, value: ir.Value) -> bool:
        return self._survey.dtype(value) == "UINT8" and 0 in (self._survey.shape(value) or ())

    def _feeds_dequantizer(self, node: ir.Node) -> bool:
        """UINT8 on its way to DequantizeLinear is reported there, as a matter of quantization."""
        return node.op_type != "QuantizeLinear" and any(
            self._survey.dtype(value) == "UINT8" and (use.node.op_type, use.idx) == _DEQUANTIZED
            for value in node.outputs
            for use in value.uses()
        )

    def _operands(self, node: ir.Node) -> Iterator[Finding]:
        operator = self._table.operators[op_of(node)]
        for index in _TYPED_BY.get(op_of(node), (0,)):
            value = next(iter(node.outputs if index == _OUTPUT else node.inputs[index:]), None)
            given = self._survey.dtype(value)
            dtype = "FP32" if given == "FP64" else given
            if value is None or value in self._settled or dtype not in self._table.dtypes:
                continue
            if node.op_type == "DequantizeLinear" and dtype in ("UINT8", "INT32"):
                continue  # A matter of how the model was quantized, which has its own finding.
            start = f"{quote(value.name)} is {given}"
            fix = _cast_around(dtype, operator.dtypes)
            if doubt := operator.doubts.get(dtype):
                yield _refusal(node, f"{start}. {doubt}", f"If the build fails: {fix}", "warning")
            elif dtype not in operator.dtypes:
                takes = f"{self._target} takes only {either(operator.dtypes)} here"
                yield _refusal(node, f"{start}, but {takes}.", fix)
                return

    def _constants(self, node: ir.Node) -> Iterator[Finding]:
        for index, value in enumerate(node.inputs):
            if (
                value is not None
                and value not in self._settled
                and self._survey.dtype(value) in QUANTIZED
                and index not in _READ_QUANTIZED.get(node.op_type, ())
                and node.op_type != "Identity"
                and reads_values(node, index)
                and self._survey.stored(value, ("Identity",))
                and node in self._survey.live
            ):
                yield self._quantized_constant(value, node)
                return

    def _quantized_constant(self, value: ir.Value, node: ir.Node | None) -> Finding:
        dtype = self._survey.dtype(value)
        return _refusal(
            node,
            f"{quote(value.name)} is a constant of type {dtype}, which {self._target} takes for "
            f"quantized weights and lets only DequantizeLinear read.",
            "Store it as INT32 or FP32, or dequantize it before this node.",
        )

    def _storage(self, value: ir.Value, node: ir.Node | None) -> Iterator[Finding]:
        dtype = self._survey.dtype(value)
        if dtype == "FP64":
            if not self._warned_of_doubles:
                self._warned_of_doubles = True
                message = f"{quote(value.name)} is FP64; {self._target} runs all FP64 as FP32."
                fix = "Export the model in FP32, if that is precise enough for it."
                yield finding("warning", "fp64-as-fp32", node, message, fix)
        elif dtype is not None and dtype not in self._table.dtypes:
            self._settled.add(value)
            fix = f"Export the model with {_NEAREST.get(dtype, 'FP32')} in its place."
            if dtype == "BYTES":
                fix = "Turn text into numbers before the model."
            message = f"{quote(value.name)} is {dtype}, a type that {self._target} does not have."
            yield _refusal(node, message, fix)

    def _inner_bytes(self, value: ir.Value, node: ir.Node) -> Iterator[Finding]:
        if self._survey.dtype(value) != "UINT8" or node.op_type == "Constant":
            return
        if node.op_type == "QuantizeLinear":
            self._settled.add(value)  # The parser takes INT8 instead, which has its own warning.
        elif value not in self._survey.model.graph.outputs:
            self._settled.add(value)
            yield _refusal(
                node,
                f"{quote(value.name)} is UINT8 between two nodes, but {self._target} takes UINT8 "
                f"only for the model's inputs and outputs.",
                "Use INT32 between the nodes, and cast from or to UINT8 at the model's edges.",
            )


def _cast_around(dtype: str, taken: tuple[str, ...]) -> str:
    wider = _NEAREST.get(dtype)
    choice = wider if wider in taken else taken[0]
    if dtype in QUANTIZED - {"INT8"}:
        return f"Make {dtype} with QuantizeLinear, and read it with DequantizeLinear."
    return f"Cast to {choice} before this node, and back after it."


def _refusal(node: ir.Node | None, message: str, fix: str, severity: Severity = "error") -> Finding:
    return finding(severity, "unsupported-dtype", node, message, fix)
