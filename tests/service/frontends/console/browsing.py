"""What a user does in the console, and what the browser does meanwhile."""

from urllib.parse import urlsplit

# Ends a script, a comment, an attribute and each kind of string, and is markup if it is parsed.
HOSTILE = "</script><!--<img src=x onerror=alert(1)>'\"\\ $(touch owned) `touch owned` %s !! é😀\nx"

_DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) {
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  }
  const drop = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  document.querySelector(".drop").dispatchEvent(drop);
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


def drop(page, files):
    """Drop models or bytes, by file name."""
    page.locator(".drop").wait_for()
    contents = [f if isinstance(f, bytes) else f.SerializeToString() for f in files.values()]
    page.evaluate(_DROP, list(zip(files, map(list, contents), strict=True)))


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
