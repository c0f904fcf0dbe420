"""Holds in INT32 the UINT8 tensors that pass between nodes, with the same values."""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.operators.traits import CASTS, COMPARISONS, MEASURES, MOVES, op_of, ops
from engines.rules import Facts

_UINT8, _WIDE, _FLOAT = ir.DataType.UINT8, ir.DataType.INT32, ir.DataType.FLOAT
_OVERFLOWING = {"Add", "Sub", "Mul"}
# ONNX or TensorRT has these for no wider integer. They only pick elements, so FP32 is exact.
_IN_FLOAT = {"ArgMax", "ArgMin", "MaxPool", "Resize"}
_EXACT = (
    (MOVES - {"CenterCropPad", "Compress"})  # TensorRT has these two in no type.
    | COMPARISONS
    | MEASURES
    | ops("Abs Clip Div Max Min Mod ReduceMax ReduceMin ScatterElements ScatterND Sign TopK")
)


def uint8_region(node: ir.Node, facts: Facts) -> list[ir.Node]:
    """The nodes that UINT8 tensors join to this one. Empty unless all of them can be widened."""
    region, seen = [node], {node}
    for member in region:
        values = _bytes(member, facts)
        if not values or not _can_widen(member):
            return []
        for value in values:
            joined = [value.producer(), *value.consumers()]
            if joined[0] is None:  # An input or a weight stays as it is for its other readers.
                joined = [n for n in value.consumers() if _can_widen(n) and op_of(n) not in CASTS]
            for other in joined:
                if other is not None and other not in seen:
                    region.append(other)
                    seen.add(other)
    return region


def widen(model: ir.Model, nodes: set[ir.Node], facts: Facts, names: Names) -> None:
    """Rewrite these nodes, which are whole regions. The graph's inputs and outputs stay UINT8."""
    narrow = {value for node in nodes for value in _bytes(node, facts)}
    widener = _Widener(narrow, facts, names)
    for node in [node for node in model.graph.all_nodes() if node in nodes]:
        if node.op_type != "Constant":
            widener.rewrite(node)
    prune(narrow)


def _bytes(node: ir.Node, facts: Facts) -> list[ir.Value]:
    return [v for v in (*node.inputs, *node.outputs) if v is not None and facts[v].dtype == _UINT8]


def _can_widen(node: ir.Node) -> bool:
    picks = node.attributes.get_string("mode", "nearest") == "nearest" or node.op_type != "Resize"
    overwrites = node.attributes.get_string("reduction", "none") == "none"
    known = op_of(node) in _OVERFLOWING | _IN_FLOAT | _EXACT | CASTS | {"Constant"}
    return not node.domain and known and picks and overwrites


class _Widener:
    def __init__(self, narrow: set[ir.Value], facts: Facts, names: Names) -> None:
        self._narrow, self._facts, self._names = narrow, facts, names
        self._wide: dict[ir.Value, ir.Value] = {}

    def rewrite(self, node: ir.Node) -> None:
        before, after = Patch(node, self._names), Patch(node, self._names, after=True)
        if op_of(node) in CASTS:
            self._rewrite_cast(node, before)
        else:
            for index, value in enumerate(node.inputs):
                if value is not None and value in self._narrow:
                    wide = self._widened(value, before)
                    in_float = op_of(node) in _IN_FLOAT
                    node.replace_input_with(index, before.cast(wide, _FLOAT) if in_float else wide)
        for value in node.outputs:
            if value in self._narrow:
                self._finish(node, value, after)

    def _rewrite_cast(self, node: ir.Node, patch: Patch) -> None:
        source, result = node.inputs[0], node.outputs[0]
        assert source is not None
        to = _WIDE if result in self._narrow else self._facts[result].dtype
        if source in self._narrow:
            source = self._widened(source, patch)
            if to == ir.DataType.INT8:
                half = patch.constant(np.array(128, np.int32))
                source = patch.add("Sub", _wrap(patch.add("Add", source, half), patch), half)
        elif result in self._narrow:
            source = self._as_byte(source, patch)
        patch.become("Cast", source, to=int(to or 0))

    def _as_byte(self, value: ir.Value, patch: Patch) -> ir.Value:
        """Drop the fraction and the high bits, as a cast to UINT8 does."""
        dtype = self._facts[value].dtype
        if dtype == ir.DataType.BOOL:
            return value
        if dtype == ir.DataType.INT64:  # Narrowing it first might saturate.
            return _wrap(value, patch, np.int64)
        return _wrap(value if dtype == _WIDE else patch.cast(value, _WIDE), patch)

    def _finish(self, node: ir.Node, value: ir.Value, patch: Patch) -> None:
        value.type, wide = None, value
        if op_of(node) in _OVERFLOWING:
            wide = _wrap(value, patch)
        elif op_of(node) in _IN_FLOAT:
            wide = patch.cast(value, _WIDE)
        self._wide[value] = wide
        if value.is_graph_output():
            patch.hand_over(value, output := patch.cast(wide, _UINT8), readers=False)
            output.dtype = _UINT8

    def _widened(self, value: ir.Value, patch: Patch) -> ir.Value:
        if value in self._wide:
            return self._wide[value]
        if (stored := ir.convenience.get_const_tensor(value)) is None:
            return patch.cast(value, _WIDE)
        return patch.derived(stored, _WIDE, stored.shape.numpy())


def _wrap(value: ir.Value, patch: Patch, dtype: type[np.integer] = np.int32) -> ir.Value:
    return patch.add("Mod", value, patch.constant(np.array(256, dtype)))
