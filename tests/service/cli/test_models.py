import json
import os
import subprocess

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import contradiction, scaler
from tests.servers import PATIENCE, TENSORGATE
from tests.service.cli.running import Terminal, call, save


@pytest.fixture(scope="module")
def history(server):
    """Versions 1 and 3 multiply by their numbers, and the others are rejected."""
    for model in scaler(1), contradiction(), scaler(3), contradiction():
        server.put("m", model, target="cpu")
    return server


def factor(server, name="m"):
    return server.infer(name, {"x": np.float32([[1, 1]])})["y"][0, 0]


def test_list_gives_the_default_version_and_says_when_a_newer_one_is_in_trouble(history):
    rows = [line.split() for line in call(history.url, "list").stdout.splitlines()]
    listed = json.loads(call(history.url, "list", "--json").stdout)

    assert rows[0] == ["NAME", "VERSION", "STATE", "VERDICT", "BACKEND", "CREATED", "NOTES"]
    row = " ".join(next(row for row in rows if row[0] == "m"))
    assert row.startswith("m 3 ready supported onnxruntime")
    assert row.endswith("4 versions, version 4 is rejected")
    assert listed == history.http.get("/api/v1/models").json()


def test_show_gives_every_version_and_the_report_of_one(history):
    default, rejected = call(history.url, "show", "m"), call(history.url, "show", "m", 2)
    whole = json.loads(call(history.url, "show", "m", "--json").stdout)
    one = json.loads(call(history.url, "show", "m", 2, "--json").stdout)

    assert "3 (default)  ready" in default.stdout
    assert "m version 3: ready" in default.stdout
    assert "Proved safe." in default.stdout
    assert rejected.stdout.startswith("m version 2: rejected\n  Cause ")
    assert 'MatMul "head" [shape-conflict]' in rejected.stdout
    assert (len(whole["versions"]), whole["report"]) == (4, history.report("m", 3))
    assert one == history.record("m", 2) | {"report": history.report("m", 2)}


def test_promote_rolls_back_past_a_rejected_version_pins_and_follows_again(history):
    back = call(history.url, "promote", "m", "--previous")
    assert back.stdout.startswith("m is pinned to version 1. Version 3 was the default.")
    assert factor(history) == 1

    for refused in (
        call(history.url, "promote", "m", "--previous"),
        call(history.url, "promote", "m", 2),
    ):
        assert (refused.exit_code, factor(history)) == (1, 1)

    assert json.loads(call(history.url, "promote", "m", 3, "--json").stdout)["pinned_version"] == 3
    newest = call(history.url, "promote", "m", "--newest")
    assert newest.stdout == "m follows its newest ready version, which is 3.\n"
    assert history.http.get("/api/v1/models/m").json()["pinned_version"] is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "absent"], 'Unknown model "absent"'),
        (["show", "m", 9], "9"),
        (["show", "m", "latest"], "not a valid integer"),
        (["promote", "m"], "Give one of VERSION, --previous and --newest"),
        (["promote", "m", 1, "--newest"], "Give one of"),
        (["remove", "m/versions/1"], "Expected a model name"),
        (["remove", "m", 0], "not in the range"),
        (["remove", ""], "Expected a model name"),
        (["list", "--\x1b[2J"], "No such option"),
    ],
)
def test_a_mistake_is_json_too_and_changes_nothing(history, arguments, words):
    result = call(history.url, *arguments, "--json")

    assert result.exit_code == 2
    assert words in json.loads(result.stdout)["error"]
    assert words in result.stderr
    assert len(history.http.get("/api/v1/models/m").json()["versions"]) == 4


def test_remove_takes_one_version_or_all_and_asks_only_a_terminal(server):
    for number in 1, 2, 3:
        server.deploy("old", scaler(number), target="cpu")

    one = call(server.url, "remove", "old", 3)
    assert one.stdout == "Removed version 3 of old. Version 2 is the default.\n"

    terminal = Terminal(server.url, "remove", "old")
    terminal.wait_for("Remove old and its 2 versions from")
    terminal.type("\n")
    assert (terminal.finish(), factor(server, "old")) == (1, 2)

    everything = json.loads(call(server.url, "remove", "old", "--json").stdout)
    assert everything == {"name": "old", "removed": [1, 2], "default_version": None}
    assert server.http.get("/api/v1/models/old").status_code == 404


@pytest.mark.slow
def test_with_no_colour_no_control_character_of_a_models_reaches_the_terminal(server, tmp_path):
    model = proto("(float[n, 2, 2] x) => (float[n] y) { y = Det(x) }")
    evil, (node,) = "\x1b]0;title\x07\x9b2J\u202e", model.graph.node
    node.name = evil
    node.input[0] = model.graph.input[0].name = f"x{evil}"
    node.output[0] = model.graph.output[0].name = f"y{evil}"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = evil
    path = save(tmp_path / "odd.onnx", model)

    for arguments in ["push", path], ["show", "odd"], ["infer", "odd"], ["infer", "odd", evil]:
        terminal = Terminal(server.url, *arguments, env={"NO_COLOR": "1"})
        terminal.finish()

        assert "]0;title" in terminal.text
        assert terminal.text.replace("\r", "").replace("\n", "").isprintable()


def test_a_reader_that_has_left_ends_the_command_quietly(history):
    gone, pipe = os.pipe()
    os.close(gone)
    command = [TENSORGATE, "show", "m", "--url", history.url]

    result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=PATIENCE)

    os.close(pipe)
    assert (result.returncode, result.stderr) == (141, b"")
