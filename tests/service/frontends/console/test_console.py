"""What all pages share: keys, themes and the policy."""

import pytest
from playwright.sync_api import expect

from tests.cases.small import scaler
from tests.servers import Server
from tests.service.frontends.console.browsing import copied, drop, press, run

pytestmark = pytest.mark.slow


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
