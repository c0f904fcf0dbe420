"""Holds the CUDA backend to the real provider, on hollow libraries. It fails by an exception.

Run it with a Python that has onnxruntime-gpu: `python -m tests.doubles.hollow.contract`.
"""

import ctypes
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import TestCase

import ml_dtypes
import numpy as np
import onnxruntime as ort
from numpy.testing import assert_array_equal

from engines.backends.base import DeviceArray
from engines.backends.cuda import provider, registry
from engines.backends.cuda.engine import CudaEngine
from engines.backends.cuda.kernels import adapt, without_kernel
from engines.backends.machine import Gpu
from engines.errors import BadInput, DeviceLost, OutOfMemory
from engines.graph.saving import save
from engines.rules import infer
from tests.cases.graphs import graph
from tests.doubles import hollow
from tests.doubles.hollow.record import record

GPU = Gpu(index=0, name="hollow", capability=(9, 0), memory_bytes=256 << 20, supported=False)
FILL = "(int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }"
raises = TestCase().assertRaisesRegex


def main():
    with tempfile.TemporaryDirectory() as folder:
        contract = Contract(Path(folder))
        for name in (name for name in vars(Contract) if name.startswith("check_")):
            getattr(contract, name)()
            assert contract.count("held").value == 0, f"{name} left memory on the GPU"
            print(name)


class Contract:
    def __init__(self, folder):
        self._folder, self._runtime = folder, hollow.load(folder)

    def count(self, name):
        return hollow.variable(self._runtime, name)

    def engine(self, text, **weights):
        path = save(adapt(graph(text, **weights))[0], self._folder)
        return closing(CudaEngine(path, GPU, contexts=2))

    def check_the_record_is_the_registry(self):
        assert record() == registry.RECORD.read_text(), "Record it again: see docs/cuda.md."

    def check_a_gpu_that_computes_nothing_is_no_gpu(self):
        found = provider.probe([GPU], None)
        assert found.gpu is None
        assert "wrong numbers" in found.advice, found.advice

    def check_tensors_travel_with_no_blocking_copy(self):
        types = {"float": "f4", "bfloat16": ml_dtypes.bfloat16, "int64": "i8", "bool": "?"}
        for name, dtype in types.items():
            ports = f"({name}[n] x, int64[2] s) => ({name}[] y, int64[1] size, {name}[n] x)"
            with self.engine(ports + "{ y = Reshape(x, s) size = Shape(x) }") as engine:
                before = self.count("blocking_copies").value
                for x in (np.arange(4).astype(dtype), np.empty(0, dtype)):
                    results = engine.run({"x": x, "s": np.array([-1, 2])}, ["size", "y", "x"])
                    expected = np.array(x.shape), x.reshape(-1, 2), x
                    for result, wanted in zip(results, expected, strict=True):
                        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
                        assert result.tobytes() == wanted.tobytes()
                assert self.count("blocking_copies").value == before

    def check_a_kept_scalar_outlives_the_next_run(self):
        text = "(float x) => (float y) { y = Identity(x) }"
        with self.engine(text) as engine, ExitStack() as borrowed:
            (kept,) = engine.run_on_device({"x": np.array(4, "f4")}, ["y"], {"y"}, borrowed)
            engine.run({"x": np.array(3, "f4")}, ["y"])
            assert isinstance(kept, DeviceArray)
            assert engine.run_on_device({"x": kept}, ["y"], (), borrowed)[0] == 4

    def check_strings_travel(self):
        with self.engine("(string[n] x) => (string[n] y) { y = Identity(x) }") as engine:
            assert_array_equal(engine.run({"x": np.array(["é"], object)}, ["y"])[0], ["é"])

    def check_the_arena_is_bounded_and_gives_back_what_is_in_the_way(self):
        with self.engine(FILL) as engine:
            for mebibytes in (1, 20, 40, 100):  # They fit one at a time, but not all together.
                engine.run({"size": np.array([mebibytes << 18])}, ["y"])
            with raises(OutOfMemory, "on the GPU"):
                engine.run({"size": np.array([129 << 18])}, ["y"])
            assert self.count("held").value < 8 << 20

    def check_tensor_cores_are_barred_just_where_fp32_is_multiplied(self):
        def is_barred(dtype, other="Neg(m)"):
            """The provider then plans a second time, and takes the engine after all."""
            text = f"({dtype}[1,8,8,8] x, float[2,2] m) => ({dtype}[] y, float[] p)"
            text += f"{{ y = Conv(x, x)  p = {other} }}"
            inputs = {"x": np.ones((1, 8, 8, 8), "f4" if dtype == "float" else "f2")}
            inputs["m"] = np.ones((2, 2), "f4")
            steps = []
            for uses_them in (0, 1):
                hollow.variable(cudnn, "tensor_cores").value = uses_them
                hollow.variable(cudnn, "planned").value = 0
                with self.engine(text) as engine:
                    engine.run(inputs, ["y"])
                steps.append(hollow.variable(cudnn, "planned").value)
            return steps[1] > steps[0]

        cudnn = ctypes.CDLL(hollow.CUDNN)
        assert is_barred("float")
        assert is_barred("float16", "MatMul(m, m)")
        assert not is_barred("float16")

    def check_a_guard_is_heard(self):
        text = "(float[n,2] x) => (float[2] y) { [pick] y = Gather(x, two) }"
        with self.engine(text, two=2) as engine:
            engine.run({"x": np.ones((3, 2), "f4")}, ["y"])
            with raises(BadInput, 'the node "pick" has an index out of range'):
                engine.run({"x": np.ones((2, 2), "f4")}, ["y"])

    def check_a_sticky_error_loses_the_device(self):
        with self.engine(FILL) as engine:
            self.count("ruined").value = 1
            with raises(DeviceLost, "must be restarted"):
                engine.run({"size": np.array([1])}, ["y"])
            self.count("ruined").value = 0

    def check_nodes_are_placed_as_predicted(self):
        text = """(float[1,1,4,4] x, int64[2] i) => (float[] y, int64[] k) {
            p = MaxPool<kernel_shape=[1,1]>(x)  a = Atan(p)  c = Celu(a)  y = Gather(c, i)
            k = ArgMax<select_last_index=1>(x)
        }"""
        model = graph(text, opset=22)
        for each in (model, adapt(model)[0]):
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            session = ort.InferenceSession(save(each, self._folder), options, [provider.NAME])
            parts = session.get_provider_graph_assignment_info()
            on_cpu = {n.name for p in parts if p.ep_name != provider.NAME for n in p.get_nodes()}
            assert on_cpu == {node.name for node in without_kernel(each, infer(each))}, on_cpu


if __name__ == "__main__":
    main()
