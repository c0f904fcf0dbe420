import hashlib
from pathlib import Path

import pytest

from service.frontends import console

HTML = {"Accept": "text/html,*/*"}


def test_only_a_client_that_asks_for_html_gets_the_console(server):
    page, links = server.http.get("/", headers=HTML), server.http.get("/")

    assert page.headers["content-type"].startswith("text/html")
    assert links.json().keys() == {"name", "version", "docs", "models"}
    assert page.headers["vary"] == links.headers["vary"] == "Accept"


@pytest.mark.parametrize("path", ["/", "/docs", "/console/index.html"])
def test_a_page_allows_nothing_inline_and_no_other_origin(server, path):
    policy = server.http.get(path, headers=HTML).headers["content-security-policy"]
    rules = {name: sources for name, *sources in map(str.split, policy.split(";"))}

    assert rules["default-src"] == rules["frame-ancestors"] == ["'none'"]
    assert rules["script-src"] == rules["style-src"] == rules["connect-src"] == ["'self'"]


def test_an_unchanged_file_is_not_sent_again(server):
    tag = server.http.get("/console/dom.js").headers["etag"]

    assert server.http.get("/console/dom.js", headers={"If-None-Match": tag}).status_code == 304


@pytest.mark.parametrize("path", ["", "app", "none.js", "..%2Froutes.py", "a%00", "x" * 300])
def test_nothing_but_the_consoles_files_is_served(server, path):
    response = server.http.get(f"/console/{path}")

    assert (response.status_code, response.json().keys()) == (404, {"error"})


def test_the_layout_library_is_the_release_that_its_note_names():
    vendor = Path(console.__file__).parent / "static" / "vendor"
    digest = hashlib.sha256((vendor / "dagre.min.js").read_bytes()).hexdigest()

    assert digest in (vendor / "README.md").read_text()
