"""A report and its picture as one HTML file, made of the console's own scripts and styles."""

import hashlib
import html
import json
import re
from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING

from engines.text import printable

if TYPE_CHECKING:
    from engines.records.report import Report

_STATIC = Path(__file__).with_name("static").resolve()
_STYLES = "base", "report", "graph"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
<main><noscript>This report needs JavaScript.</noscript></main>
<script type="application/json" id="report">{report}</script>
<script>{script}</script>
</html>
"""


def render(report: "Report", title: str) -> str:
    """Return a page that needs no server and no network. It is ASCII, whatever the names in it."""
    style = "".join(_read(_STATIC / f"styles/{name}.css") for name in _STYLES)
    script = _script()
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        f"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return _PAGE.format(
        policy=policy,
        title=html.escape(printable(title)).encode("ascii", "xmlcharrefreplace").decode(),
        style=style,
        # With no "<" left, no name can end the element.
        report=json.dumps(report.model_dump(mode="json")).replace("<", r"\u003c"),
        script=script,
    )


def _script() -> str:
    modules: dict[Path, str] = {}
    _link(_STATIC / "standalone.js", modules)
    licence, dagre = (_read(_STATIC / f"vendor/dagre.{kind}") for kind in ("LICENSE", "min.js"))
    parts = [f"/* dagre\n{licence}*/", dagre, "const modules = [];", *modules.values()]
    # Our scripts have other characters than ASCII only in strings, where escapes mean the same.
    return re.sub(r"[^\0-\x7f]", lambda match: json.dumps(match[0])[1:-1], "\n".join(parts))


def _link(path: Path, modules: dict[Path, str]) -> int:
    """Turn a module into a function, after those that it imports, and return its number.

    Only `import { a, b } from "./file.js";` and `export` before a declaration are understood.
    """

    def imported(match: re.Match[str]) -> str:
        return f"const {match[1]} = modules[{_link((path.parent / match[2]).resolve(), modules)}];"

    if path not in modules:
        source = _IMPORT.sub(imported, _read(path))
        names = ", ".join(match[2] for match in _EXPORT.finditer(source))
        body = _EXPORT.sub(r"\1", source)
        modules[path] = f"modules.push((() => {{\n{body}return {{ {names} }};\n}})());"
    return list(modules).index(path)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
