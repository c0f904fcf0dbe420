"""ONNX's node tests, with one axis at a time made the batch and moved to the front."""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from engines.graph import intake
from engines.rules import infer, symbols_of

_NEWEST_IR = 10  # That every ONNX Runtime in use can load.


def try_node_test(test, tally):
    arrays = test.inputs
    if not arrays or not all(isinstance(x, np.ndarray | np.generic) for x in arrays):
        return
    if not all(port.type.HasField("tensor_type") for port in test.model().graph.output):
        return
    choose, seen = random.Random(test.name), []
    for lead, array in enumerate(arrays[:3]):
        for axis, size in enumerate(array.shape):
            fitting = {i: _axes_of_size(x, size) for i, x in enumerate(arrays) if size in x.shape}
            alike = {i: axis if axis in axes else axes[0] for i, axes in fitting.items()}
            some = {i: choose.choice(axes) for i, axes in fitting.items() if choose.random() < 0.6}
            for axes in ({lead: axis}, alike, some | {lead: axis}):
                if size and axes not in seen:
                    seen.append(axes)
                    model, feed = _variant(test, axes)
                    tally.add(f"{test.name} {axes}", model, [feed], list(feed))


def _axes_of_size(array, size):
    return [axis for axis, each in enumerate(array.shape) if each == size]


def _variant(test, axes):
    """`axes` has the batch axis of some inputs, by position. The others become constants."""
    model, feed, rng = test.model(), {}, np.random.default_rng(0)
    graph, ports = model.graph, list(model.graph.input)
    model.ir_version = min(max(model.ir_version, 4), _NEWEST_IR)
    if all(opset.domain for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 18))
    graph.ClearField("input")
    graph.ClearField("value_info")
    for index, (port, array) in enumerate(zip(ports, test.inputs, strict=True)):
        if index not in axes:
            graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
            continue
        rows, name = np.moveaxis(array, axes[index], 0), f"rows of {port.name}"
        if len(rows) == 1:
            shuffled = [rng.permutation(rows.ravel()).reshape(rows.shape) for _ in range(2)]
            rows = np.concatenate([rows, *shuffled])
        feed[name] = np.ascontiguousarray(rows)
        dtype, shape = port.type.tensor_type.elem_type, ["n", *rows.shape[1:]]
        graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        back = np.argsort(_to_front(axes[index], rows.ndim)).tolist()
        graph.node.insert(0, helper.make_node("Transpose", [name], [port.name], perm=back))
    for port in graph.output:
        port.type.tensor_type.ClearField("shape")
    _move_rows_to_front(model)
    return model, feed


def _move_rows_to_front(model):
    taken = intake.from_proto(onnx.ModelProto.FromString(model.SerializeToString())).model
    facts = infer(taken)
    for port, value in zip(model.graph.output, taken.graph.outputs, strict=True):
        shape = facts[value].shape or ()
        if axis := next((axis for axis, dim in enumerate(shape) if "n" in symbols_of(dim)), 0):
            name, perm = f"rows of {port.name}", _to_front(axis, len(shape))
            model.graph.node.append(helper.make_node("Transpose", [port.name], [name], perm=perm))
            port.name = name


def _to_front(axis, rank):
    return [axis, *(other for other in range(rank) if other != axis)]
