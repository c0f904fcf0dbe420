"""Samples and `min_agreement`, from the command line and over HTTP."""

import io
import json

import numpy as np
import pytest

from engines.records.submission import MOST_SAMPLES
from service.store.catalog import StoredVersion
from tests.engines.verification.accuracy.versions import ROUNDED, X, quantized
from tests.servers import Server
from tests.service.cli.running import call, invoke, save

pytestmark = pytest.mark.slow
MODEL = ("model", ("m.onnx", quantized(1).SerializeToString()))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--backend", "onnxruntime") as server:
        yield server


@pytest.fixture
def arguments(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    np.savez(folder / "first.npz", x=X[:99])
    (folder / "second é.NPY").write_bytes(npy(X[99:]))
    (folder / "notes.txt").write_text("Rows of a test set.")
    return save(tmp_path / "steps.onnx", quantized(1)), "--sample", folder


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_folder_is_pushed_kept_and_measured(server, arguments):
    record = json.loads(call(server.url, "push", *arguments, "--json").stdout)

    (outcome,) = server.store.glob("outcomes/*/*.json")
    (accuracy,) = json.loads(outcome.read_text())["accuracy"]
    assert (record["state"], accuracy["against"], accuracy["rows"]) == ("ready", "float", 200)
    assert (accuracy["measure"], accuracy["agreement"]) == ("top-1", ROUNDED.mean())
    stored = StoredVersion.model_validate_json((server.store / "models/steps/1.json").read_bytes())
    assert len(stored.source.blobs) == 3


def test_a_version_under_the_floor_is_rejected(server):
    parts = [MODEL, ("sample", ("a.npy", npy(X[:99]))), ("sample", ("a.npy", npy(X[99:])))]

    record = server.http.put("/api/v1/models/low?wait=true&min_agreement=0.99", files=parts).json()

    assert record["state"] == "rejected"
    assert f"float form is {ROUNDED.mean() * 100:g}% (top-1" in record["error"]


def test_verify_prints_the_figures_and_exits_by_the_floor(arguments):
    result = invoke("verify", *arguments, "--backend", "onnxruntime", "--min-agreement", 0.99)

    assert f"{ROUNDED.mean() * 100:g}% agreement (top-1) with the float form" in result.stdout
    assert (result.exit_code, "min_agreement is 0.99" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("given", "shown"), [("cat 2.npy", "cat 2.npy"), ("../in/é.npy", "_.npy"), ("..", "sample-2")]
)
def test_a_bad_sample_is_called_by_its_name(server, given, shown):
    parts = [MODEL, ("sample", ("good.npy", npy(X))), ("sample", (given, npy(X[:, :3])))]

    response = server.http.put("/api/v1/models/bad", files=parts)

    assert response.status_code == 400
    assert response.json()["error"].startswith(f'Sample "{shown}": Input "x" has shape [1, 8]')


def test_the_number_of_samples_is_bounded(server):
    parts = [("sample", (f"{index}.npy", b"")) for index in range(MOST_SAMPLES + 1)]

    response = server.http.put("/api/v1/models/many", files=[MODEL, *parts])

    assert response.status_code == 413
    assert f'"{MOST_SAMPLES}.npy" is one more' in response.json()["error"]
