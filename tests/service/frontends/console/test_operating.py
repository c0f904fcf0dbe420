"""The list of models and a model's page, in Chromium against a real server."""

import pytest
from playwright.sync_api import expect

from tests.cases.small import contradiction, scaler
from tests.engines.sandbox.laborious import laborious
from tests.servers import Server, eventually
from tests.service.frontends.console.browsing import ask, drop, open_request, press, refresh, row

pytestmark = pytest.mark.slow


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

    expect(page.locator(".headline")).to_contain_text("Version 1")


def test_versions_are_rolled_back_promoted_and_deleted(page, server):
    server.deploy("m", scaler(2))
    server.deploy("m", scaler(3))
    assert ask(server, "m") == 3
    page.goto(f"{server.url}/#/models")
    listed = row(page, "m")
    cells = ["m", "Version 2", "Version 2 ready", "onnxruntime", "B", "1", "0", "ms"]
    expect(listed.get_by_role("cell")).to_contain_text(cells)
    listed.get_by_role("link").click()

    press(page, "Roll back to version 1")
    expect(row(page, "Version 1")).to_contain_text("live, pinned")
    assert ask(server, "m") == 2
    press(page, "Promote version 2")
    expect(row(page, "Version 2")).to_contain_text("live, pinned")
    assert ask(server, "m") == 3
    press(page, "Follow the newest version")
    expect(row(page, "Version 2")).not_to_contain_text("pinned")

    server.http.post("/v2/repository/models/m/unload").raise_for_status()
    press(page, "Load again")
    expect(row(page, "Version 2")).to_contain_text("ready")
    expect(row(page, "Version 1")).to_contain_text("ready")

    press(page, "Delete version 1")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    press(page, "Delete version 2")
    press(page, "Delete")
    expect(row(page, "Version 2")).to_have_count(0)
    assert ask(server, "m") == 2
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
    expect(page.get_by_role("dialog")).to_contain_text("held until you make it live")
    press(page, "Add the version")

    expect(page.locator(".notice")).to_contain_text(
        "Version 2 is held. It was uploaded with promote"
    )
    expect(row(page, "Version 2")).to_contain_text("ready held")
    given = {"precision": "fp32", "promote": "manual", "min_agreement": 0.5}
    assert server.record("gated", 2)["options"] == given
    press(page, "Make version 2 live")
    expect(page.locator(".notice")).to_have_count(0)
    assert ask(server, "gated") == 3


def test_the_list_has_each_models_traffic_reasons_and_marks(page, server):
    long = "A" * 128
    assert server.put("broken", contradiction()).status_code == 422
    assert server.http.post("/v2/models/broken/infer", json={"inputs": []}).status_code == 503
    server.deploy(long, scaler())
    server.deploy(long, scaler(), promote="manual")
    server.http.patch(f"/api/v1/models/{long}", json={"default_version": 1}).raise_for_status()
    page.goto(f"{server.url}/#/models")

    cells = row(page, "broken").get_by_role("cell")
    expect(cells.nth(2)).to_contain_text(f"rejected{server.record('broken')['error']}")
    assert cells.all_inner_texts()[5:7] == ["1", "1"]
    marks = row(page, long).locator(".badge")
    expect(marks).to_have_text(["pinned", "ready", "held"])
    expect(row(page, long)).to_contain_text("It was uploaded with promote")
    assert row(page, long).get_by_role("cell").all_inner_texts()[5:7] == ["0", "0"]
    for width in 1400, 400:
        page.set_viewport_size({"width": width, "height": 2000})
        expect(marks.last).to_be_in_viewport(ratio=1)
        expect(row(page, "broken").locator(".badge")).to_be_in_viewport(ratio=1)

    server.put(long, contradiction())
    refresh(page)
    expect(marks).to_have_text(["pinned", "rejected", "ready", "held"])
    expect(row(page, long)).to_contain_text("It was uploaded with promote")


def test_the_budget_and_what_is_in_memory_are_shown(page, tmp_path):
    flags = "--backend", "onnxruntime", "--memory-budget", 512, "--keep-unused", 1
    with Server(tmp_path, *flags) as server:
        server.deploy("m", scaler())
        server.deploy("m", scaler(), promote="force")
        eventually(lambda: not server.record("m")["resident"])
        page.goto(f"{server.url}/#/models")
        meter = page.get_by_role("meter", name="Memory budget")
        expect(meter).to_have_attribute("max", str(512 << 20))
        used = server.metric("tensorgate_memory_used_bytes")
        expect(meter).to_have_attribute("value", str(int(used)))

        page.get_by_role("link", name="m", exact=True).click()
        expect(row(page, "Version 1")).to_contain_text("on demand")
        expect(row(page, "Version 2").locator("[data-heading=Memory]")).to_contain_text("B")
        page.goto("about:blank")


def test_a_deletion_is_asked_about_the_model_as_it_is_now(page, server):
    dialog = page.get_by_role("dialog")
    server.deploy("shared", scaler(2))
    page.goto(f"{server.url}/#/models/shared")
    press(page, "Delete model")
    expect(dialog).to_contain_text("It has 1 version.")
    server.deploy("shared", scaler(3))
    server.deploy("shared", scaler(3), promote="manual")
    press(page, "Delete")
    expect(dialog).to_contain_text("changed meanwhile.It has 3 versions.")
    server.http.delete("/api/v1/models/shared/versions/3").raise_for_status()
    server.deploy("shared", scaler(3), promote="manual")  # As many, but not the same.
    with page.expect_response("**/api/v1/models"):
        press(page, "Delete")
    press(page, "Cancel")

    press(page, "Roll back to version 1")
    expect(page.get_by_text("Version 1 is pinned, so version 2 does not take over")).to_be_visible()
    press(page, "Delete version 1")
    expect(dialog).to_contain_text("It is pinned, and the pin ends. Version 2 takes over.")
    press(page, "Delete")
    expect(row(page, "Version 2")).to_contain_text("live")
    assert ask(server, "shared") == 3
    press(page, "Delete version 2")
    expect(dialog).to_contain_text("No other version can take over")


def test_a_link_to_what_is_deleted_gives_a_notice(page, server):
    server.deploy("pruned", scaler(2))
    server.deploy("pruned", scaler(3))
    page.goto(f"{server.url}/#/models/pruned/1")
    expect(page.locator(".headline")).to_contain_text("Version 1")
    server.http.delete("/api/v1/models/pruned/versions/1").raise_for_status()

    for come_back in lambda: refresh(page), page.reload:
        come_back()
        expect(page.locator(".notice")).to_contain_text("pruned has no version 1")
        expect(page.get_by_role("tab")).to_have_count(0)
    server.http.delete("/api/v1/models/pruned").raise_for_status()
    refresh(page)
    expect(page.locator(".notice")).to_contain_text("There is no model pruned")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


def test_typing_scrolling_and_clicks_survive_traffic_and_a_new_live_version(page, server):
    server.deploy("busy", scaler(2))
    server.deploy("busy", scaler(3))
    page.set_viewport_size({"width": 910, "height": 900})
    open_request(page, server, "busy")
    page.get_by_label("Values of x").fill("21")
    page.get_by_role("button", name="Roll back to version 1").hover()
    scrolled = page.locator(".versions .scrolls")
    left = scrolled.evaluate("(list) => list.scrollLeft")
    assert left > 0

    page.mouse.down()
    ask(server, "busy")
    refresh(page)
    expect(row(page, "Version 2")).to_contain_text("ms")
    assert scrolled.evaluate("(list) => list.scrollLeft") == left
    page.mouse.up()
    press(page, "Follow the newest version")

    expect(row(page, "Version 2")).to_contain_text("live")
    page.get_by_label("Values of x").focus()
    server.deploy("busy", scaler(4))
    refresh(page)
    expect(page.get_by_label("Answered by")).to_contain_text("now 3")
    page.keyboard.press("Enter")
    expect(page.locator(".tensor pre")).to_have_text("84, 84")

    page.get_by_role("link", name="Version 1").click()
    expect(page.locator(".headline")).to_contain_text("Version 1")
    page.get_by_role("tab", name="Try a request").click()
    press(page, "Send")
    expect(page.locator(".tensor pre")).to_have_text("42, 42")
    with server.frozen():
        page.get_by_label("Answered by").select_option("2")
        press(page, "Send")
        expect(page.locator(".answer")).to_contain_text("Waiting for the answer")
    expect(page.locator(".tensor pre")).to_have_text("63, 63")
    server.http.delete("/api/v1/models/busy/versions/2").raise_for_status()
    refresh(page)
    expect(page.get_by_text("Version 2 is not ready: it is deleted.")).to_be_visible()


def test_a_frozen_server_shows_and_an_old_error_goes(page, server):
    server.deploy("icy", scaler(2))
    server.deploy("icy", scaler(3))
    page.route("**/report", lambda route: route.fulfill(status=503, json={"error": "Not now."}))
    page.goto(f"{server.url}/#/models/icy")
    expect(page.get_by_role("alert")).to_have_text("Not now.")
    page.unroute("**/report")
    refresh(page)
    expect(page.locator(".headline")).to_be_visible()
    with server.frozen():
        press(page, "Roll back to version 1")
        expect(page.locator(".working")).to_have_text("Making version 1 live")
        expect(page.locator(".notice")).to_contain_text("The server has not answered")
    expect(row(page, "Version 1")).to_contain_text("live, pinned")
    expect(page.locator(".working")).to_have_count(0)

    def delete_first(route):
        if route.request.method == "PATCH":
            server.http.delete("/api/v1/models/icy/versions/2").raise_for_status()
        route.continue_()

    page.route("**/api/v1/models/icy", delete_first)
    press(page, "Promote version 2")
    expect(page.get_by_role("alert")).to_contain_text('no version "2"')
    server.deploy("icy", scaler(3))
    refresh(page)
    expect(page.get_by_role("alert")).to_have_count(0)
