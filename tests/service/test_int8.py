"""precision=int8 from an upload or a command to an answer, with the real builder."""

import io
import json

import numpy as np
import pytest

from tests.engines.quantization.models import pictures, residual, run, submit
from tests.servers import Server
from tests.service.cli.running import invoke

pytestmark = [pytest.mark.slow, pytest.mark.rtx]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("int8")) as server:
        yield server


def upload(server, name, x, **options):
    np.save(file := io.BytesIO(), x)
    parts = {"model": residual().SerializeToString(), "sample": ("s.npy", file.getvalue())}
    query = {"wait": True, "precision": "int8"} | options
    return server.http.put(f"/api/v1/models/{name}", files=parts, params=query).json()


@pytest.mark.parametrize(
    "options", [{}, {"target": "cpu"}, {"verify": "off", "min_agreement": 0.9}]
)
def test_the_record_says_which_graph_answers(server, options):
    name, x = f"m{len(options)}", pictures(4, seed=1)

    record = upload(server, name, pictures(64), **options)

    assert record["state"] == "ready", record
    assert record["verification"]["passed"] is (None if "verify" in options else True)
    (accuracy,) = record["accuracy"]
    assert (accuracy["against"], accuracy["rows"]) == ("float", 64)
    assert 1e-4 < accuracy["outputs"]["y"]["max_abs_error"] < 0.2
    difference = np.abs(server.infer(name, {"x": x})["y"] - run(residual(), x)).max()
    assert record["served_graph"] == ("float" if difference < 1e-4 else "quantized")
    assert difference < 0.2
    notes = [f["message"] for f in server.report(name)["findings"] if f["code"] == "served-graph"]
    if "target" in options:
        assert (record["served_graph"], notes) == ("quantized", [])
    else:
        assert [engine["state"] for engine in record["engines"]] == ["built"]
        assert notes[0].startswith(f"The {record['served_graph']} graph serves. On this CPU")


def test_the_same_rows_find_their_plan_in_the_cache(server):
    upload(server, "first", pictures(40))
    built = server.metric("tensorgate_plans_total", result="built")

    assert upload(server, "second", pictures(40)[::-1])["state"] == "ready"

    assert server.metric("tensorgate_plans_total", result="built") == built


def test_an_upload_without_samples_is_refused_at_once(server):
    response = server.put("bare", residual(), precision="int8")

    assert response.status_code == 400
    assert "calibrates on samples" in response.json()["error"]
    assert server.http.get("/api/v1/models/bare").status_code == 404


def test_build_and_verify_take_a_folder_and_name_its_stray_files(tmp_path):
    model = submit(tmp_path, residual(), [pictures(40)]).files.model
    flags = "--precision", "int8", "--sample", tmp_path, "--json"

    verified = invoke("verify", model, *flags)
    built = invoke("build", model, "-o", tmp_path / "m.plan", *flags)

    assert (verified.exit_code, built.exit_code) == (0, 0)
    assert 'Left out of the samples, which are .npz and .npy files: "m.onnx".' in verified.stderr
    assert json.loads(verified.stdout)["verification"]["passed"] is True
    assert json.loads(built.stdout)["report"]["placement"]["int8_work_share"] > 0.9
