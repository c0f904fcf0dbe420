"""The generated pages are current, and every link leads somewhere."""

import ast
import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from docs.generator import codes, settings
from docs.generator.pages import FOLDER, PAGES
from service.cli.main import main

ROOT = FOLDER.parent
_READS_VARIABLE = re.compile(r'(?:environ\.get\(|getenv\(|environ\[)"(\w+)"(?!\] =)')


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (FOLDER / name).read_text(encoding="utf-8") == PAGES[name](), "Run `make docs`."


@pytest.mark.parametrize(
    "source", ['Rewrite(code="renamed")', 'finding("error", "brand-new", node)', 'code = "a-b"']
)
def test_a_new_code_with_no_meaning_stops_the_page(monkeypatch, source):
    (new,) = codes.codes_in(ast.parse(source))
    monkeypatch.setattr(codes, "_scan", lambda: ({new}, {new}))

    with pytest.raises(ValueError, match=f"lacks the codes .*{new}"):
        codes.render()


def test_every_flag_has_a_meaning_and_every_variable_is_listed():
    sources = [*ROOT.glob("service/**/*.py"), *ROOT.glob("engines/**/*.py")]
    read = {name for path in sources for name in _READS_VARIABLE.findall(path.read_text("utf-8"))}
    taken = [p for c in main.commands.values() for p in c.get_params(click.Context(c))]
    flags = [each for each in taken if isinstance(each, click.Option)]

    assert "AWS_REGION" in read
    assert read - set(settings.VARIABLES) == set()
    assert [flag.name for flag in flags if not flag.help] == []


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    seen, found = Counter(), set()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children).lower()
            anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
            found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return found


def links(page):
    for token in tokens(page):
        for part in [token, *(token.children or [])]:
            if part.type.startswith("html"):
                yield from re.findall(r'(?:href|src|srcset)="([^"]+)"', part.content)
            elif address := part.attrs.get("href") or part.attrs.get("src"):
                yield address


def broken_links(page):
    for link in links(page):
        address = urlsplit(link)
        target = (page.parent / unquote(address.path)).resolve() if address.path else page
        if not address.scheme and not _exists(target, unquote(address.fragment)):
            yield link


def _exists(target, anchor):
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    pages = [ROOT / "README.md", *FOLDER.rglob("*.md")]

    assert [f"{page.name}: {link}" for page in pages for link in broken_links(page)] == []


def test_a_broken_link_is_noticed(tmp_path):
    page = Path(tmp_path, "a.md")
    page.write_text("# The `A`\n\n[a](#the-a) [b](a.md#b) ![c](c.png) `[d](d)`\n\n| [e](e) |\n|-|")

    assert list(broken_links(page)) == ["a.md#b", "c.png", "e"]
