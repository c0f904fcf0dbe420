"""Triton's load and unload, for models in the store."""

import base64
import json
from http.client import HTTPConnection

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from service.errors import BadRequest
from service.triton.messages import parse_load
from tests.cases.small import contradiction, dense, scaler, with_external_data
from tests.servers import eventually
from tests.service.triton.repositories import (
    CLASSIFIER_CONFIG,
    as_bytes,
    classifier,
    factor,
    states,
)


def send(server, name, files, **config):
    files = {f"file:{path}": as_bytes(content) for path, content in files.items()}
    with server.client() as client:
        client.load_model(name, config=json.dumps({"backend": "onnxruntime"} | config), files=files)


def load(server, name, **parameters):
    return server.http.post(f"/v2/repository/models/{name}/load", json={"parameters": parameters})


def encoded(content):
    return base64.b64encode(as_bytes(content)).decode()


def test_sent_files_keep_their_version_numbers_and_sending_them_again_adds_none(server):
    files = {"2/model.onnx": scaler(2), "7/model.onnx": scaler(7)}
    for _ in range(2):
        send(server, "sent", files, version_policy={"all": {}})

    assert states(server, "sent") == {"2": "READY", "7": "READY"}
    assert (factor(server, "sent"), factor(server, "sent", "2")) == (7, 2)


def test_a_number_that_was_used_is_not_given_to_other_files(server):
    send(server, "twice", {"1/model.onnx": scaler(2)})
    send(server, "twice", {"1/model.onnx": scaler(7)})

    assert [factor(server, "twice", version) for version in ("", "1", "2")] == [7, 2, 7]


def test_external_data_can_be_sent(server):
    model, weights = with_external_data()
    send(server, "external", {"1/model.onnx": model, "1/weights.bin": weights})

    answer = server.infer("external", {"x": np.eye(64, dtype=np.float32)})["y"]
    np.testing.assert_allclose(answer, dense()[1])


def test_a_failed_load_leaves_the_model_serving(server):
    send(server, "kept", {"1/model.onnx": scaler(2)})

    with pytest.raises(InferenceServerException, match="rejected: The model is invalid"):
        send(server, "kept", {"2/model.onnx": contradiction()})

    assert factor(server, "kept") == 2
    assert load(server, "kept").status_code == 200


def test_a_load_goes_on_when_its_client_has_left(server):
    body = json.dumps({"parameters": {"file:1/model.onnx": encoded(scaler(9))}})
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", "/v2/repository/models/left/load", body)
    eventually(lambda: states(server, "left"), "the version")
    connection.close()

    eventually(lambda: states(server, "left") == {"1": "READY"}, "the load")
    assert factor(server, "left") == 9


def test_an_unloaded_model_stays_in_the_index_until_it_is_loaded(server):
    server.deploy("idle", scaler(2))
    with server.client() as client:
        client.unload_model("idle", unload_dependents=True)
        entry = {"name": "idle", "version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}
        assert entry in client.get_model_repository_index()
        assert not client.is_model_ready("idle")
        client.load_model("idle")
        client.unload_model("never-loaded")

    assert factor(server, "idle") == 2


def test_a_config_that_was_fetched_can_be_changed_and_loaded(server):
    files = {
        "config.pbtxt": CLASSIFIER_CONFIG,
        "labels.txt": "a\nb\nc",
        "1/model.onnx": classifier(),
    }
    load(server, "edited", **{f"file:{k}": encoded(v) for k, v in files.items()}).raise_for_status()
    with server.client() as client:
        config = client.get_model_config("edited") | {"max_batch_size": 3}
        client.load_model("edited", config=json.dumps(config))

        assert client.get_model_config("edited") == config
    assert server.report("edited", 2)["profiles"][0]["image"]["max"] == [3, 3]


def test_a_config_keeps_the_uploaded_options_but_not_an_earlier_configs(server):
    server.deploy("tuned", scaler(2), verify="warn")

    load(server, "tuned", config='{"max_batch_size": 3}').raise_for_status()
    load(server, "tuned", config={"instanceGroup": [{"kind": "KIND_CPU"}]}).raise_for_status()

    assert server.record("tuned", 2)["options"] == {"verify": "warn", "dim": ["n:1:3:3"]}
    assert server.record("tuned", 3)["options"] == {"verify": "warn", "target": "cpu"}


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "1/../../x",
        "/x",
        "C:/x",
        "1\\x",
        "",
        ".",
        "1/a\0",
        "1/" + "x" * 300,
        "a/" * 20 + "x",
    ],
    ids=lambda path: ascii(path[:12]),
)
def test_a_path_that_leaves_the_models_folder_is_refused(server, path):
    response = load(server, "paths", **{f"file:{path}": ""})

    assert response.status_code == 400
    assert "Expected a path inside the model's folder" in response.json()["error"]


def with_model(**config):
    return {"file:1/model.onnx": encoded(scaler()), "config": json.dumps(config)}


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"file:1/model.onnx": "not base64"}, '"file:1/model.onnx" is malformed'),
        ({"file:1/model.onnx": 7}, '"file:1/model.onnx" is malformed'),
        ({"file:1": "", "file:1/model.onnx": ""}, "clashes"),
        ({"file:1/a": "", "file:1/./a": ""}, "clashes"),
        ({"file:1/model.onnx": encoded("<html>")}, "an HTML or XML page"),
        ({"file:1/model.plan": ""}, "plans that it built"),
        ({"file:1/model.py": "", "config": '{"backend": "python"}'}, 'backend is "python"'),
        ({"config": 'name: "m"'}, "must be JSON"),
        ({"confg": "{}"}, 'but got "confg"'),
        (with_model(default_model_filename="../../format.json"), "must be in the model's folder"),
        (with_model(default_model_filename="x" * 300 + "/a"), "in the model's folder"),
        (with_model(output=[{"name": "y", "label_filename": "../owner"}]), "must be in the"),
        (
            with_model(output=[{"name": "y", "label_filename": "labels.txt"}]),
            "is not in the model's folder",
        ),
        (with_model(input=[{"name": "x", "dims": [5]}]), "but the model's is [n, 2]"),
    ],
)
def test_a_bad_load_names_its_cause_and_leaves_nothing(server, parameters, cause):
    response = load(server, "bad", **parameters)

    assert (response.status_code, cause in response.json()["error"]) == (400, True), response.text
    assert states(server, "bad") == {}
    assert not list(server.store.rglob("model.onnx"))


def test_loading_an_unknown_model_is_a_404(server):
    assert load(server, "unknown").status_code == 404
    assert load(server, "unknown", config="{}").status_code == 404


def test_a_byte_order_mark_is_passed_over_but_a_bad_byte_after_it_is_not():
    body = '{"parameters": {"config": {"name": "é"}}}'

    assert parse_load(bytearray(body, "utf-8-sig")).config == '{"name": "é"}'
    with pytest.raises(BadRequest, match="is malformed"):
        parse_load(body.encode("utf-8-sig").replace(b"\xa9", b"\xff"))


@pytest.mark.parametrize("body", [b"", b" \n", b"\xef\xbb\xbf{}", b'{"ready": false, "more": 1}'])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "application/octet-stream"])
def test_a_body_may_be_empty_and_have_any_content_type(server, body, kind):
    response = server.http.post(
        "/v2/repository/index", content=body, headers={"Content-Type": kind}
    )

    assert response.status_code == 200


@pytest.mark.parametrize("body", [b"[]", b"{", b"\xff", b'{"a":' * 100_000], ids=len)
@pytest.mark.parametrize("route", ["index", "models/m/load"])
def test_a_malformed_body_is_a_400(server, route, body):
    assert server.http.post(f"/v2/repository/{route}", content=body).status_code == 400


def test_a_body_is_counted_as_it_arrives(server):
    chunks = iter([b" " * (1 << 19)] * 3)

    response = server.http.post("/v2/repository/models/m/load", content=chunks)

    assert response.status_code == 413
    assert "--max-request" in response.json()["error"]
