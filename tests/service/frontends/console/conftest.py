import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import programs
from tests.servers import PATIENCE, Server
from tests.service.frontends.console.browsing import Watch

# Without these, Chromium itself calls home at each start.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
_WAIT_MS = PATIENCE * 1000 // 5

expect.set_options(timeout=_WAIT_MS)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running, which breaks `asyncio.run`."""
    # The shell is the same engine without the rest of the browser, and much quicker.
    chromium = shutil.which("chromium-headless-shell") or programs.require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--backend", "onnxruntime") as server:
        yield server


@pytest.fixture(scope="module")
def context(browser):
    """Shared, since each one is a new window, which takes longer than most tests."""
    context = browser.new_context(
        viewport={"width": 1400, "height": 900}, permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(_WAIT_MS)
    context.new_page()  # Keeps the window open.
    return context


@pytest.fixture
def watch(context):
    with context.new_page() as page:
        yield Watch(page)


@pytest.fixture
def page(watch):
    """A test that uses it fails on a script's error, a breach of the policy, or a second origin."""
    yield watch.page
    assert watch.faults == []
    assert len(watch.origins) == 1, watch.origins
