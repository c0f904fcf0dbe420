"""The main job from end to end, as the README does it."""

import json
import os
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.cases.resnet import resnet50
from tests.servers import Server

pytestmark = [pytest.mark.slow, pytest.mark.rtx]


def curl_upload(server, path):
    command = ["curl", "-sS", "-T", path, f"{server.url}/api/v1/models/m?wait=true"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"no_proxy": "*"}))


def assert_answers_as_onnxruntime(server, path, inputs):
    session = onnxruntime.InferenceSession(path)
    (name,), (expected,) = [o.name for o in session.get_outputs()], session.run(None, inputs)
    for binary in True, False:
        answer = server.infer("m", inputs, binary=binary)[name]
        np.testing.assert_allclose(answer, expected, rtol=1e-5, atol=1e-5, strict=True)


def assert_served_from_upload_to_restart(folder, path, inputs):
    with Server(folder) as server:
        record = curl_upload(server, path)
        assert (record["state"], record["verdict"]) == ("ready", "supported")
        assert record["verification"]["passed"] is True
        plan = server.http.get("/api/v1/models/m/versions/1/plan").content
        assert plan.startswith(b"vtrt")
        assert len(plan) == record["engines"][0]["bytes"] > path.stat().st_size / 2
        assert_answers_as_onnxruntime(server, path, inputs)
    with Server(folder) as server:
        assert server.metric("tensorgate_plans_total", result="built") == 0
        assert server.metric("tensorgate_plans_total", result="cached") == 1
        assert_answers_as_onnxruntime(server, path, inputs)
    return record


@pytest.mark.download
def test_minilm_is_verified_up_to_its_longest_sequence(tmp_path, minilm_path):
    ids = np.random.default_rng(0).integers(0, 30_000, (2, 12))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}

    record = assert_served_from_upload_to_restart(tmp_path, minilm_path, inputs)

    assert max(case["shapes"]["input_ids"][1] for case in record["verification"]["cases"]) == 512


def test_resnet50(tmp_path):
    onnx.save(resnet50(), path := tmp_path / "resnet50.onnx")
    pixels = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)

    assert_served_from_upload_to_restart(tmp_path, path, {"pixel_values": pixels})
