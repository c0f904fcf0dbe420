"""A server with --model-repository."""

import shutil

import numpy as np
import pytest
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

from tests.cases.small import contradiction, dense, scaler, with_external_data
from tests.servers import Server, eventually, tensorgate
from tests.service.triton.repositories import (
    CLASSIFIER_CONFIG,
    classifier,
    factor,
    states,
    write,
)

CPU = "--backend", "onnxruntime"
EXTERNAL, WEIGHTS = with_external_data("data/weights.bin")
SERVED = {
    "classifier/config.pbtxt": "\ufeff" + CLASSIFIER_CONFIG.replace("\n", "\r\n"),
    "classifier/labels.txt": "\ufeffant\r\nbee\r\nKäfer\r\n",
    "classifier/1/model.onnx": classifier(),
    "latest/3/model.onnx": scaler(3),
    "latest/20/model.onnx": scaler(20),
    "both/config.pbtxt": "version_policy { all {} } instance_group { kind: KIND_GPU }",
    "both/3/model.onnx": scaler(3),
    "both/20/model.onnx": scaler(20),
    "several/1/model.onnx/model.onnx": EXTERNAL,
    "several/1/model.onnx/data/weights.bin": WEIGHTS,
    "bare.onnx": scaler(3),
    # As Kubernetes lays out a volume.
    "..2031_01_01/linked/1/model.onnx": EXTERNAL,
    "..2031_01_01/linked/1/data/weights.bin": WEIGHTS,
}
REFUSED = {
    "python": ({"config.pbtxt": 'backend: "python"', "1/model.py": ""}, 'backend is "python"'),
    "chain": ({"config.pbtxt": 'platform: "ensemble" ensemble_scheduling {}'}, "steps"),
    "stateful": ({"config.pbtxt": "sequence_batching { }"}, "sequence_batching"),
    "plan": ({"config.pbtxt": 'platform: "tensorrt_plan"', "1/model.plan": ""}, "plans that it"),
    "typo": ({"config.pbtxt": "\nmax_batch_size 8"}, "config.pbtxt cannot be read: line 2"),
    "pointer": ({"1/model.onnx": "version https://git-lfs.github.com/spec/v1"}, "Git LFS"),
    "no-data": ({"1/model.onnx": EXTERNAL}, '"data/weights.bin", which is not beside it'),
    "invalid": ({"1/model.onnx": contradiction()}, "The model is invalid"),
    "two words": ({"1/model.onnx": scaler()}, "Expected a model name"),
    "unlabelled": (
        {"config.pbtxt": CLASSIFIER_CONFIG, "1/model.onnx": classifier()},
        '"labels.txt" is not in',
    ),
}


def snapshot(root):
    return {path: path.lstat().st_ctime_ns for path in [root, *root.rglob("*")]}


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    """Its repository must stay untouched, down to the times of its folders."""
    folder = tmp_path_factory.mktemp("mounted")
    root = write(folder / "models", SERVED)
    for name, (files, _) in REFUSED.items():
        write(root / name, files)
    (root / "..data").symlink_to("..2031_01_01")
    (root / "linked").symlink_to("..data/linked")
    before = snapshot(root)
    with Server(folder, "--model-repository", root, *CPU) as server:
        yield server
    assert snapshot(root) == before
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def test_versions_keep_their_numbers_and_follow_the_policy(mounted):
    assert states(mounted, "latest") == {"20": "READY"}
    assert states(mounted, "both") == {"3": "READY", "20": "READY"}
    assert [factor(mounted, "both", version) for version in ("", "3", "20")] == [20, 3, 20]
    assert factor(mounted, "bare", "1") == 3


@pytest.mark.parametrize("name", ["several", "linked"])
def test_external_data_is_found_in_folders_and_through_links(mounted, name):
    answer = mounted.infer(name, {"x": np.eye(64, dtype=np.float32)})["y"]

    np.testing.assert_allclose(answer, dense()[1])


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_cannot_be_served_says_why_in_the_index(mounted, name):
    with mounted.client() as client:
        (entry,) = [each for each in client.get_model_repository_index() if each["name"] == name]
        assert not client.is_model_ready(name)
        with pytest.raises(InferenceServerException) as raised:
            client.load_model(name)

    assert entry["state"] == "UNAVAILABLE"
    assert REFUSED[name][1] in entry["reason"]
    assert REFUSED[name][1] in raised.value.message()


def test_the_index_can_be_narrowed_to_what_is_ready(mounted):
    entries = mounted.http.post("/v2/repository/index", json={"ready": True}).json()

    names = [entry["name"] for entry in entries]
    assert names == ["bare", "both", "both", "classifier", "latest", "linked", "several"]


def test_metadata_and_config_show_the_tensors_as_configured(mounted):
    with mounted.client() as client:
        metadata, config = (
            client.get_model_metadata("classifier"),
            client.get_model_config("classifier"),
        )
        assert client.get_model_config("classifier", "1") == config

    shapes = [(each["name"], each["shape"]) for each in metadata["inputs"] + metadata["outputs"]]
    assert shapes == [
        ("image", [-1, 3]),
        ("gain", [-1, 1]),
        ("total", [-1, 1]),
        ("scores", [-1, 3]),
    ]
    assert config["max_batch_size"] == 8
    assert config["input"][0] == {
        "name": "image",
        "data_type": "TYPE_FP32",
        "dims": [3],
        "format": "FORMAT_NCHW",
        "optional": False,
    }
    assert config["parameters"] == {"metadata": {"string_value": "for clients"}}
    assert "null" not in mounted.http.get("/v2/models/classifier/config").text


def test_requests_have_the_configured_shapes_outputs_and_labels(mounted):
    arrays = {"image": np.float32([[1, 2, 3], [6, 5, 4]]), "gain": np.float32([[1], [2]])}
    inputs = [InferInput(k, a.shape, "FP32").set_data_from_numpy(a) for k, a in arrays.items()]
    with mounted.client() as client:
        plain = client.infer("classifier", inputs)
        best = client.infer(
            "classifier", inputs, outputs=[InferRequestedOutput("scores", class_count=1)]
        )

    assert {each["name"] for each in plain.get_response()["outputs"]} == {"total", "scores"}
    assert plain.as_numpy("total").tolist() == [[6], [30]]
    assert best.as_numpy("scores").tolist() == [["3.000000:2:Käfer".encode()], [b"12.000000:0:ant"]]


def test_the_batch_size_and_the_dims_become_the_profile(mounted):
    (profile,) = mounted.report("classifier")["profiles"]

    assert (profile["image"]["min"], profile["image"]["max"]) == ([1, 3], [8, 3])


def test_a_model_may_fall_back_to_the_cpu_unless_its_config_asks_for_the_gpu(mounted):
    assert mounted.record("latest", 20)["options"] == {"fallback": "cpu"}
    assert mounted.record("both", 20)["options"] == {}


def test_ignored_fields_are_logged(mounted):
    entries = [entry for entry in mounted.logs() if entry["event"] == "config fields ignored"]

    assert (entries[0]["model"], entries[0]["fields"]) == (
        "classifier",
        ["dynamic_batching.max_queue_delay_microseconds", "parameters.metadata"],
    )


def test_files_cannot_be_sent_for_a_mounted_model(mounted):
    with mounted.client() as client, pytest.raises(InferenceServerException, match="read-only"):
        client.load_model("bare", config="{}", files={"file:2/model.onnx": b"x"})


def rows_in_every_worker(server):
    """New connections are spread over the workers."""
    url, headers = "/v2/models/m/config", {"Connection": "close"}
    return {server.http.get(url, headers=headers).json()["max_batch_size"] for _ in range(20)}


@pytest.mark.slow
def test_a_load_reads_the_folder_again_in_every_worker(tmp_path):
    root = write(
        tmp_path / "models", {"m/1/model.onnx": scaler(1), "m/config.pbtxt": "max_batch_size: 4"}
    )
    flags = "--model-repository", root, "--workers", 2, *CPU
    with Server(tmp_path, *flags) as server, server.client() as client:
        write(root, {"m/2/model.onnx": scaler(2), "new/1/model.onnx": scaler(1)})
        assert (factor(server, "m"), states(server, "new")) == (1, {None: None})
        client.load_model("m")
        client.load_model("new")
        assert (factor(server, "m"), factor(server, "new")) == (2, 1)
        assert states(server, "m") == {"2": "READY"}

        client.load_model("m", config='{"max_batch_size": 6}')
        assert rows_in_every_worker(server) == {6}
        with pytest.raises(InferenceServerException, match="not among the model's inputs"):
            client.load_model("m", config='{"input": [{"name": "z"}]}')
        assert rows_in_every_worker(server) == {6}
        client.load_model("m")
        assert rows_in_every_worker(server) == {4}

        write(root, {"m/3/model.onnx": contradiction(), "m/config.pbtxt": ""})
        with pytest.raises(InferenceServerException, match="serves on as before"):
            client.load_model("m")
        assert factor(server, "m") == 2


@pytest.mark.slow
@pytest.mark.rtx
def test_a_lone_file_is_named_by_the_flag_and_a_restart_builds_nothing(tmp_path):
    root = write(tmp_path / "mnt", {"model.onnx": scaler(5)})
    flags = "--model-repository", root, "--model-name", "iris", "--collect-after", 1
    with Server(tmp_path, *flags) as server:
        assert not server.record("iris")["engines"][0]["cached"]
        server.deploy("garbage", scaler(6), target="cpu")
        model = server.store / "blobs" / server.record("garbage")["sha256"]
        server.http.delete("/api/v1/models/garbage")
        eventually(lambda: not model.exists(), "a collection")

    with Server(tmp_path, *flags) as server:
        assert factor(server, "iris") == 5
        assert server.record("iris")["engines"][0]["cached"]
    assert "version checking" not in {entry["event"] for entry in server.logs()}


@pytest.mark.slow
def test_an_override_outlives_a_restart_but_not_an_edit_of_the_config(tmp_path):
    root = write(tmp_path / "models", {"m/1/model.onnx": scaler()})
    flags = "--model-repository", root, *CPU
    with Server(tmp_path, *flags) as server, server.client() as client:
        client.load_model("m", config='{"max_batch_size": 6}')
    with Server(tmp_path, *flags) as server:
        assert rows_in_every_worker(server) == {6}
    write(root, {"m/config.pbtxt": "max_batch_size: 4"})
    with Server(tmp_path, *flags) as server:
        assert rows_in_every_worker(server) == {4}


@pytest.mark.slow
def test_an_override_is_collected_once_its_model_has_left_the_repository(tmp_path):
    root = write(tmp_path / "models", {f"{name}/1/model.onnx": scaler() for name in "ab"})
    flags = "--model-repository", root, "--collect-after", 1, *CPU
    with Server(tmp_path, *flags) as server, server.client() as client:
        for name in "ab":
            client.load_model(name, config='{"max_batch_size": 6}')
    shutil.rmtree(root / "b")

    with Server(tmp_path, *flags) as server:
        eventually(lambda: not (server.store / "overrides/b.json").exists())

    assert (server.store / "overrides/a.json").exists()


@pytest.mark.slow
def test_a_model_name_that_no_route_could_hold_stops_the_start(tmp_path):
    flags = "--model-repository", tmp_path, "--model-name", "a/b", "--store", tmp_path / "store"

    result = tensorgate("serve", "--port", 0, *flags)

    assert result.returncode != 0
    assert "--model-name: Expected a model name" in result.stderr
    assert "Traceback" not in result.stderr
