import json
import signal
import tracemalloc

import numpy as np
import pytest

from engines.records.files import ModelFiles
from engines.records.submission import Submission
from service.cli.exits import Failure
from service.cli.remote.upload import UploadBody
from tests.cases.small import contradiction, dense, determinant, scaler, with_external_data
from tests.doubles.control import H100, Double
from tests.servers import Server, tensorgate
from tests.service.cli.running import Terminal, call, save


def test_a_piped_push_prints_plain_text_and_names_the_model_after_the_file(server, tmp_path):
    path = save(tmp_path / "twice.onnx", scaler())

    result = tensorgate("push", path, "--dim", "n:1:2:4", env={"TENSORGATE_URL": server.url})

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("twice version 1: ready\n  Verdict    supported\n")
    assert f"{server.url}/v2/models/twice/infer" in result.stdout
    assert result.stdout.endswith("Try it with: tensorgate infer twice\n")
    assert server.record("twice")["options"] == {"dim": ["n:1:2:4"]}
    again = call(server.url, "push", path, "--dim", "n:1:2:4")
    assert "has these files and options already" in again.stdout


@pytest.mark.parametrize("location", ["weights.bin", "./in a folder/poids é.bin"])
def test_push_finds_external_data_and_sends_the_sample(server, tmp_path, location):
    model, data = with_external_data(location)
    (tmp_path / location).parent.mkdir(exist_ok=True)
    (tmp_path / location).write_bytes(data)
    np.savez(tmp_path / "s.npz", x=np.ones((3, 64), np.float32))
    path = save(tmp_path / "outside.onnx", model)

    result = call(server.url, "push", path, "--sample", tmp_path / "s.npz", "--json")

    assert json.loads(result.stdout)["verification"]["inputs"] == "sample"
    answer = server.infer("outside", {"x": np.eye(64, dtype=np.float32)})
    np.testing.assert_array_equal(answer["y"], dense()[1])


def test_push_takes_a_small_model_whose_data_file_is_shared_with_a_large_one(server, tmp_path):
    model, data = with_external_data()
    (tmp_path / "weights.bin").write_bytes(data + bytes(3 << 20))
    path = save(tmp_path / "encoder.onnx", model)
    assert "another model's" in call(server.url, "push", path).stderr
    save(tmp_path / "decoder.onnx", with_external_data(offset=3 << 20)[0])

    result = call(server.url, "push", path, "--target", "CPU", "--batching", "Off")

    assert result.exit_code == 0
    assert server.record("encoder")["options"] == {"target": "cpu", "batching": "off"}
    answer = server.infer("encoder", {"x": np.eye(64, dtype=np.float32)})
    np.testing.assert_array_equal(answer["y"], dense()[1])


def test_push_sends_no_file_from_outside_the_models_folder(server, tmp_path):
    model, data = with_external_data("../private.bin")
    (tmp_path / "private.bin").write_bytes(data)
    (tmp_path / "models").mkdir()

    result = call(server.url, "push", save(tmp_path / "models/escape.onnx", model))

    assert result.exit_code == 2
    assert "points outside" in result.stderr


def large_upload(folder, size):
    (folder / "weights.bin").touch()
    with (folder / "weights.bin").open("r+b") as file:
        file.truncate(size)
    model, _ = with_external_data(offset=size - 16_384)
    return UploadBody(Submission(files=ModelFiles(save(folder / "m.onnx", model))))


def test_a_large_file_is_never_held_in_memory(tmp_path):
    upload = large_upload(tmp_path, 100 << 20)

    tracemalloc.start()
    sent = sum(map(len, upload.chunks(lambda *_: None)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert sent == upload.size > 100 << 20
    assert peak < 8 << 20


@pytest.mark.parametrize("size", [1, 2 << 20])
def test_a_file_that_changes_is_not_sent_as_if_whole(tmp_path, size):
    upload = large_upload(tmp_path, 1 << 20)
    (tmp_path / "weights.bin").write_bytes(bytes(size))

    with pytest.raises(Failure, match="changed while it was being sent"):
        list(upload.chunks(lambda *_: None))


@pytest.mark.parametrize(
    ("model", "flags", "status", "words"),
    [
        (contradiction, [], 1, 'MatMul "head" [shape-conflict]'),
        (determinant, [], 0, "unsupported, so the CPU serves it"),
        (determinant, ["--fallback", "cpu"], 0, 'Det "det" [unsupported-op]'),
        (scaler, ["--target", "orin-11"], 2, "but the target is orin-11"),
        (scaler, ["--name", "a b"], 2, "Give another as --name"),
        (scaler, ["--batching", "off", "--verify", "off"], 0, "batching=off verify=off"),
    ],
)
def test_push_exits_with_0_if_the_version_is_live(server, tmp_path, model, flags, status, words):
    server.http.delete("/api/v1/models/judged")

    result = call(server.url, "push", save(tmp_path / "judged.onnx", model()), *flags)

    assert result.exit_code == status
    assert words in result.output
    assert server.http.get("/v2/models/judged/ready").is_success == (status == 0)


def test_a_held_version_is_a_no_unless_that_was_asked_for_and_every_command_says_why(
    server, tmp_path
):
    def said(*arguments):
        result = call(server.url, *arguments)
        return result.exit_code, " ".join(result.stdout.split())

    server.deploy("gated", scaler(), target="cpu")
    push = "push", save(tmp_path / "gated.onnx", dense()[0]), "--target", "cpu"
    why = 'It would break the callers of version 1: axis 1 of input "x" took only 2'

    status, text = said(*push)
    assert (status, said(*push, "--json")[0]) == (1, 1)
    assert text.startswith(f"gated version 2: ready, held Held {why}")
    assert "/v2/models/gated/versions/2/infer" in text
    assert text.endswith(
        "Version 1 stays the default. Change that with: tensorgate promote gated 2"
    )
    assert "version 2 is held" in said("list")[1]
    for arguments in ["list"], ["show", "gated"], ["show", "gated", 2]:
        assert why in said(*arguments)[1]

    assert said(*push, "--promote", "manual")[0] == 0
    assert said(*push, "--promote", "force")[0] == 0
    assert said("promote", "gated", "--previous")[1].startswith("gated is pinned to version 1.")


def test_push_says_when_a_pin_keeps_the_new_version_from_answering(server, tmp_path):
    server.deploy("held", scaler())
    call(server.url, "promote", "held", 1)

    result = call(server.url, "push", save(tmp_path / "held.onnx", scaler(3)))

    assert result.exit_code == 1
    assert "/v2/models/held/versions/2/infer" in result.stdout
    assert (
        "Version 1 stays the default. Change that with: tensorgate promote held 2" in result.stdout
    )


def test_a_terminal_sees_progress_and_colour(server, tmp_path):
    terminal = Terminal(server.url, "push", save(tmp_path / "seen.onnx", dense()[0]))

    assert terminal.finish() == 0
    progress, summary = terminal.text.split("\x1b[1mseen version 1")
    assert "Uploading   0% |" in progress
    assert progress.endswith(" \r"), "the bar was not wiped"
    assert "\x1b[32mready" in summary


@pytest.mark.rtx
@pytest.mark.slow
def test_a_build_outlives_ctrl_c_and_a_second_push_follows_it(tmp_path):
    gpu, path = Double.create(tmp_path / "gpu", H100), save(tmp_path / "m.onnx", scaler())
    gpu.inject("build-stalls")
    with Server(tmp_path, env=gpu.environment()) as server:
        terminal = Terminal(server.url, "push", path)
        terminal.wait_for("Building")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
        assert "m was stored as version 1, and its build goes on" in terminal.text
        assert "Look again with" in call(server.url, "push", path, "--no-wait").stdout
        gpu.clear("build-stalls")
        assert "TensorRT, on a GPU" in call(server.url, "push", path).stdout

        gpu.inject("build-stalls")
        terminal = Terminal(server.url, "push", save(path, scaler(3)))
        terminal.wait_for("Building")
        call(server.url, "remove", "m", 2)
        assert terminal.finish() == 1
        assert "The version was deleted." in terminal.text
