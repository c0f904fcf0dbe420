"""Which uploads a real server holds, and what becomes of them."""

import io
import json

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server
from tests.service.cli.running import call
from tests.service.lifecycle.test_lifecycle import CPU, ONES, factor, order, pin
from tests.service.triton.test_loading import load, send

WEIGHTS = np.random.default_rng(0).normal(size=(2, 3)).astype("f")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *CPU) as server:
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def through(nodes, **weights):
    return proto(f"(float[n, 2] x) => (float[n, 2] y) {{ {nodes} }}", **weights)


def one_row(factor):
    """A `scaler` that would break the callers of one."""
    return proto("(float[1, 2] x) => (float[1, 2] y) { y = Mul(x, k) }", k=np.float32(factor))


def classifier(weights):
    return proto(
        "(float[n, 2] x) => (float[n, 3] y) { h = MatMul(x, w) y = Softmax(h) }", w=weights
    )


def default_of(server, name):
    return server.http.get(f"/api/v1/models/{name}").json()["default_version"]


HARMFUL = {
    "another-interface": (
        proto("(float[n, 9] image) => (float[n, 9] z) { z = Neg(image) }"),
        {},
        'version 1: input "x" is gone; input "image" is now required; output "y" is gone.',
    ),
    "dropout-left-in-training": (
        through("y = Dropout(x, ratio, training)", ratio=np.float32(0.5), training=True),
        {},
        "It is not verified, and version 1 is.",
    ),
    "nan-for-negative-inputs": (through("y = Sqrt(x)"), {}, 'output "y" has NaN'),
    "infinite-for-some-inputs": (
        through("r = Relu(x) y = Reciprocal(r)"),
        {},
        'output "y" has infinity',
    ),
    "squeezed-at-one-row": (through("y = Squeeze(x)"), {}, 'output "y" has the shape [2] on'),
    "too-unlike": (scaler(-2), {"min_agreement": 0.9}, "and min_agreement is 0.9."),
    "verification-off": (scaler(3), {"verify": "off"}, "It is not verified, and version 1 is."),
    "narrower-range": (scaler(3), {"dim": "n:2:4:8"}, "took 1 or more, and now takes 2 or more"),
}


@pytest.mark.parametrize("name", HARMFUL)
def test_a_version_that_would_harm_callers_is_held(server, name):
    model, options, why = HARMFUL[name]
    server.deploy(name, scaler(2))

    response = server.put(name, model, **options)

    record = response.json()
    assert (response.status_code, record["state"], record["version"]) == (409, "ready", 2)
    assert why in record["held"]
    assert (default_of(server, name), factor(server, name)) == (1, 2)
    assert server.http.get(f"/v2/models/{name}/versions/2/ready").is_success
    assert server.metric("tensorgate_model_held", model=name) == 1


def test_retrained_weights_and_an_added_output_go_live(server):
    more = "(float[n, 2] x) => (float[n, 2] z, float[n, 2] y) { y = Add(x, x) z = Neg(x) }"
    first = server.deploy("retrained", scaler(1))

    records = [server.deploy("retrained", model) for model in (scaler(-5), proto(more))]

    assert [record["held"] for record in (first, *records)] == [None] * 3
    assert (default_of(server, "retrained"), factor(server, "retrained")) == (3, 2)


def test_one_output_that_is_no_longer_verified_holds_but_an_added_one_does_not(server):
    def pair(node):
        return proto(f"(float[n, 2] x) => (float[n, 2] y, float[n, 2] z) {{ y = Neg(x) {node} }}")

    server.deploy("paired", scaler(1))
    server.deploy("paired", pair("z = RandomUniformLike(x)"))
    server.deploy("paired", pair("z = Abs(x)"))

    held = server.put("paired", pair("z = RandomNormalLike(x)")).json()["held"]

    assert held.startswith('Its output "z" is not verified, and that of version 3 is. It depends')


def test_sizes_that_the_graph_refuses_hold_even_where_nothing_is_run(server):
    server.deploy("unrun", scaler(1), verify="off")

    pairs = through("t = Reshape(x, s)  y = Reshape(t, back)", s=[-1, 4], back=[-1, 2])
    held = server.put("unrun", pairs, verify="off").json()["held"]

    assert held.startswith("It refuses sizes that version 1 takes.")
    assert server.put("unrun", scaler(2), verify="off").status_code == 201


def put_with_sample(server, name, model, x, **options):
    np.savez(sample := io.BytesIO(), x=x)
    parts = {"model": model.SerializeToString(), "sample": sample.getvalue()}
    return server.http.put(f"/api/v1/models/{name}", files=parts, params={"wait": True} | options)


def test_the_record_has_the_agreement_with_the_live_version_which_a_floor_binds(server):
    x = np.random.default_rng(1).normal(size=(200, 2)).astype("f")
    retrained = WEIGHTS + np.float32([[0.3, 0, 0], [0, 0, -0.3]])
    share = np.mean((x @ WEIGHTS).argmax(1) == (x @ retrained).argmax(1))
    assert 0.5 < share < 0.98
    assert put_with_sample(server, "floored", classifier(WEIGHTS), x).json()["accuracy"] == []

    responses = [
        put_with_sample(server, "floored", classifier(retrained), x, **options)
        for options in (
            {"min_agreement": share + 0.001},
            {"min_agreement": 1, "promote": "manual"},
            {"min_agreement": share - 0.001},
        )
    ]

    assert [response.status_code for response in responses] == [409, 201, 201]
    for response in responses:
        (entry,) = response.json()["accuracy"]
        assert (entry["against"], entry["measure"], entry["rows"]) == ("live", "top-1", 200)
        assert entry["agreement"] == pytest.approx(share)
    assert default_of(server, "floored") == 4
    assert "(top-1) with the live version" in " ".join(
        call(server.url, "show", "floored").stdout.split()
    )


def test_nan_that_only_the_sample_brings_out_holds_unless_the_live_version_has_it_too(server):
    def root(limit):
        return through("d = Sub(limit, x) y = Sqrt(d)", limit=np.float32(limit))

    x = np.float32([[1, 2], [3, 5e6]])
    server.deploy("rooted", root(1e7))

    assert "NaN on the samples" in put_with_sample(server, "rooted", root(1e6), x).json()["held"]
    assert put_with_sample(server, "rooted", root(1e6), x, promote="force").status_code == 201
    assert put_with_sample(server, "rooted", root(2e6), x).status_code == 201


def test_a_version_that_refuses_indices_which_the_live_one_takes_is_held(server):
    def lookup(rows):
        text = "(int64[n, 3] ids) => (float[n, 3, 4] y) { y = Gather(table, ids) }"
        return proto(text, table=np.ones((rows, 4), "f"))

    server.deploy("shrunk", lookup(100))

    assert "which the live version answers" in server.put("shrunk", lookup(10)).json()["held"]


def test_a_promotion_ends_the_hold_for_good_and_nothing_else_does(server):
    server.deploy("promoted", scaler(1))
    server.put("promoted", one_row(2))

    assert pin(server, "promoted", None).json()["default_version"] == 1
    order(server, "unload", "promoted")
    order(server, "load", "promoted")
    again = server.put("promoted", one_row(2))
    assert (again.status_code, again.json()["version"]) == (409, 2)
    assert [factor(server, "promoted", version) for version in ("", "2")] == [1, 2]

    assert pin(server, "promoted", 2).json()["versions"][1]["held"] is None
    assert pin(server, "promoted", None).json()["default_version"] == 2
    assert server.put("promoted", one_row(2)).status_code == 200


def test_the_same_file_with_another_promote_is_a_new_version_that_is_not_made_again(server):
    server.deploy("forced", scaler(1))
    server.put("forced", one_row(7))
    made = set((server.store / "outcomes").iterdir())

    manual = server.deploy("forced", one_row(7), promote="manual")
    assert manual["held"].startswith("It was uploaded with promote=manual. It would break")
    assert factor(server, "forced") == 1
    forced = server.deploy("forced", one_row(7), promote="force")

    assert (forced["version"], forced["held"], factor(server, "forced")) == (4, None, 7)
    assert set((server.store / "outcomes").iterdir()) == made


def test_a_held_version_never_stands_in_but_can_be_sent_again_once_the_live_one_is_gone(server):
    server.deploy("left", scaler(1))
    server.put("left", one_row(2))

    server.http.delete("/api/v1/models/left/versions/1").raise_for_status()

    refusal = server.http.post("/v2/models/left/infer", json=ONES)
    assert (refusal.status_code, "Version 2 is held" in refusal.json()["error"]) == (503, True)
    assert server.http.get("/v2/models/left/ready").status_code == 503
    assert [load(server, "left", **asked).status_code for asked in ({}, {"config": "{}"})] == [
        409
    ] * 2
    assert (server.deploy("left", one_row(2))["version"], factor(server, "left")) == (3, 2)


def test_a_first_version_is_held_only_on_request(server):
    assert server.deploy("unverified", scaler(1), verify="off", min_agreement=1)["held"] is None
    assert server.deploy("unverified", scaler(2), verify="off")["held"] is None

    assert server.deploy("staged", scaler(1), promote="manual")["held"]
    assert (default_of(server, "staged"), factor(server, "staged", "1")) == (None, 1)


def test_a_pinned_version_is_the_one_to_match_and_not_even_force_moves_the_pin(server):
    server.deploy("pinned", scaler(1))
    server.deploy("pinned", one_row(2), promote="force")
    pin(server, "pinned", 1)

    assert "callers of version 1" in server.put("pinned", one_row(3)).json()["held"]
    server.deploy("pinned", one_row(4), promote="force")

    assert factor(server, "pinned") == 1
    pin(server, "pinned", None)
    assert factor(server, "pinned") == 4


def test_an_upload_to_an_unloaded_model_is_judged_against_what_comes_back(server):
    server.deploy("resting", scaler(1))
    order(server, "unload", "resting")

    assert server.put("resting", one_row(2)).status_code == 409
    assert factor(server, "resting") == 1


def test_tritons_loads_are_never_held(server):
    server.deploy("loaded", scaler(1), promote="manual")
    pin(server, "loaded", 1)
    pin(server, "loaded", None)

    load(server, "loaded", config=json.dumps({"max_batch_size": 2})).raise_for_status()
    assert (default_of(server, "loaded"), server.record("loaded", 2)["held"]) == (2, None)
    send(server, "loaded", {"1/model.onnx": one_row(5)})
    assert factor(server, "loaded") == 5
