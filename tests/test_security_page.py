import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_each_class_of_vulnerability_names_tests_that_exist():
    page = (ROOT / "docs/security.md").read_text()
    rows = page.partition("| Class | Guard | Tests |\n|---|---|---|\n")[2].partition("\n\n")[0]
    named = [set(re.findall(r"`(\w+)`", row.split("|")[3])) for row in rows.splitlines()]
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))

    assert named
    assert all(named)
    assert set().union(*named) - set(re.findall(r"def test_(\w+)\(", sources)) == set()
