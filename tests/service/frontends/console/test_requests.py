"""Trying a request, in Chromium against a real server."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from playwright.sync_api import expect

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.service.frontends.console.browsing import (
    HOSTILE,
    copied,
    open_request,
    press,
    run,
)

pytestmark = pytest.mark.slow


def echo(*tensors):
    """Gives back each `(name, type, shape)` as `out0`, `out1` and so on."""
    inputs = [helper.make_tensor_value_info(*tensor) for tensor in tensors]
    outputs = [helper.make_tensor_value_info(f"out{i}", *t[1:]) for i, t in enumerate(tensors)]
    pairs = zip(inputs, outputs, strict=True)
    nodes = [helper.make_node("Identity", [x.name], [y.name]) for x, y in pairs]
    graph = helper.make_graph(nodes, "echo", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def test_copied_requests_run_whatever_the_names_and_values(page, server, tmp_path):
    tensors = [
        (HOSTILE, TensorProto.STRING, [300]),
        ("__proto__", TensorProto.INT64, []),
        ("real", TensorProto.FLOAT16, ["n", 2]),
        ("flags", TensorProto.BOOL, ["n"]),
    ]
    server.deploy("echo", echo(*tensors), target="cpu")
    open_request(page, server, "echo")
    values = page.get_by_label("Values of")
    for index, text in enumerate([f'{json.dumps(HOSTILE)}, "-n"', str(2**63 - 1), "NaN, -0.5"]):
        values.nth(index).fill(text)
    press(page, "Send")
    expect(page.locator(".tensor pre")).to_contain_text(["<img", str(2**63 - 1), "NaN, -0.5"])

    answer = json.loads(run("curl", copied(page, "curl"), tmp_path))
    data = [output["data"] for output in answer["outputs"]]
    np.testing.assert_equal(data, [[HOSTILE, "-n"] * 150, [2**63 - 1], [np.nan, -0.5], [True]])
    printed = run("Python", copied(page, "Python"), tmp_path)
    for value in repr(HOSTILE.encode()), str(2**63 - 1), "nan -0.5", "True":
        assert value in printed
    assert list(tmp_path.iterdir()) == []
    assert page.locator("main img").count() == 0


def test_a_wrong_request_is_explained(page, server):
    server.put("pairs", scaler())
    open_request(page, server, "pairs")

    page.get_by_label("Values of x").fill("1, two")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("but got two")
    page.get_by_label("Values of x").fill("1")
    page.get_by_label("Shape of x").fill("1x3")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("[1, 3]")


def test_copying_works_where_the_browser_hides_its_clipboard(page, server):
    server.put("pairs", scaler())
    open_request(page, server, "pairs")
    page.evaluate("window.clipboard = navigator.clipboard; delete Navigator.prototype.clipboard")
    press(page, "Copy as curl")

    expect(page.get_by_text("Copied as curl.")).to_be_visible()
    assert page.evaluate("clipboard.readText()").startswith(f"curl -sS '{server.url}/v2/models/")


def test_generated_inputs_suit_the_model(page, server):
    model = proto(
        """(int64[n, t] ids, float[n, t] mask) => (float[n, t] y) {
            found = Gather(table, ids)
            y = Mul(found, mask)
        }""",
        table=np.float32([10, 20]),
    )
    server.deploy("tokens", model, dim=["n:2:2:2", "t:1:3:3"])
    open_request(page, server, "tokens")
    press(page, "Send")

    expect(page.locator(".tensor")).to_have_text("y FP32 [2, 3]20, 10, 20, 10, 20, 10")


def test_after_a_roll_back_the_live_version_answers_and_is_named(page, server, tmp_path):
    for factor in 1, 2, 3:
        server.deploy("three", scaler(factor))
    open_request(page, server, "three/3")
    page.get_by_label("Values of x").fill("7")
    press(page, "Roll back to version 1")
    press(page, "Send")
    expect(page.get_by_label("Answer", exact=True)).to_contain_text("Version 1 answered")
    expect(page.locator(".tensor pre")).to_have_text("7, 7")
    following = [(language, copied(page, language)) for language in ("curl", "Python")]

    page.get_by_label("Answered by").select_option(label="Version 3, which is not live")
    press(page, "Send")
    expect(page.get_by_label("Answer", exact=True)).to_contain_text("Version 3 answered")
    assert "21" in run("curl", copied(page, "curl"), tmp_path)
    server.http.patch("/api/v1/models/three", json={"default_version": 2}).raise_for_status()
    for language, snippet in following:
        assert "14" in run(language, snippet, tmp_path)

    open_request(page, server, "three/1")
    expect(page.get_by_label("Answered by")).to_have_value("1")


def test_too_many_values_are_refused_and_old_answers_do_not_linger(page, server):
    server.put("pairs", scaler())
    open_request(page, server, "pairs")
    answer = page.get_by_label("Answer", exact=True)
    press(page, "Send")
    expect(answer).to_contain_text("answered")

    page.get_by_label("Shape of x").fill("4, 2")
    expect(answer).to_contain_text("The request has changed since this answer.")
    page.get_by_label("Values of x").fill("1 " * 11)
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("got 11 values, but the shape [4, 2] holds 8")
    expect(answer).to_have_text("Answer")
    page.get_by_label("Values of x").fill("1 " * 7)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("7 values, repeated to make 8")).to_be_visible()


def test_numbers_are_shown_as_the_server_sent_them(page, server):
    server.deploy("exact", echo(("x", TensorProto.DOUBLE, [50])), target="cpu")
    open_request(page, server, "exact")
    page.get_by_label("Values of x").fill("123456789, 0.1234567890123, -0.0")
    with page.expect_response("**/infer") as answered:
        press(page, "Send")

    expect(page.locator(".tensor pre")).to_contain_text("123456789, 0.1234567890123, -0.0, 1234")
    expect(page.locator(".tensor")).to_contain_text("From 0 to 123456789,")
    page.get_by_text("The raw answer").click()
    expect(page.locator(".raw pre")).to_have_text(answered.value.text())
    press(page, "Copy the whole answer")
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == answered.value.text()


def test_an_optional_input_is_sent_only_when_it_is_given(page, server):
    text = "(float[2] x, float[1] k) => (float[2] y) { y = Mul(x, k) }"
    server.deploy("tunable", proto(text, k=np.float32([2])))
    open_request(page, server, "tunable")
    page.get_by_label("Values of x").fill("3")
    for change, shown in [
        (lambda: None, "6, 6"),
        (lambda: page.get_by_label("Values of k").fill("5"), "15, 15"),
        (page.get_by_label("Send k").uncheck, "6, 6"),
    ]:
        change()
        press(page, "Send")
        expect(page.locator(".tensor pre")).to_have_text(shown)
