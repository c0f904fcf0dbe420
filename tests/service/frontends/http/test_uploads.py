import hashlib
import io
import json

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import contradiction, dense, determinant, scaler, with_external_data
from tests.servers import Server

MODEL = scaler().SerializeToString()


def stored_files(server):
    return {
        path for path in server.store.rglob("*") if path.is_file() and "locks" not in path.parts
    }


def test_an_upload_is_acknowledged_and_then_reports_its_progress(server):
    response = server.put("fresh", MODEL, wait=False, dim="n:1:2:9")

    assert response.status_code == 202
    assert response.headers["location"] == "/api/v1/models/fresh/versions/1"
    assert response.json()["sha256"] == hashlib.sha256(MODEL).hexdigest()
    assert response.json()["options"] == {"dim": ["n:1:2:9"]}

    events = server.http.get(f"{response.headers['location']}/events")
    records = [
        json.loads(line[5:]) for line in events.text.splitlines() if line.startswith("data:")
    ]
    assert events.headers["content-type"].startswith("text/event-stream")
    assert [record["state"] for record in records[-2:]] == ["verifying", "ready"]
    assert records[-1]["verification"]["passed"] is True
    assert server.report("fresh")["profiles"] == [
        {"x": {"min": [1, 2], "opt": [2, 2], "max": [9, 2]}}
    ]
    logged = [entry["event"] for entry in server.logs() if entry.get("model") == "fresh"]
    assert (logged[0], logged[-1]) == ("version checking", "version ready")


@pytest.mark.rtx
def test_a_real_plan_is_built_once_and_can_be_downloaded(server):
    (first,) = server.deploy("planned", scaler(7))["engines"]
    (second,) = server.deploy("renamed", scaler(7))["engines"]
    (third,) = server.deploy("tolerant", scaler(7), rtol=0.5)["engines"]
    plan = server.http.get("/api/v1/models/planned/versions/1/plan")

    assert (first["state"], first["target"], first["cached"]) == ("built", "tensorrt-rtx", False)
    assert first["verification"] is None
    assert second == third == first | {"cached": True}
    assert plan.content.startswith(b"vtrt")
    assert len(plan.content) == first["bytes"]
    by_id = server.http.get(
        "/api/v1/models/renamed/versions/1/plan", params={"engine": first["id"]}
    )
    assert by_id.content == plan.content
    assert server.http.get("/api/v1/models/planned/versions/1/plan?engine=x").status_code == 404


@pytest.mark.rtx
def test_axes_with_a_placeholder_for_a_name_are_independent(server):
    record = server.deploy(
        "any", proto('(float["?", "?"] x) => (float["?", "?"] y) { y = Abs(x) }')
    )

    assert (record["verdict"], record["engines"][0]["state"]) == ("supported", "built")
    assert server.infer("any", {"x": np.float32([[-1, 2]])})["y"].tolist() == [[1, 2]]


def test_a_multipart_upload_carries_data_options_and_a_sample(server):
    model, data = with_external_data()
    x, sample = np.ones((3, 64), np.float32), io.BytesIO()
    np.savez(sample, x=x)
    parts = [
        ("data", ("weights.bin", data)),
        ("model", ("m.onnx", model.SerializeToString())),
        ("options", (None, json.dumps({"dim": ["n:1:2:4"], "repair": False}))),
        ("sample", ("inputs.npz", sample.getvalue())),
    ]

    record = server.http.put("/api/v1/models/parts?wait=true&repair=false", files=parts).json()

    assert record["state"] == "ready"
    assert record["options"] == {"dim": ["n:1:2:4"], "repair": False}
    assert record["verification"]["inputs"] == "sample"
    np.testing.assert_allclose(server.infer("parts", {"x": x})["y"], x @ dense()[1], atol=1e-4)


def test_versions_count_up_and_are_never_reused(server):
    def answer(**where):
        return server.infer("life", {"x": np.float32([[1, 1]])}, **where)["y"][0, 0]

    assert server.deploy("life", scaler(2))["version"] == 1
    assert server.put("life", scaler(2)).status_code == 200
    assert server.deploy("life", scaler(3))["version"] == 2
    assert (answer(), answer(version="1")) == (3, 2)

    assert server.http.delete("/api/v1/models/life/versions/2").status_code == 204
    assert answer() == 2
    (listed,) = [
        m for m in server.http.get("/api/v1/models").json()["models"] if m["name"] == "life"
    ]
    assert listed == server.http.get("/api/v1/models/life").json()
    assert (listed["default_version"], len(listed["versions"])) == (1, 1)

    assert server.http.delete("/api/v1/models/life").status_code == 204
    assert server.http.get("/api/v1/models/life").status_code == 404
    assert server.http.delete("/api/v1/models/life").status_code == 404
    assert server.deploy("life", scaler(2))["version"] == 3


def test_an_invalid_version_is_rejected_and_the_earlier_one_serves_on(server):
    server.deploy("guarded", scaler())

    response = server.put("guarded", contradiction())

    record = response.json()
    assert (response.status_code, record["state"], record["verdict"]) == (
        422,
        "rejected",
        "invalid",
    )
    assert record["blockers"][0]["node"] == "head"
    assert record["error"].startswith('The model is invalid. MatMul "head"')
    assert server.infer("guarded", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
    assert server.http.get("/v2/models/guarded/versions/2/ready").status_code == 503
    assert server.http.get("/v2/health/ready").is_success


def test_with_no_gpu_a_refused_model_is_served_and_says_why_it_has_no_plan(server):
    record = server.deploy("det", determinant())

    assert (record["verdict"], record["backend"]) == ("unsupported", "onnxruntime")
    assert [blocker["node"] for blocker in record["blockers"]] == ["det"]
    assert "Det" in server.http.get("/api/v1/models/det/versions/1/plan").json()["error"]
    assert server.infer("det", {"x": np.float32([[[1, 2], [3, 4]]])})["y"] == pytest.approx([-2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (scaler(), {"placement": "dla-only"}, "DLA"),
        (proto("(float[2] x) => (float[2] y) { y = com.example.Magic(x) }"), {}, "Magic"),
        (proto("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }"), {}, '"y" is no'),
    ],
    ids=["no DLA", "unknown operator", "sequence output"],
)
def test_what_cannot_be_served_as_asked_is_rejected(server, model, options, message):
    response = server.put("hopeless", model, **options)

    assert (response.status_code, response.json()["state"]) == (422, "rejected")
    assert message in response.json()["error"]


@pytest.mark.slow
def test_a_version_out_of_tolerance_is_rejected_unless_told_to_warn(server):
    strict = {"precision": "fp16", "rtol": 1e-7, "atol": 0}
    server.deploy("strict", scaler())

    rejected = server.put("strict", dense()[0], **strict).json()
    assert rejected["state"] == "rejected"
    assert rejected["error"].startswith("Verification failed")
    assert server.http.get("/api/v1/models/strict").json()["default_version"] == 1

    warned = server.deploy("strict", dense()[0], verify="warn", promote="force", **strict)
    assert False in (warned["verification"]["passed"], warned.get("rounding", {}).get("passed"))
    unverified = server.deploy("strict", scaler(), verify="off", promote="force")
    assert unverified["verification"]["passed"] is None


def test_a_check_answers_200_for_any_target_and_stores_nothing(server):
    before = stored_files(server)

    response = server.http.post(
        "/api/v1/check?target=orin-10", content=determinant().SerializeToString()
    )

    report = response.json()
    assert (response.status_code, report["target"]) == (200, "orin-10")
    assert report["verdict"] == "unsupported"
    assert report["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["n", 2, 2]}]
    assert report["tensors"] == {"y": {"datatype": "FP32", "shape": ["n"]}}
    assert stored_files(server) == before


def parts(*extra, model=MODEL):
    return {"files": [("model", ("m.onnx", model)), *extra]}


ESCAPING = with_external_data("../../format.json")[0].SerializeToString()
CUT_OFF = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n' + MODEL
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
BAD_UPLOADS = {
    "not onnx": ("bad", {"content": b"<html>"}, "but got an HTML"),
    "no body": ("bad", {}, "but got 0 bytes"),
    "a dot first": (".bad", {"content": MODEL}, "Expected a model name"),
    "a path": ("..%2Fbad", {"content": MODEL}, 'but got "../bad"'),
    "a control": ("bad%1B", {"content": MODEL}, 'but got "bad\\u001b"'),
    "too long": ("b" * 129, {"content": MODEL}, "at most 128"),
    "reserved": ("stats", {"content": MODEL}, "reserved"),
    "unknown option": ("bad?fp16=true", {"content": MODEL}, 'Unknown option "fp16"'),
    "an option twice": ("bad?repair=1&repair=0", {"content": MODEL}, "given 2 times"),
    "wait": ("bad?wait=maybe", {"content": MODEL}, 'but got "maybe"'),
    "profiles": ("bad?profiles=[", {"content": MODEL}, "must be JSON"),
    "unknown dim": ("bad?dim=batch:4", {"content": MODEL}, '"batch"'),
    "not a sample": ("bad", parts(("sample", ("s.npz", b"text"))), "sample"),
    "options clash": ("bad?repair=1", parts(("options", (None, '{"repair": false}'))), "disagree"),
    "foreign target": ("bad?target=orin-10", {"content": MODEL}, "but the target is orin-10"),
    "data outside": ("bad", {"content": ESCAPING}, "points outside"),
    "data missing": (
        "bad",
        parts(model=with_external_data()[0].SerializeToString()),
        "weights.bin",
    ),
    "data named badly": ("bad", parts(("data", ("../w", b""))), 'but got "../w"'),
    "unknown part": ("bad", parts(("weights", ("w", b""))), 'but got "weights"'),
    "a part twice": ("bad", parts(("model", ("m", MODEL))), '"model" twice'),
    "no model part": ("bad", {"files": [("data", ("w", b""))]}, "a part named model"),
    "options not an object": ("bad", parts(("options", (None, "[]"))), "a JSON object"),
    "cut off": ("bad", {"content": CUT_OFF, "headers": MULTIPART}, "cut off"),
    "not multipart": ("bad", {"content": b"--b\r\n\0\r\n", "headers": MULTIPART}, "malformed"),
}


@pytest.mark.parametrize(("name", "body", "message"), BAD_UPLOADS.values(), ids=BAD_UPLOADS)
def test_a_bad_upload_gets_400_and_leaves_nothing(server, name, body, message):
    before = stored_files(server)

    response = server.http.put(f"/api/v1/models/{name}", **body)

    assert response.status_code == 400
    assert message in response.json()["error"]
    assert stored_files(server) == before


@pytest.mark.slow
def test_limits_hold_whatever_the_length_header_says(tmp_path):
    large = bytes(2**20 + 1)
    flags = "--backend", "onnxruntime", "--max-upload", 1
    with Server(tmp_path, *flags, env={"TENSORGATE_MAX_REQUEST": "1"}) as server:
        server.deploy("m", MODEL)
        for path, flag in (
            ("/api/v1/check", "--max-upload"),
            ("/v2/models/m/infer", "--max-request"),
        ):
            for content in large, iter([large[:9], large[9:]]):
                response = server.http.post(path, content=content)

                assert response.status_code == 413
                assert f"1 MiB ({flag})" in response.json()["error"]
        assert server.http.get("/api/v1/system").json()["limits"]["upload_bytes"] == 2**20
