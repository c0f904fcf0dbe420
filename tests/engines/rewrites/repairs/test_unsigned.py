import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from engines.graph.saving import save
from engines.rewrites import saturation
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rules import infer
from tests import programs
from tests.cases.graphs import graph
from tests.engines.rewrites.repairs.quantized import PRODUCTS, SIGNED_PRODUCTS, W
from tests.engines.rewrites.repairs.running import interface, run

SATURATING = {"MatMulInteger", "ConvInteger", "Q/DQ"} & PRODUCTS.keys()
RUN_ALL = """
import pickle, sys
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
jobs = pickle.load(sys.stdin.buffer)
results = {key: OnnxRuntimeEngine(path).run(feed, [y])[0] for key, (path, feed, y) in jobs.items()}
pickle.dump(results, sys.stdout.buffer)
"""


def is_right(found, product):
    return np.allclose(found, product.want, rtol=0, atol=1e-5)


@pytest.mark.parametrize("shifts_stay", [True, False])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_exact_with_its_shifts_and_without(name, shifts_stay, tmp_path, monkeypatch):
    if not shifts_stay and saturation.saturates():
        pytest.skip("This processor needs the shifts")
    monkeypatch.setattr(saturation, "saturates", lambda: shifts_stay)
    product = PRODUCTS[name]
    original = product.model()
    model, rewrites = adapt_for_onnxruntime(original)

    first, *others = run(model, product.feed, tmp_path).values()

    assert is_right(first, product)
    assert all(np.array_equal(other, W) for other in others)
    assert interface(model) == interface(original)
    assert [rewrite.code for rewrite in rewrites] == ["unsigned-factors"]


@pytest.mark.parametrize("name", PRODUCTS)
def test_no_product_reads_int8_in_the_stored_graph(name):
    model, _ = adapt_for_onnxruntime(PRODUCTS[name].model())
    facts = infer(model)

    readers = {
        node.op_type
        for node in model.graph.all_nodes()
        if any(facts[value].dtype == ir.DataType.INT8 for value in node.inputs)
    }

    assert readers <= {"Cast", "QuantizeLinear"}


@pytest.mark.parametrize("name", ["a branch", "Q/DQ around Conv"])
def test_a_processor_that_is_exact_gets_its_int8_weights_back(name, tmp_path, monkeypatch):
    path = save(adapt_for_onnxruntime(PRODUCTS[name].model())[0], tmp_path)

    monkeypatch.setattr(saturation, "saturates", lambda: True)
    assert saturation.for_this_processor(path) == path
    monkeypatch.setattr(saturation, "saturates", lambda: False)
    loaded = ir.from_proto(onnx.load_model_from_string(saturation.for_this_processor(path)))

    weights = loaded.graph.initializers["w" if name == "a branch" else "kernel"]
    assert [r.op_type for r in weights.consumers()] in (["MatMulInteger"], ["DequantizeLinear"])


def test_int8_that_meets_no_uint8_is_left_alone():
    text = "(float[n, 16] x) => (float[n, 16] y) { v = DequantizeLinear(w, s) y = MatMul(x, v) }"
    models = [graph(text, w=W, s=np.float32(1)), *(p.model() for p in SIGNED_PRODUCTS.values())]

    assert all(adapt_for_onnxruntime(model) == (model, []) for model in models)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="Only x86 has the fault")
def test_graphs_stored_here_are_exact_on_a_processor_without_vnni(tmp_path):
    """Valgrind's processor has AVX2 and no VNNI. The graphs as uploaded show that it saturates."""
    products, jobs = PRODUCTS | SIGNED_PRODUCTS, {}
    for number, (name, product) in enumerate(products.items()):
        models = {"stored": adapt_for_onnxruntime(product.model())[0]}
        if name in SATURATING:
            models["uploaded"] = product.model()
        for form, model in models.items():
            path = save(model, tmp_path / f"{form}{number}")
            jobs[form, name] = path, product.feed, model.graph.outputs[0].name
    command = [programs.require("valgrind"), "--tool=none", "-q", sys.executable, "-c", RUN_ALL]

    done = subprocess.run(
        command, input=pickle.dumps(jobs), capture_output=True, cwd=Path(__file__).parents[4]
    )

    assert done.returncode == 0, done.stderr.decode()
    results = pickle.loads(done.stdout)
    wrong = {key for key, found in results.items() if not is_right(found, products[key[1]])}
    assert wrong == {("uploaded", name) for name in SATURATING}
