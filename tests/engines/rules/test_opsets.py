import onnx
import pytest

from engines.operators.opsets import OpsetTable
from engines.rules.registry import LAST_REVIEWED_OPSET, RULES


def test_the_highest_entry_not_above_the_opset_is_found():
    table = OpsetTable()
    table.add("new", "Erf", since=13)
    table.add("old", "Erf", since=9)

    assert [table.find("Erf", opset) for opset in (8, 9, 12, 13, 99)] == [
        None,
        "old",
        "old",
        "new",
        "new",
    ]
    assert table.find("Erf", 13, "com.example") is None


def test_an_entry_cannot_replace_another():
    table = OpsetTable()
    table.add("first", "Erf")

    with pytest.raises(ValueError, match="Erf already has an entry"):
        table.add("second", "Erf")


def test_every_version_of_every_tensor_operator_has_a_rule():
    missing = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain == ""
        and schema.since_version <= LAST_REVIEWED_OPSET
        and RULES.find(schema.name, schema.since_version) is None
    }

    assert "SequenceAt" in missing
    assert all(
        name.startswith(("Sequence", "Optional"))
        or name in ("ConcatFromSequence", "SplitToSequence")
        for name in missing
    )
