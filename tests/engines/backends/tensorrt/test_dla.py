"""Placement on an imitated Orin: what the builder is asked for, and what is made of its answer."""

from dataclasses import replace

import numpy as np
import pytest

from engines.backends.tensorrt.plans import BuildRefused
from engines.errors import BadOptions, MachineFault, OutOfMemory
from engines.records.report import NodePlacement, Placement
from tests.doubles.control import ORIN

pytestmark = pytest.mark.rtx
CHAIN = """(float16[1,2,2,2] x) => (float16[1,2,2,2] y) {
    [first] a = Relu(x) [middle] b = Abs(a) [last] y = Relu(b)
}"""


def planned(policy="dla-prefer", **devices):
    devices = dict.fromkeys(("first", "middle", "last"), "dla") | devices
    nodes = {name: NodePlacement(device=on, reason="planned") for name, on in devices.items()}
    return Placement(policy=policy, dla_subgraphs=1, dla_work_share=1.0, nodes=nodes)


def devices(built):
    return [node.device for node in built.placement.nodes.values()]


@pytest.fixture
def chain(model):
    return model(CHAIN)


@pytest.fixture
def load_on_dla(plug, load, chain):
    plug(ORIN)
    plan = chain.build(placement=planned()).plan
    return lambda count, core=None: load(chain, plan=plan, dla_loadables=count, dla_core=core)


def test_without_a_dla_the_real_builder_is_not_trusted_with_dla_only(chain):
    with pytest.raises(BuildRefused, match="finds no DLA core") as caught:
        chain.build(placement=planned("dla-only"))

    assert [finding.code for finding in caught.value.findings] == ["no-dla"]


def test_without_a_dla_dla_prefer_says_that_it_used_none(plug, chain):
    plug(replace(ORIN, dla_cores=0))

    built = chain.build(placement=planned())

    assert devices(built) == ["gpu"] * 3
    assert (built.placement.dla_subgraphs, built.placement.dla_work_share) == (0, 0)
    assert [(f.severity, f.code) for f in built.findings] == [("warning", "no-dla")]


def test_a_placement_that_holds_is_confirmed(plug, chain):
    plug(ORIN)

    built = chain.build(placement=planned("dla-only"))

    assert built.placement == planned("dla-only").model_copy(update={"confirmed": True})
    assert built.findings == []


def test_a_node_planned_for_the_gpu_is_kept_there(plug, chain):
    plug(ORIN)

    built = chain.build(placement=planned(middle="gpu"))

    assert (built.placement.dla_subgraphs, built.findings) == (2, [])


@pytest.mark.parametrize("source", ["log", "inspector"])
def test_a_node_that_tensorrt_moves_is_read_back(plug, chain, source):
    double = plug(replace(ORIN, dla_refuses=["middle"]))
    double.inject("no-inspector" if source == "log" else "silent-log")

    built = chain.build(placement=planned(), work={"middle": 0.25})

    assert (devices(built), built.placement.confirmed) == (["dla", "gpu", "dla"], True)
    assert (built.placement.dla_subgraphs, built.placement.dla_work_share) == (2, 0.75)
    assert "Unsupported on DLA" in built.placement.nodes["middle"].reason
    assert [(f.severity, f.node, f.op) for f in built.findings] == [("warning", "middle", "Abs")]


def test_an_expanded_node_follows_a_part_that_tensorrt_moves(plug, chain):
    plug(replace(ORIN, dla_refuses=["middle"]))

    built = chain.build(placement=planned(whole="dla"), origins={"middle": ("whole", "Norm")})

    assert built.placement.nodes["whole"].device == "gpu"
    assert [(finding.node, finding.op) for finding in built.findings] == [("whole", "Norm")]


def test_dla_only_is_refused_with_every_node_that_tensorrt_moved(plug, chain):
    plug(replace(ORIN, dla_refuses=["first", "middle"]))

    with pytest.raises(BuildRefused) as caught:
        chain.build(placement=planned("dla-only"))

    assert [finding.node for finding in caught.value.findings] == ["first", "middle"]


def test_a_placement_that_cannot_be_read_back_stays_a_prediction(plug, chain):
    double = plug(ORIN)
    double.inject("silent-log")
    double.inject("no-inspector")

    built = chain.build(placement=planned())

    assert (built.placement.confirmed, built.findings[0].code) == (False, "dla-unconfirmed")
    with pytest.raises(BuildRefused, match="Neither"):
        chain.build(placement=planned("dla-only"))


@pytest.mark.parametrize(
    ("line", "moved"),
    [
        ("SHUFFLE: reshape_after_middle", []),
        ("REFORMAT: Reformatting CopyNode for Input Tensor 0 to middle", []),
        ("SHUFFLE: middle + (Unnamed Layer* 7) [Shuffle]", ["middle"]),
        ("POINTWISE: PWN(PWN(middle), last)", ["middle", "last"]),
        ("MYELIN: {ForeignNode[first...last]}", ["first", "middle", "last"]),
    ],
)
def test_the_names_of_fused_layers_are_taken_apart(line, moved):
    from engines.backends.build_request import BuildRequest
    from engines.backends.tensorrt.dla import read_back
    from engines.backends.tensorrt.layers import Layer
    from engines.backends.tensorrt.library import Log

    layers = [Layer(name, name, is_helper=False) for name in planned().nodes]
    log = Log(placements=["[DlaLayer] {ForeignNode[other]}", f"[GpuLayer] {line}"])

    _, findings = read_back(b"", log, layers, BuildRequest(placement=planned()))

    assert [finding.node for finding in findings] == moved


def test_on_10_3_the_dla_gets_a_weakly_typed_network_that_keeps_fp32_nodes(plug, model):
    double = plug(ORIN)
    text = """(float16[1,2,2,2] x) => (float[1,2,2,2] y) {
        [first] a = Relu(x) [middle] b = Cast<to=1>(a) [last] y = Exp(b)
    }"""

    model(text).build(placement=planned(middle="gpu", last="gpu"))

    (build,) = double.builds
    assert (build.is_weak, build.precisions) == (True, {"last": "FLOAT"})
    assert build.flags == {"FP16", "GPU_FALLBACK", "PREFER_PRECISION_CONSTRAINTS"}


def test_on_10_3_dynamic_ranges_turn_int8_on(plug, chain):
    double = plug(ORIN)

    chain.build(placement=planned(), dynamic_ranges={"x": 2.0, "b": 3.0, "y": 4.0})

    (build,) = double.builds
    assert build.ranges == {"x": (-2, 2), "b": (-3, 3), "y": (-4, 4)}
    assert build.flags == {"FP16", "INT8", "GPU_FALLBACK"}


@pytest.mark.parametrize(
    ("nodes", "flag"),
    [
        ("q = QuantizeLinear(b, scale, zero) y = DequantizeLinear(q, scale, zero)", "INT8"),
        ("h = Cast<to=16>(b) e = Exp(h) y = Cast<to=1>(e)", "BF16"),
    ],
)
def test_on_10_3_each_datatype_that_the_graph_keeps_gets_its_flag(plug, model, nodes, flag):
    double = plug(ORIN)
    text = f"""(float16[1,2,2,2] x) => (float[1,2,2,2] y) {{
        [first] a = Relu(x) [middle] b = Cast<to=1>(a) {nodes}
    }}"""
    mixed = model(text, scale=np.float32(0.5), zero=np.int8(0))

    mixed.build(placement=planned(**dict.fromkeys(mixed.operators.keys() - {"first"}, "gpu")))

    (build,) = double.builds
    assert build.flags == {"FP16", flag, "GPU_FALLBACK", "PREFER_PRECISION_CONSTRAINTS"}


def test_on_11_the_dla_gets_a_strongly_typed_network(plug, chain):
    double = plug(replace(ORIN, version="11.4.1.5"))

    assert chain.build(placement=planned()).placement.dla_subgraphs == 1
    (build,) = double.builds
    assert (build.is_weak, build.flags) == (False, {"ADJUST_FOR_DLA", "GPU_FALLBACK"})


def test_a_dla_engine_runs_on_one_context_without_graphs(plug, load, chain):
    double = plug(ORIN)
    plan = chain.build(placement=planned()).plan
    engine = load(chain, plan=plan, dla_loadables=1, contexts=4, cuda_graphs=True)
    x = np.arange(-4, 4, dtype=np.float16).reshape(1, 2, 2, 2)

    assert all((engine.run({"x": x}, ["y"])[0] == np.maximum(x, 0)).all() for _ in range(3))
    assert (engine.concurrency, double.cuda.calls["cudaStreamBeginCapture"]) == (1, 0)


def test_a_load_takes_the_less_loaded_core_unless_one_is_named(load_on_dla):
    engines = [load_on_dla(5), load_on_dla(2), load_on_dla(2), load_on_dla(1, 0), load_on_dla(1)]

    assert [engine.dla_core for engine in engines] == [0, 1, 1, 0, 1]


def test_a_core_takes_16_loadables_and_gets_them_back(load_on_dla):
    first, _ = load_on_dla(10, 0), load_on_dla(6, 0)

    with pytest.raises(OutOfMemory, match="core 0 holds 16 of at most 16"):
        load_on_dla(1, 0)
    first.close()

    assert load_on_dla(10, 0).dla_core == 0


def test_a_core_that_does_not_exist_is_refused(plug, load_on_dla):
    with pytest.raises(BadOptions, match="dla_core is 2, but the cores here are 0 to 1"):
        load_on_dla(1, 2)
    plug(replace(ORIN, dla_cores=0))
    with pytest.raises(MachineFault, match="has none"):
        load_on_dla(1)
