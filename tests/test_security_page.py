"""What docs/security.md says is held against a real server, and against the tests it names."""

import re
from pathlib import Path

import pytest

from tests.servers import Server

ROOT = Path(__file__).parents[1]
ADMIN, INFER = "TENSORGATE_ADMIN_KEY", "TENSORGATE_INFER_KEY"
# Requests for each row of the table of keys.
REQUESTS = [
    ["GET /v2/health/live", "GET /metrics", "GET /", "GET /docs", "GET /openapi.json"],
    ["POST /v2/models/m/infer", "GET /v2", "GET /v2/models/m", "POST /v2/repository/index"],
    ["GET /api/v1/models", "POST /v2/repository/models/m/unload", "GET /elsewhere"],
]


def table(heading):
    """The cells of each row of the table whose first column has this heading."""
    page = (ROOT / "docs/security.md").read_text()
    lines = page.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


@pytest.mark.slow
@pytest.mark.parametrize(("column", "keys"), [(1, [ADMIN, INFER]), (2, [ADMIN]), (3, [INFER])])
def test_each_key_opens_what_the_page_says(tmp_path, column, keys):
    callers = {"nobody": {}} | {key: {"Authorization": f"Bearer {key}"} for key in (ADMIN, INFER)}
    meaning = {"Open": callers, "Either key": keys, "That key": keys, "The admin key": [ADMIN]}

    with Server(tmp_path, "--backend", "onnxruntime", env={key: key for key in keys}) as server:
        for row, requests in zip(table("Routes"), REQUESTS, strict=True):
            for request in requests:
                let_in = [
                    caller
                    for caller, headers in callers.items()
                    if server.http.request(*request.split(), headers=headers).status_code
                    not in (401, 403)
                ]
                assert let_in == list(meaning[row[column]]), request


def test_each_class_of_vulnerability_names_tests_that_exist():
    named = [set(re.findall(r"`(\w+)`", row[2])) for row in table("Class")]
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))

    assert named
    assert all(named)
    assert set().union(*named) - set(re.findall(r"def test_(\w+)\(", sources)) == set()
