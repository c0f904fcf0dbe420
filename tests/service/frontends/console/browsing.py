"""What a user does in the console, and what the browser does meanwhile."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np

from tests import programs
from tests.servers import PATIENCE

# Ends a script, a comment, an attribute and each kind of string, and is markup if it is parsed.
HOSTILE = "</script><!--<img src=x onerror=alert(1)>'\"\\ $(touch owned) `touch owned` %s !! é😀\nx"

_DROP = """(target, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) {
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  }
  const drop = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  target.dispatchEvent(drop);
}"""


class Watch:
    """Notes each origin that a page asks, and each fault that it has."""

    def __init__(self, page):
        self.page, self.origins, self.faults = page, set(), []
        page.on("request", lambda request: self._asked(urlsplit(request.url)))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._logged)

    def _asked(self, address):
        self.origins.add((address.scheme, address.netloc))

    def _logged(self, message):
        # Chromium logs breaches of the policy here, but also each error status, which tests cause.
        if message.type == "error" and "responded with a status" not in message.text:
            self.faults.append(message.text)


def drop(page, files, on=".drop"):
    """Drop models or bytes, by file name."""
    contents = [f if isinstance(f, bytes) else f.SerializeToString() for f in files.values()]
    page.locator(on).evaluate(_DROP, list(zip(files, map(list, contents), strict=True)))


def drop_folder(page, folder, files):
    """A script cannot make a folder to drop, but the browser's own input can."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    page.locator(".drop").wait_for()
    devtools = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    for step in "dragEnter", "dragOver", "drop":
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 99, "y": 99, "data": dragged})


def uses(page):
    """What each file beside the model is taken for."""
    return page.locator(".file:has(select)").evaluate_all(
        """(rows) => Object.fromEntries(
          rows.map((row) => [row.firstChild.textContent, row.querySelector("select").value]))"""
    )


def refresh(page):
    """Come back to the tab, which is quicker than waiting for its next refresh."""
    with page.expect_response("**/api/v1/usage"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def row(page, link):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=link, exact=True))


def ask(server, name):
    """The factor of the `scaler` that is live."""
    return server.infer(name, {"x": np.ones((1, 2), np.float32)})["y"][0, 0]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def boxes(page):
    return page.get_by_role("treeitem")


def selected(page):
    return page.locator("[role=treeitem][aria-selected]")


def open_request(page, server, name):
    page.goto(f"{server.url}/#/models/{name}")
    page.get_by_role("tab", name="Try a request").click()


def copied(page, language):
    press(page, f"Copy as {language}")
    page.get_by_text(f"Copied as {language}.").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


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
