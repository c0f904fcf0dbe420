"""Each generated page, and the function that makes its text."""

from pathlib import Path

from docs.generator import codes, operators, options, settings

FOLDER = Path(__file__).parents[1]
PAGES = {
    "settings.md": settings.render,
    "checking.md": options.render,
    "codes.md": codes.render,
    "operators.md": operators.render,
}
