"""One node of ONNX Runtime's own, and its kernel as the judge of what it is lowered to."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

from engines.graph import intake
from engines.reference.evaluator import Evaluator
from engines.rewrites.standard import standardize

recent = pytest.mark.skipif(
    tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32),
    reason="The kernel's answers for this form are known from ONNX Runtime 1.32.",
)


@dataclass
class Fed:
    """An input of the graph, where a plain array is a weight. `names` are for its first axes."""

    array: np.ndarray
    names: tuple = ()


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def steps(dtype, *shape, seed=0):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, endpoint=True)


def ints(*values):
    return np.array(values, np.int32)


class Node:
    """`outputs` has a letter for each: `y` if it is read, and `-` if it is left out."""

    def __init__(self, op, *inputs, outputs="y", domain="com.microsoft", **attributes):
        names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
        self.given = {name: x for name, x in zip(names, inputs, strict=True) if name}
        self.feed = {name: x.array for name, x in self.given.items() if isinstance(x, Fed)}
        results = [f"out{i}" * (mark == "y") for i, mark in enumerate(outputs)]
        self.node = helper.make_node(op, names, results, "fused", domain=domain, **attributes)

    def proto(self, opset=17):
        def port(name, x):
            dtype = helper.np_dtype_to_tensor_dtype(x.array.dtype)
            return helper.make_tensor_value_info(
                name, dtype, [*x.names, *x.array.shape[len(x.names) :]]
            )

        graph = helper.make_graph(
            [self.node],
            "g",
            [port(name, self.given[name]) for name in self.feed],
            [helper.make_empty_tensor_value_info(name) for name in self.node.output if name],
            [
                numpy_helper.from_array(np.asarray(x), name)
                for name, x in self.given.items()
                if name not in self.feed
            ],
        )
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def standard(self, opset=17):
        return standardize(intake.from_proto(self.proto(opset)).model)

    def check(self, *opsets, within=2e-5):
        """At each opset, the lowered graph is valid ONNX and gives what the kernel gives."""
        expected = run(self.proto(opsets[-1] if opsets else 17), self.feed)
        for opset in opsets or (11, 21):
            standard = self.standard(opset)
            assert (standard.findings, standard.facts.findings) == ([], [])
            nodes = standard.model.graph
            assert all(not n.domain and onnx.defs.has(n.op_type, opset) for n in nodes)
            found = Evaluator(standard.model).run(self.feed)
            for value, wanted in zip(standard.model.graph.outputs, expected, strict=True):
                got, fact = found[value.name], standard.facts[value]
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                assert (fact.dtype.numpy(), len(fact.shape)) == (wanted.dtype, wanted.ndim)
                gaps = np.abs(got.astype(float) - wanted.astype(float))
                if wanted.dtype.kind == "f":
                    assert gaps.max() <= within * max(1, np.abs(wanted).max())
                else:  # A tie between two steps may fall either way.
                    assert gaps.max() <= 1
                    assert gaps.mean() < 0.02
        return standard

    def why_left(self, opset=17):
        standard = self.standard(opset)
        assert [node.op_type for node in standard.model.graph] == [self.node.op_type]
        assert len(standard.model.graph.initializers) == len(self.given) - len(self.feed)
        (found,) = standard.findings
        assert (found.code, found.node) == ("not-lowered", "fused")
        return found.message


def run(proto, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, feed)
