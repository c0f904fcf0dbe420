"""What is stored of a model lasts as long as the code that made it, and no longer."""

import ast
import json
import os
import shutil
from pathlib import Path

import pytest

import engines
from engines import fingerprint
from service.store.artifacts import Outcome
from tests.cases.small import scaler
from tests.servers import Server

ROOT = Path(engines.__file__).parents[1]


@pytest.mark.rtx
@pytest.mark.slow
def test_new_code_verifies_again_and_builds_again_only_if_it_is_the_builders(tmp_path):
    for package in "engines", "service":
        shutil.copytree(ROOT / package, tmp_path / "code" / package)
    environment = {
        "PYTHONPATH": f"{tmp_path / 'code'}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"
    }

    def start_after_changing(name):
        with (tmp_path / "code" / name).open("a") as file:
            file.write("CHANGED = True\n")
        with Server(tmp_path, env=environment) as server:
            server.put("m", scaler())
            (engine,) = server.record("m")["engines"]
            return len(list(server.store.glob("outcomes/*/*.json"))), engine["id"]

    first, proof, builder = map(
        start_after_changing,
        ["service/logs.py", "engines/batching/proof.py", "engines/backends/tensorrt/variants.py"],
    )

    assert proof == (2, first[1])
    assert builder[0] == 3
    assert builder[1] != first[1]


def test_no_file_that_is_left_out_of_the_builders_fingerprint_takes_part_in_a_build():
    folder, pending, used = ROOT / "engines/backends/tensorrt", ["builder.py"], set()
    while pending:
        used.add(name := pending.pop())
        for node in ast.walk(ast.parse((folder / name).read_bytes())):
            if isinstance(node, ast.ImportFrom) and "backends.tensorrt" in node.module:
                names = [node.module.rpartition(".")[2], *(alias.name for alias in node.names)]
                found = {f"{each}.py" for each in names if (folder / f"{each}.py").exists()}
                pending += found - used

    assert "variants.py" in used
    assert used.isdisjoint(fingerprint.RUNS_PLANS)


@pytest.mark.parametrize("name", ["build_request.py", "machine.py", "releases.py"])
def test_the_builders_fingerprint_covers_what_it_shares_with_other_backends(
    tmp_path, monkeypatch, name
):
    shutil.copytree(ROOT / "engines/backends", tmp_path / "backends")
    monkeypatch.setattr(fingerprint, "_ENGINES", tmp_path)
    before = fingerprint.of_builder.__wrapped__()

    (tmp_path / "backends" / name).write_text("CHANGED = True\n")

    assert fingerprint.of_builder.__wrapped__() != before


def test_an_outcome_of_one_plan_or_graph_keeps_its_files_and_its_plan():
    path = next((ROOT / "tests/fixtures/stores/0.2.0").glob("outcomes/01d7*/*.json"))
    engine = {"id": "i", "target": "t", "device": None, "state": "built", "bytes": 1}
    stored = json.loads(path.read_bytes()) | {
        "engine": engine | {"seconds": 1, "cached": False},
        "plan": {"blob": "plan", "bytes": 1, "result": {"seconds": 1, "findings": []}},
    }

    outcome = Outcome.model_validate_json(json.dumps(stored))

    assert outcome.blobs == {stored["report"], "plan", *stored["graph"].values()}
    assert [each.engine.id for each in outcome.built] == ["i"]
    assert Outcome.model_validate_json(outcome.dump()) == outcome
