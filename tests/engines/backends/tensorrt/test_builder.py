"""Builds with the real RTX builder. The double comes in only for what mainline alone has."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from engines.backends.build_request import BuildRequest
from engines.backends.machine import Machine
from engines.backends.tensorrt.plans import BuildRefused
from engines.errors import MachineFault, OutOfMemory
from tests.cases.graphs import proto
from tests.doubles.control import H100
from tests.engines.backends.loading import sizes

pytestmark = pytest.mark.rtx
ABS = "(float[2] x) => (float[2] y) { y = Abs(x) }"
ATTENTION = proto(
    "(float[1,4,8,16] x) => (float[1,4,8,16] y) { [a] t = Abs(x) [att] y = Attention(t, x, x) }", 23
)


def refusal(model):
    with pytest.raises(BuildRefused) as caught:
        model.build()
    return caught.value


def test_a_build_gives_a_plan_and_confirms_the_placement(model):
    built = model(ABS).build()

    assert (built.placement.confirmed, built.timing_cache, built.findings) == (True, None, [])
    assert built.plan


def test_a_refusal_names_the_uploaded_node_and_not_its_rewritten_part(model):
    rewritten = model("(float[2, 2] x) => (float y) { [part] y = Det(x) }")

    with pytest.raises(BuildRefused) as caught:
        rewritten.build(origins={"part": ("whole", "Norm")})

    assert [(finding.node, finding.op) for finding in caught.value.findings] == [("whole", "Norm")]


@pytest.mark.slow
def test_resnet_builds_with_its_weights_beside_it(model, resnet_path):
    source = onnx.load(resnet_path)
    shapes = sizes([1, 3, 224, 224], [2, 3, 224, 224], [8, 3, 224, 224])

    plan = model(source, {source.graph.input[0].name: shapes}).build().plan

    assert len(plan) > 0.99 * resnet_path.stat().st_size


def test_progress_comes_by_phase_and_never_goes_back(model):
    steps = []

    model(ABS).build(on_progress=lambda *step: steps.append(step))

    phases, done, totals = zip(*steps, strict=True)
    assert {"Parsing the model", "Optimizing graph"} < set(phases)
    assert (list(done), done[0], done[-1], set(totals)) == (sorted(done), 0, 100, {100})
    assert len(set(done)) > 20


def test_an_exception_from_the_callback_cancels_the_build(model):
    seen = []

    def cancel(phase, done, total):
        seen.append(done)
        if done > 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model(ABS).build(on_progress=cancel)
    assert sum(done > 10 for done in seen) == 1


@pytest.mark.parametrize("source", [ATTENTION, "(uint16[2] x) => (uint16[2] y) {y=Identity(x)}"])
def test_only_the_callback_reaches_the_terminal(model, capfd, source):
    with pytest.raises(BuildRefused):
        model(source).build(on_progress=lambda *_: print(".", end="", file=sys.__stderr__))

    out, err = capfd.readouterr()
    assert (out, set(err)) == ("", {"."})


def test_every_node_that_the_parser_refuses_has_a_finding(model):
    text = "(float[2,2] x) => (float y, float z) { [d] y = Det(x) [f] z = com.example.Foo(x) }"

    error = pickle.loads(pickle.dumps(refusal(model(text))))

    assert [(f.node, f.op, f.code) for f in error.findings] == [
        ("d", "Det", "parser-refused"),
        ("f", "Foo", "parser-refused"),
    ]
    assert all("no implementation of this operator" in f.message and f.fix for f in error.findings)
    assert str(error).startswith('Node "d": ')


@pytest.mark.parametrize(
    ("source", "weights", "node", "op", "cause"),
    [
        (
            "(int32[2] x) => (int32[2] y) { [a] t = Abs(x) [r] y = Relu(t) }",
            {},
            "r",
            "Relu",
            "node: Found unsupported input type of INT32.",
        ),
        (
            "(float16[2] x) => (float16[2] y) { [c] y = Celu(x) }",
            {},
            "c",
            "Celu",
            "node: ElementWiseOperation DIV must have same input types",
        ),
        (
            "(float[6] x) => (int64[1] y) { [m] y = ArgMax(x) }",
            {},
            "m",
            "ArgMax",
            "node: at least 2 dimensions are required for input.",
        ),
        (
            "(float[1,4,4] x, float[1,1,4] s) => (int64[n,3] y) "
            "{ [that] t = Abs(x) [nms] y = NonMaxSuppression(t, s, k) }",
            {"k": [2]},
            "nms",
            "NonMaxSuppression",
            "has no runners that implement it.",
        ),
        (
            "(float[6] x, int64[2] i, float[2] u) => (float[6] y) "
            '{ [s] y = ScatterElements<reduction="mul">(x, i, u) }',
            {},
            "s",
            "ScatterElements",
            "node: Unsupported reduction type.",
        ),
        (
            proto("(float[2] x) => (int4[2] y) { [a] t = Abs(x) [c] y = Cast<to=22>(t) }", 21),
            {},
            "c",
            "Cast",
            "Tensor y has datatype Int4",
        ),
        ("(uint16[2] x) => (uint16[2] y) { y = Identity(x) }", {}, None, None, 'of input "x"'),
        (ATTENTION, {}, "att", "Attention", "node: Attention operation was not supported"),
    ],
)
def test_a_failure_becomes_a_plain_finding_on_its_node(model, source, weights, node, op, cause):
    (finding,) = refusal(model(source, **weights)).findings

    assert (finding.severity, finding.node, finding.op) == ("error", node, op)
    assert cause in finding.message
    assert not [noise for noise in ("cuda", ".cpp", "Error Code") if noise in finding.message]


MYELIN = (
    "IBuilder::buildSerializedNetwork: Error Code 1: Myelin ([myelin_graph.h:1295: attach] "
    "MyelinCheckException: bb.cpp:43: CHECK(a->parent() == this) failed. {} In compileGraph "
    "at /_src/optimizer/myelin/codeGenerator.cpp:2012)"
)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (MYELIN.format(""), "its internal CHECK(a->parent() == this) failed"),
        (MYELIN.format("The loop is empty."), "The loop is empty"),
        ("[graph.cpp::run::7] Error Code 2: Internal Error ()", None),
        ("Error Code 9: (See https://example.com/help)", None),
        (" ", "it gives no reason"),
    ],
)
def test_tidying_a_message_never_leaves_nothing(message, cause):
    from engines.backends.tensorrt.library import tidy

    assert tidy(message) == (cause or message)


SKIPPED = "Skipping tactic 0x1 due to exception No kernel for this stride"
SHORT = "Tactic Device request: 9MB Available: 1MB. Device memory is insufficient to use tactic."
NO_TACTIC = "Error Code 10: Internal Error (Could not find any implementation for node n{}.)"


@pytest.mark.parametrize(
    ("warnings", "error", "kind", "words"),
    [
        ([SKIPPED], NO_TACTIC.format(""), BuildRefused, f"for node n. {SKIPPED}."),
        ([SHORT], "Error Code 4: API Usage Error (A bad axis)", BuildRefused, ": A bad axis."),
        ([SHORT, SKIPPED], NO_TACTIC.format(""), OutOfMemory, "ran out of memory"),
        ([], NO_TACTIC.format(" due to insufficient workspace"), OutOfMemory, "ran out of memory"),
    ],
)
def test_skipped_tactics_explain_only_a_lack_of_implementations(warnings, error, kind, words):
    from engines.backends.tensorrt.library import Log
    from engines.backends.tensorrt.refusals import build_failure

    failure = build_failure(Log([error], warnings), [], {})

    assert (type(failure), words in str(failure)) == (kind, True)


def test_a_profile_that_the_graph_cannot_take_is_blamed_on_the_node_that_fails(model):
    text = "(float[n,2] x) => (float[3,2] y) { [tensor] t = Abs(x) [fold] y = Reshape(t, s) }"

    (finding,) = refusal(model(text, {"x": sizes([1, 2], [2, 2], [4, 2])}, s=[3, 2])).findings

    assert (finding.node, "volume 4 to 6" in finding.message) == ("fold", True)
    assert "ranges" in finding.fix


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({}, '"x" is refused: the input is variable'),
        ({"x": sizes([9], [6], [9]), "s": sizes([2], [2], [2], values=[[2, 3]] * 3)}, "MIN<=OPT"),
        ({"x": sizes([6], [6], [6]), "s": sizes([2], [2], [2], values=[[2**63] * 2] * 3)}, '"s"'),
        ({"x": sizes([1] * 9, [1] * 9, [1] * 9)}, '"x" is refused'),
        ({"x": sizes([6], [6], [6]), "s": sizes([2], [2], [2])}, '"s" is refused: its values'),
    ],
)
def test_a_missing_or_impossible_range_is_refused_by_its_input(model, profile, cause):
    text = "(float[n] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }"

    (finding,) = refusal(model(text, profile)).findings

    assert (finding.code, cause in finding.message) == ("profile-refused", True)


@pytest.mark.parametrize("fault", ["build-out-of-memory", "tactics-out-of-memory"])
def test_out_of_memory_is_not_blamed_on_the_model(plug, model, fault):
    plug().inject(fault)

    with pytest.raises(OutOfMemory):
        model(ABS).build()


def test_a_machine_that_cannot_build_says_what_to_install(model):
    with pytest.raises(MachineFault, match="Install this"):
        model(ABS).build(machine=Machine(advice="Install this."))


def test_the_timing_cache_grows_and_a_foreign_one_is_replaced(plug, model):
    plug(H100)
    first = model(ABS).build().timing_cache

    assert model(ABS).build(timing_cache=first).timing_cache == first + b"+"
    assert model(ABS).build(timing_cache=b"of another GPU").timing_cache == first


@pytest.mark.parametrize("version", [None, "10.3.0", "10.16.1.11", "11.4.0.106"])
def test_for_a_gpu_every_release_follows_the_types_of_the_graph(plug, model, version):
    double = plug(replace(H100, version=version, capability=(8, 6)))

    model(ABS).build()

    (build,) = double.builds
    assert (build.is_weak, build.flags, build.tf32) == (False, set(), False)


def test_a_request_survives_json():
    request = BuildRequest(
        profiles=[{"s": sizes([1], [1], [1], values=([0], [1], [2**40]))}],
        dynamic_ranges={"x": float(np.float32(0.1))},
    )

    assert BuildRequest.model_validate_json(request.model_dump_json()) == request


def test_the_backend_imports_no_onnx():
    modules = "engines.backends.tensorrt.builder, engines.backends.tensorrt.engine"
    code = f"import sys, {modules}; sys.exit(any(m.startswith('onnx') for m in sys.modules))"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
