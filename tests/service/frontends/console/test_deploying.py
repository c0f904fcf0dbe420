"""The form that checks and deploys, in Chromium against a real server."""

import io
import json
from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

from engines.records.accuracy import percent
from tests.cases.graphs import proto
from tests.cases.small import dense, determinant, scaler, with_external_data
from tests.cases.staged import sandwich
from tests.servers import Server, eventually
from tests.service.frontends.console.browsing import (
    ask,
    drop,
    drop_folder,
    press,
    refresh,
    row,
    selected,
    uses,
)

pytestmark = pytest.mark.slow


def start(page, server, files):
    page.goto(server.url)
    drop(page, files)
    expect(page.get_by_role("button", name="Check")).to_be_enabled()


def add_range(page, **typed):
    if not page.get_by_role("button", name="Add a range").is_visible():
        page.get_by_text("Ranges and more options").click()
    press(page, "Add a range")
    for label, text in typed.items():
        page.locator(".range-row").last.get_by_label(label, exact=True).fill(text)


def deployed(page, server, name):
    """The options of the version that Deploy adds."""
    press(page, "Deploy")
    page.wait_for_url(f"**/models/{name}/1")
    return server.record(name)["options"]


def exists(server, name):
    return server.http.get(f"/api/v1/models/{name}").is_success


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

    shown = page.locator(".tensor pre").inner_text().split(" and ")[0]
    first_row = np.frombuffer(data, np.float32)[:48]
    np.testing.assert_allclose(json.loads(f"[{shown}]"), first_row, rtol=1e-5)
    assert server.record("my-dense")["options"] == {"dim": ["n:1:4:4"]}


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
    model, data = with_external_data("weights.bin")
    drop(page, {"dense.onnx": model})
    press(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text('"weights.bin"')

    drop(page, {"weights.bin": data})
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Check")
    expect(page.locator(".headline .badge")).to_have_text("supported")
    expect(page.get_by_role("alert")).to_have_count(0)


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


def test_a_range_with_only_a_max_keeps_the_other_defaults(page, server):
    start(page, server, {"capped.onnx": scaler()})
    add_range(page, Dim="n", max="64")

    assert deployed(page, server, "capped") == {"dim": ["n:1:8:64"]}
    eventually(lambda: server.record("capped")["state"] == "ready")
    assert ask(server, "capped") == 2


def test_a_range_is_used_or_refused_and_can_be_removed(page, server):
    start(page, server, {"ranged.onnx": scaler()})
    for typed, message in [
        ({"max": "4"}, "needs the name of its dim"),
        ({"Dim": "n"}, 'The range of "n" has no size'),
        ({"Dim": "n", "max": "1e"}, 'a whole number as its max, but got "1e"'),
    ]:
        add_range(page, **typed)
        page.get_by_text("Ranges and more options").click()
        press(page, "Deploy")
        expect(page.get_by_role("alert")).to_contain_text(message)
        expect(page.locator(".range-row input:focus")).to_be_visible()
        press(page, "Remove the range")
        expect(page.get_by_role("alert")).to_have_count(0)
    add_range(page, Dim="batch", max="4")
    press(page, "Deploy")
    expect(page.get_by_role("alert")).to_contain_text('for "batch". Its dims are "n".')
    page.get_by_role("button", name="Remove the range").first.click()
    assert not exists(server, "ranged")

    page.get_by_label("Dim", exact=True).fill("n:1:2:32")
    assert deployed(page, server, "ranged") == {"dim": ["n:1:2:32"]}


def test_a_deployment_leaves_a_fresh_form_and_a_taken_name_is_asked_about(page, server):
    start(page, server, {"model.onnx": scaler(2)})
    page.get_by_label("Name").fill("fraud")
    add_range(page, Dim="n:4")
    page.get_by_label("Verify").select_option("warn")
    assert deployed(page, server, "fraud") == {"dim": ["n:4:4:4"], "verify": "warn"}
    expect(page.get_by_label("Verification")).to_be_visible()

    page.get_by_role("link", name="Check or deploy").click()
    drop(page, {"model.onnx": scaler(3)})
    expect(page.get_by_label("Name")).to_have_value("model")
    expect(page.locator(".range-row, .set code")).to_have_count(0)

    page.get_by_label("Name").fill("fraud")
    press(page, "Deploy")
    dialog = page.get_by_role("dialog", name="Add a version to fraud?")
    expect(dialog).to_contain_text("takes over from version 1")
    dialog.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("button", name="Deploy")).to_be_enabled()
    assert "error" in server.record("fraud", 2)


def test_a_drop_keeps_a_typed_name_and_folded_options_show_that_they_are_set(page, server):
    start(page, server, {"first.onnx": scaler()})
    page.get_by_label("Name").fill("mine")
    add_range(page, Dim="n", max="4")
    page.get_by_label("Batching").select_option("off")
    page.get_by_text("Ranges and more options").click()
    drop(page, {"second.onnx": scaler()})

    expect(page.locator(".file")).to_contain_text("second.onnx")
    expect(page.get_by_label("Name")).to_have_value("mine")
    expect(page.locator("summary code:visible")).to_have_text(["n max 4", "batching=off"])


def test_an_upload_that_the_server_has_cannot_be_cancelled_and_ends_quietly(page, server):
    start(page, server, {"late.onnx": scaler()})
    with ExitStack() as stack:

        def freeze(route):
            if route.request.method == "PUT":
                stack.enter_context(server.frozen())
            route.continue_()

        page.route("**/models/late", freeze)
        page.get_by_role("button", name="Deploy").dblclick()
        expect(page.locator(".working")).to_contain_text("too late to cancel")
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        drop(page, {"other.onnx": scaler()})
        expect(page.get_by_role("alert")).to_contain_text("An upload is under way")
        page.get_by_role("link", name="Models").click()

    eventually(lambda: server.record("late").get("state") == "ready")
    refresh(page)
    expect(row(page, "late")).to_be_visible()
    assert page.url.endswith("#/models")
    page.get_by_role("link", name="Check or deploy").click()
    expect(page.locator(".notice")).to_have_text("Version 1 of late was added.")


def test_a_cancelled_upload_adds_no_version_or_says_that_it_did(page, server):
    start(page, server, {"halted.onnx": scaler()})
    held = []
    page.route(
        "**/halted", lambda r: held.append(r) if r.request.method == "PUT" else r.continue_()
    )
    with page.expect_request(lambda request: request.method == "PUT"):
        press(page, "Deploy")
    press(page, "Cancel")
    expect(page.get_by_role("button", name="Deploy")).to_be_enabled()
    assert not exists(server, "halted")

    server.put("halted", scaler(), wait=False)  # As if the last bytes had just been sent.
    expect(page.locator(".notice")).to_contain_text("too late. Version 1 of halted was added")


@pytest.mark.parametrize("action", ["Check", "Deploy"])
def test_a_double_click_shows_progress_and_cancel(page, server, action):
    start(page, server, {"twice.onnx": scaler()})
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with server.frozen():
        page.get_by_role("button", name=action).dblclick()
        expect(page.get_by_role("progressbar")).to_be_visible()
        press(page, "Cancel")
        expect(page.get_by_role("button", name=action)).to_be_enabled()

    expect(page.get_by_role("progressbar")).to_have_count(0)
    assert len(asked) == 1
    assert not exists(server, "twice")


def test_a_changed_option_makes_the_verdict_and_the_suggested_ranges_stale(page, server):
    start(page, server, {"m.onnx": scaler()})
    page.get_by_text("Ranges and more options").click()
    press(page, "Check")
    badges, most = page.locator(".headline .badge"), page.get_by_label("max", exact=True)
    expect(badges).to_have_text(["supported"])
    expect(most).to_have_attribute("placeholder", "32")

    page.get_by_label("Placement").select_option("dla-only")
    expect(badges).to_have_text(["supported", "stale"])
    expect(most).to_have_attribute("placeholder", "auto")
    press(page, "Check again")
    expect(badges).to_have_text(["unsupported"])
    most.fill("2")
    expect(badges).to_have_text(["unsupported", "stale"])


def test_a_hugging_face_folder_is_sorted(page, server, tmp_path):
    model, data = with_external_data("weights/w.bin")
    files = {"onnx/a.onnx": scaler(), "onnx/b.onnx": model, "onnx/weights/w.bin": data}
    parts = {
        "tokenizer.json": "none",  # That beside the model counts.
        "onnx/tokenizer.json": "tokenizer",
        "sentences.txt": "sample",
        "config.json": "none",
        "pytorch_model.bin": "none",
        "vocab.txt": "none",
        "diagram.png": "none",
    }
    page.goto(server.url)
    drop_folder(page, tmp_path / "repo", files | dict.fromkeys(parts, b"{}") | {".git/HEAD": b""})
    expect(page.get_by_label("Model, one of 2")).to_have_value("none")
    expect(page.get_by_role("button", name="Check")).to_be_disabled()
    page.get_by_label("Model, one of 2").select_option(index=2)

    expect(page.get_by_label("Use of onnx/weights/w.bin")).to_have_value("data")
    assert uses(page) == parts | {"onnx/weights/w.bin": "data"}
    press(page, "Remove onnx/tokenizer.json")
    page.get_by_label("Use of tokenizer.json").select_option("none")
    expect(page.get_by_label("Use of sentences.txt")).to_have_value("none")
    press(page, "Check")
    expect(page.locator(".headline")).to_contain_text("onnx/b.onnxsupported")


def test_samples_are_recognised_and_give_int8_and_its_accuracy(page, server):
    rows = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    samples = {f"sample-{index}.npy": io.BytesIO() for index in range(2)}
    for file, array in zip(samples.values(), rows, strict=True):
        np.save(file, array)
    server.deploy("small", dense()[0])
    start(page, server, {"small.onnx": dense()[0]} | {k: f.getvalue() for k, f in samples.items()})
    assert uses(page) == dict.fromkeys(samples, "sample")
    page.get_by_label("Precision").select_option("int8")
    press(page, "Deploy")
    press(page, "Add the version")

    expect(page.locator(".headline")).to_contain_text("of the work in INT8")
    against = {"float": "the float model", "live": "the version that was live"}
    accuracy = server.record("small", 2)["accuracy"]
    assert [each["against"] for each in accuracy] == list(against)
    for each in accuracy:
        line = f"{percent(each['agreement'])} agreement ({each['measure']}) with "
        expect(page.get_by_label("Accuracy")).to_contain_text(line + against[each["against"]])


def test_the_fix_that_asks_for_profiles_can_be_followed(page, server):
    model = proto(
        "(float[8] x, int64[1] end) => (float[m] y) { y = Slice(x, zero, end) }", zero=np.int64([0])
    )
    start(page, server, {"cut.onnx": model})
    page.get_by_label("Target").select_option("tensorrt-11")
    press(page, "Check")
    expect(page.get_by_label("Blockers")).to_contain_text("Give the option profiles")

    page.get_by_text("Ranges and more options").click()
    page.get_by_label("Profiles").fill("[{")
    press(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text("Profiles must be JSON")
    page.get_by_label("Profiles").fill(
        '[{"end": {"values": {"min": [1], "opt": [2], "max": [4]}}}]'
    )
    press(page, "Check")
    expect(page.get_by_label("Inputs and outputs")).to_contain_text("values [1] to [4]")


def test_a_changed_file_and_a_stopped_server_are_told_apart(watch, tmp_path):
    page = watch.page
    with Server(tmp_path, "--backend", "onnxruntime") as server:
        page.goto(server.url)
        drop_folder(page, tmp_path / "net", {"model.onnx": scaler()})
        expect(page.get_by_label("Name")).to_have_value("net")
        (tmp_path / "net/model.onnx").unlink()
        press(page, "Check")
        expect(page.get_by_role("alert")).to_contain_text("model.onnx has changed or gone")
        drop(page, {"m.onnx": scaler()})
        expect(page.get_by_role("alert")).to_have_count(0)

    press(page, "Check")
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")


def test_the_files_of_another_model_in_the_folder_are_left_out(page, server, tmp_path):
    model, data = with_external_data("w.bin")
    own = {"a/w.bin": "data", "a/labels.txt": "labels", "a/tests/x.npy": "sample"}
    page.goto(server.url)
    above = {"shared.npz": "sample", "w.bin": "none"}
    models = dict.fromkeys(["a/net.onnx", "b/net.onnx", "top.onnx"], model)
    files = models | dict.fromkeys(own | above, data)
    drop_folder(page, tmp_path / "runs", files)

    for index, parts in (2, dict.fromkeys(own, "none")), (0, own):
        page.get_by_label("Model, one of 3").select_option(index=index)
        expect(page.get_by_label("Name")).to_have_value("net")
        expect(page.get_by_label("Use of a/w.bin")).to_have_value(parts["a/w.bin"])
        assert uses(page) == parts | above


def test_a_taken_name_is_asked_about_as_it_is_now_and_a_repeat_adds_nothing(page, server):
    server.deploy("taken", scaler())
    server.http.patch("/api/v1/models/taken", json={"default_version": 1}).raise_for_status()
    start(page, server, {"taken.onnx": scaler()})
    press(page, "Deploy")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Version 1 is pinned, and stays live.")
    server.http.patch("/api/v1/models/taken", json={"default_version": None}).raise_for_status()
    server.http.post("/v2/repository/models/taken/unload").raise_for_status()
    press(page, "Add the version")

    expect(dialog).to_contain_text("changed meanwhile")
    expect(dialog).to_contain_text("this loads it again. The new one takes over from version 1")
    press(page, "Add the version")
    expect(page.locator(".notice")).to_contain_text("Version 1 of taken has these files and")
    assert "error" in server.record("taken", 2)
