"""The console in Chromium, against a real server."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper
from playwright.sync_api import expect

from tests import programs
from tests.cases.graphs import proto
from tests.cases.small import determinant, scaler, with_external_data
from tests.cases.staged import sandwich
from tests.engines.sandbox.laborious import laborious
from tests.servers import PATIENCE, Server, eventually
from tests.service.frontends.console.browsing import (
    HOSTILE,
    copied,
    drop,
    open_request,
    press,
    selected,
)

pytestmark = pytest.mark.slow


def run(language, snippet, folder, **variables):
    programs.require("curl")
    command = ["sh"] if language == "curl" else [sys.executable, "-"]
    environment = os.environ | {"no_proxy": "*", "PYTHONUTF8": "1"} | variables
    result = subprocess.run(
        command,
        input=snippet,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        cwd=folder,
        env=environment,
    )
    assert (result.returncode, result.stderr) == (0, ""), snippet
    return result.stdout


def echo(*tensors):
    """Gives back each `(name, type, shape)` as `out0`, `out1` and so on."""
    inputs = [helper.make_tensor_value_info(*tensor) for tensor in tensors]
    outputs = [helper.make_tensor_value_info(f"out{i}", *t[1:]) for i, t in enumerate(tensors)]
    pairs = zip(inputs, outputs, strict=True)
    nodes = [helper.make_node("Identity", [x.name], [y.name]) for x, y in pairs]
    graph = helper.make_graph(nodes, "echo", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def test_a_dropped_model_and_its_data_lead_to_an_answer(page, server):
    model, data = with_external_data("weights.bin")
    page.goto(server.url)
    drop(page, {"my dense.onnx": model, "weights.bin": data})
    page.get_by_text("Ranges and more options").click()
    press(page, "Check")
    expect(page.locator(".headline .badge")).to_have_text("supported")
    page.get_by_role("group", name="n", exact=True).get_by_label("max").fill("4")
    press(page, "Deploy")

    expect(page.get_by_label("Verification")).to_contain_text("passed")
    page.get_by_role("tab", name="Try a request").click()
    page.get_by_label("Values of x").fill("1" + ", 0" * 63)
    press(page, "Send")

    shown = page.locator(".output pre").inner_text().split(" and ")[0]
    first_row = np.frombuffer(data, np.float32)[:48]
    np.testing.assert_allclose(json.loads(f"[{shown}]"), first_row, rtol=1e-5)
    assert server.record("my-dense")["options"] == {"dim": ["n:1:4:4"]}


def test_a_dropped_folder_keeps_the_paths_of_its_data(page, server, tmp_path):
    model, data = with_external_data("weights/w.bin")
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/w.bin").write_bytes(data)
    (tmp_path / "dense.onnx").write_bytes(model.SerializeToString())
    page.goto(server.url)
    page.locator(".drop").wait_for()

    # A script cannot make a folder to drop, but the browser's own input can.
    devtools = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for step in "dragEnter", "dragOver", "drop":
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 99, "y": 99, "data": dragged})
    expect(page.locator(".files code")).to_have_text(["dense.onnx", "weights/w.bin"])
    press(page, "Check")

    expect(page.locator(".headline .badge")).to_have_text("supported")


def test_a_version_shows_its_steps_until_it_is_ready(page, server):
    server.put("slow", laborious(2), wait=False, verify="off")
    eventually(lambda: server.record("slow")["state"] == "checking")
    [child] = eventually(server.children)
    child.suspend()
    try:
        with page.expect_response("**/events"):
            page.goto(f"{server.url}/#/models/slow")
        expect(page.locator("[aria-current=step]")).to_have_text("checking")
    finally:
        child.resume()

    expect(page.get_by_role("tab", name="Try a request")).to_be_visible()


def test_a_refused_model_shows_its_blocker_on_the_graph(page, server):
    page.goto(server.url)
    drop(page, {"det.onnx": determinant()})
    page.get_by_label("Target").select_option("orin-10")
    press(page, "Check")

    expect(page.locator(".headline")).to_contain_text("unsupportedFor orin-10")
    expect(page.get_by_label("Blockers")).to_contain_text("Fix:")
    expect(selected(page)).to_have_attribute("aria-label", "Det, det, ✕ Blocked")
    expect(selected(page)).to_be_in_viewport()
    expect(page.get_by_role("button", name="Deploy")).to_be_disabled()


def test_mistakes_in_an_upload_are_told_in_words(page, server):
    page.goto(server.url)
    drop(page, {"a.onnx": scaler(), "b.onnx": scaler()})
    expect(page.get_by_role("alert")).to_have_text("Expected one model, but got a.onnx, b.onnx.")

    model, data = with_external_data("weights.bin")
    drop(page, {"dense.onnx": model})
    press(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text('"weights.bin"')

    drop(page, {"weights.bin": data})
    press(page, "Check")
    expect(page.locator(".headline .badge")).to_have_text("supported")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_versions_are_rolled_back_promoted_and_deleted(page, server):
    def factor():
        return server.infer("m", {"x": np.ones((1, 2), np.float32)})["y"][0, 0]

    def row(version):
        return page.get_by_role("row").filter(has_text=f"Version {version}")

    server.deploy("m", scaler(2))
    server.deploy("m", scaler(3))
    assert factor() == 3
    page.goto(f"{server.url}/#/models")
    listed = page.get_by_role("row").filter(has=page.get_by_role("link", name="m", exact=True))
    cells = ["m", "Version 2", "onnxruntime", "Version 2 ready", "1", "0", "ms"]
    expect(listed.get_by_role("cell")).to_contain_text(cells)
    listed.get_by_role("link").click()

    press(page, "Roll back to version 1")
    expect(row(1)).to_contain_text("default, pinned")
    assert factor() == 2
    press(page, "Promote version 2")
    expect(row(2)).to_contain_text("default, pinned")
    assert factor() == 3
    press(page, "Follow the newest version")
    expect(row(2)).not_to_contain_text("pinned")

    server.http.post("/v2/repository/models/m/unload").raise_for_status()
    press(page, "Load again")
    expect(row(2)).to_contain_text("ready")
    expect(row(1)).to_contain_text("ready")

    press(page, "Delete version 1")
    page.keyboard.press("Enter")  # The focus starts on Cancel.
    press(page, "Delete version 2")
    press(page, "Delete")
    expect(row(2)).to_have_count(0)
    assert factor() == 2
    press(page, "Delete model")
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    assert server.http.get("/api/v1/models/m").status_code == 404


def test_a_held_version_says_why_and_is_made_live(page, server):
    server.deploy("gated", scaler(2))
    page.goto(server.url)
    drop(page, {"gated.onnx": scaler(3)})
    page.get_by_text("Ranges and more options").click()
    page.get_by_label("Precision").select_option("fp32")
    page.get_by_label("Promote").select_option("manual")
    page.get_by_label("Least agreement").fill("0.5")
    press(page, "Deploy")

    expect(page.locator(".hold")).to_contain_text("Version 2 is held. It was uploaded with promote")
    expect(page.get_by_role("row").filter(has_text="Version 2")).to_contain_text("ready held")
    given = {"precision": "fp32", "promote": "manual", "min_agreement": 0.5}
    assert server.record("gated", 2)["options"] == given
    press(page, "Make version 2 live")
    expect(page.locator(".hold")).to_have_count(0)
    assert server.infer("gated", {"x": np.ones((1, 2), np.float32)})["y"][0, 0] == 3


def test_the_stages_for_the_target_and_those_on_this_server_are_shown(page, server):
    page.goto(server.url)
    drop(page, {"sandwich.onnx": sandwich()})
    page.get_by_text("Ranges and more options").click()
    page.get_by_label("Target").select_option("orin-10")
    page.get_by_label("Precision").select_option("fp16")
    page.get_by_label("Keep in FP32").fill("*, *")
    press(page, "Check")

    names = ["Stage 0: TensorRT", "Stage 1: ONNX Runtime", "Stage 2: TensorRT"]
    expect(page.get_by_label("Stages").locator("strong")).to_have_text(names)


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
    expect(page.locator(".output pre")).to_contain_text(["<img", str(2**63 - 1), "NaN, -0.5"])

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

    expect(page.locator(".output")).to_have_text("y FP32 [2, 3]20, 10, 20, 10, 20, 10")


def test_it_asks_for_a_key_and_never_copies_it(page, tmp_path):
    keys = {"TENSORGATE_ADMIN_KEY": "admin-secret", "TENSORGATE_INFER_KEY": "infer-secret"}
    with Server(tmp_path, "--backend", "onnxruntime", env=keys) as server:
        page.goto(server.url)
        for key in "wrong", "infer-secret", "admin-secret":
            expect(page.get_by_label("Key", exact=True)).to_be_empty()
            assert page.get_by_text("refused that key").is_visible() == (key != "wrong")
            page.keyboard.type(f"{key}\n")
        drop(page, {"keyed.onnx": scaler()})
        press(page, "Deploy")
        page.get_by_role("tab", name="Try a request").click()
        page.get_by_label("Values of x").fill("21")

        for language in "curl", "Python":
            snippet = copied(page, language)
            assert "secret" not in snippet
            assert "42" in run(language, snippet, tmp_path, TENSORGATE_INFER_KEY="infer-secret")

        press(page, "Forget key")
        expect(page.get_by_role("dialog", name="This server needs a key")).to_be_visible()
        page.goto("about:blank")


def test_the_theme_follows_the_system_until_one_is_chosen(page, server):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    page.emulate_media(color_scheme="dark")
    page.goto(server.url)
    assert is_dark()
    press(page, "Light theme")
    page.reload()
    assert not is_dark()
    page.evaluate("localStorage.clear()")


def test_the_page_of_the_api_works_without_the_network(page, server):
    page.goto(f"{server.url}/docs")
    page.get_by_text("/api/v1/system").click()
    press(page, "Try it out")
    press(page, "Execute")

    expect(page.locator(".live-responses-table")).to_contain_text("checkable")


def test_the_policy_stops_markup_and_inline_scripts(watch, server):
    watch.page.goto(server.url)

    assert watch.page.evaluate(
        "() => { try { document.body.innerHTML = '<b>' } catch { return true } }"
    )
    watch.page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(watch.page.locator(".drop")).to_be_visible()
    assert any("style-src" in fault for fault in watch.faults)
