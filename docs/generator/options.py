"""The table of options in docs/checking.md. The rest of that page is written by hand."""

import re
from pathlib import Path

from pydantic.fields import FieldInfo

from docs.generator.markdown import table
from engines.records.options import Options, Shown, value_type

_NOTICE = "<!-- `make docs` writes this table from engines/records/options.py. -->\n\n"


def render() -> str:
    text = (Path(__file__).parents[1] / "checking.md").read_text(encoding="utf-8")
    before, after = text.split(_NOTICE)
    rows = [(f"`{name}`", _values(f), f.description) for name, f in Options.model_fields.items()]
    written = table(["Option", "Values", "Meaning"], rows)
    return before + _NOTICE + written + "\n" + re.sub(r"\A(\|.*\n)*", "", after)


def _values(field: FieldInfo) -> str:
    shown, (kind, _) = Shown.of(field), value_type(field)
    choices = (True, False) if kind is bool else shown.choices
    words = {choice: str(choice).lower() if kind is bool else choice for choice in choices}
    marked = [f"`{word}`" + " (default)" * (key == field.default) for key, word in words.items()]
    return ", ".join(marked) or f"`{shown.metavar or kind.__name__.upper()}`"
