"""Limits on models, and mistakes, by every way in."""

import base64
import gzip
import itertools
import json
import pickle
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.mistakes import MISTAKES
from tests.cases.outsized import chain, nested_branches, nested_functions
from tests.cases.small import contradiction, scaler, with_external_data
from tests.servers import Server, eventually
from tests.service.cli.running import invoke
from tests.service.triton.repositories import as_bytes, write
from tests.wire import Wire, head

CPU = "--backend", "onnxruntime"
MODEL = scaler().SerializeToString()
USUAL = "empty", "lfs", "html", "checkpoint", "old-checkpoint", "plan-10", "zip", "cut-off"
REFUSED = {name: MISTAKES[name] for name in USUAL} | {
    "long": (chain(51), "limit of 50 nodes (--max-nodes)"),
    "inlined": (nested_functions(4, 6), "475 nodes, which is more than the limit of 50 nodes"),
    "branches": (nested_branches(5), "limit of 4 levels (--max-nesting)"),
    "functions": (nested_functions(5), "limit of 4 levels (--max-nesting)"),
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    write(folder / "models", {f"{name}.onnx": model for name, (model, _) in REFUSED.items()})
    limits = "--max-nodes", 50, "--max-nesting", 4, "--max-uploads", 2
    with Server(folder, *CPU, *limits, "--model-repository", "models") as server:
        server.deploy("serving", MODEL)
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def load(server, name, files):
    parameters = {f"file:{k}": base64.b64encode(as_bytes(v)).decode() for k, v in files.items()}
    return server.http.post(f"/v2/repository/models/{name}/load", json={"parameters": parameters})


def sent_every_way(server, model):
    content = as_bytes(model)
    return [
        server.http.post("/api/v1/check", content=content),
        server.put("sent", content),
        server.http.put("/api/v1/models/sent", files={"model": ("m.onnx", content)}),
        load(server, "sent", {"1/model.onnx": content}),
    ]


@pytest.mark.parametrize("name", REFUSED)
def test_the_same_cause_is_named_by_every_way_in(guarded, name):
    model, cause = REFUSED[name]

    answers = sent_every_way(guarded, model)

    message = answers[0].json()["error"]
    assert cause in message
    assert [answer.status_code for answer in answers] == [400] * 4
    answers += [
        guarded.http.get(f"/v2/models/{name}"),
        guarded.http.post(f"/v2/models/{name}/infer", json={"inputs": []}),
    ]
    assert all(answer.json()["error"].endswith(message) for answer in answers)
    assert guarded.http.get("/api/v1/models/sent").status_code == 404


@pytest.mark.parametrize(("command", "name"), [("check", "inlined"), ("verify", "lfs")])
def test_the_command_line_names_the_cause_too(guarded, tmp_path, command, name):
    content = REFUSED[name][0]

    result = invoke(command, write(tmp_path, {"m.onnx": content}) / "m.onnx", "--max-nodes", 50)

    message = guarded.put("sent", content).json()["error"]
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (2, f"Error: {message}")


def test_missing_data_is_named_with_the_way_to_send_it(guarded):
    *uploads, loaded = sent_every_way(guarded, with_external_data("vit.onnx.data")[0])

    for answer in uploads:
        assert '"vit.onnx.data"' in answer.json()["error"]
        assert "-F data=@FILE" in answer.json()["error"]
    assert '"vit.onnx.data"' in loaded.json()["error"]
    assert "as a file: parameter" in loaded.json()["error"]


@pytest.mark.rtx
@pytest.mark.slow
def test_a_real_plan_is_refused_even_by_the_server_that_built_it(server):
    server.deploy("built", MODEL)
    plan = server.http.get("/api/v1/models/built/versions/1/plan").content

    for answer in sent_every_way(server, plan):
        assert (answer.status_code, "a TensorRT plan" in answer.json()["error"]) == (400, True)


def test_uploads_past_the_limit_get_a_503_before_their_body_and_nothing_else_does(guarded):
    asking = {"Content_Length": 1 << 20, "Expect": "100-continue"}
    routes = [
        ("PUT", "/api/v1/models/sent"),
        ("POST", "/v2/repository/models/sent/load"),
        ("POST", "/api/v1/check"),
    ]
    with ExitStack() as open_uploads:
        for route in routes[:2]:
            wire = open_uploads.enter_context(Wire(guarded, head(*route, **asking)))
            assert wire.read().status == 100

        for route in routes:
            with Wire(guarded, head(*route, **asking)) as wire:
                answer = wire.read()
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
            assert "limit of 2 uploads and checks at once (--max-uploads)" in answer.error
        assert guarded.put("sent", bytes(8 << 20)).status_code == 503
        assert guarded.http.post("/v2/repository/models/serving/load").is_success
        assert guarded.infer("serving", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]

    def has_both_places():
        with Wire(guarded, head(*routes[0], **asking)) as wire:
            return wire.read().status == 100 and guarded.put("serving", MODEL).is_success

    eventually(has_both_places, "the return of the places of abandoned uploads")


def test_the_index_takes_only_a_small_body(guarded):
    answer = guarded.http.post("/v2/repository/index", content=iter([b" " * (1 << 20), b"{}"]))

    assert (answer.status_code, "1 MiB" in answer.json()["error"]) == (413, True)


@pytest.mark.slow
def test_a_lower_limit_spares_stored_models_but_binds_the_repository(tmp_path):
    flags = *CPU, "--model-repository", write(tmp_path / "models", {"mounted.onnx": chain(3)})
    with Server(tmp_path, *flags) as server:
        server.deploy("stored", chain(3))

    with Server(tmp_path, *flags, "--max-nodes", 2) as server:
        assert server.infer("stored", {"t0": np.float32([-1, 2])})["t3"].tolist() == [1, 2]
        assert "--max-nodes" in server.http.get("/v2/models/mounted").json()["error"]


@pytest.mark.slow
def test_an_upload_that_stalls_is_ended_and_gives_up_its_place(tmp_path):
    with Server(tmp_path, *CPU, "--upload-timeout", 1, "--max-uploads", 1) as server:
        for _ in range(2):
            with Wire(server, head("PUT", "/api/v1/models/m", Content_Length=9) + b"\x08") as wire:
                answer = wire.read()
            assert (answer.status, "(--upload-timeout)" in answer.error) == (408, True)


def test_a_path_on_the_server_is_never_read_in_place_of_a_body(guarded, tmp_path):
    path = str(write(tmp_path, {"m.onnx": MODEL}) / "m.onnx")

    answers = [
        guarded.put("sent", path.encode()),
        guarded.put("sent", b"", url=f"file://{path}"),
        guarded.http.post("/v2/repository/models/sent/load", json={"parameters": {"url": path}}),
        guarded.http.post("/v2/logging", json={"log_file": str(tmp_path / "log")}),
    ]

    assert [answer.status_code for answer in answers] == [400] * 4
    assert [each.name for each in tmp_path.iterdir()] == ["m.onnx"]


def test_a_pickle_is_never_loaded(guarded, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    content = pickle.dumps(Touch())
    np.savez(tmp_path / "sample.npz", x=np.array([[Touch(), Touch()]]))
    parts = {"model": ("m", MODEL), "sample": ("s", (tmp_path / "sample.npz").read_bytes())}

    answers = [
        *sent_every_way(guarded, content),
        guarded.http.put("/api/v1/models/sent", files=parts),
        guarded.http.post("/v2/models/serving/infer", content=content),
    ]

    assert {answer.status_code for answer in answers} == {400}
    assert not (tmp_path / "touched").exists()
    pickle.loads(content)
    assert (tmp_path / "touched").exists()


def test_a_config_cannot_bring_a_library_of_operators(guarded):
    config = {"model_operations": {"op_library_filename": ["1/ops.so"]}}
    files = {"file:1/model.onnx": base64.b64encode(MODEL).decode(), "file:1/ops.so": "AAAA"}

    answer = guarded.http.post(
        "/v2/repository/models/plugged/load",
        json={"parameters": files | {"config": json.dumps(config)}},
    )

    assert answer.is_success
    (entry,) = [each for each in guarded.logs() if each["event"] == "config fields ignored"]
    assert entry["fields"][0].startswith("model_operations")
    assert not list(guarded.store.rglob("*.so"))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([("options", (None, " " * (1 << 20) + "{}"))], "The options part may take at most"),
        ([("data", (f"w{i}", b"")) for i in range(4096)], "at most 4,096 parts"),
    ],
    ids=["large options", "many parts"],
)
def test_the_parts_of_an_upload_are_bounded(guarded, parts, cause):
    answer = guarded.http.post("/api/v1/check", files=[("model", ("m", MODEL)), *parts])

    assert (answer.status_code, cause in answer.json()["error"]) == (413, True)


def test_a_body_of_very_many_chunks_is_only_a_body(guarded):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
    body = json.dumps({"inputs": [tensor]}).encode().ljust(100_000)
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
    start = head("POST", "/v2/models/serving/infer", Transfer_Encoding="chunked")

    with Wire(guarded, start + chunks) as wire:
        assert wire.read().data == [2, 4]


UNSERVABLE = {
    "operator": "(float[2] x) => (float[2] y) { y = com.example.Magic(x) }",
    "type": "(bfloat16[2] x) => (bfloat16[2] y) { y = Shrink(x) }",
    "mode": "(float[1, 4, 2, 2] x) => (float[1, 1, 4, 4] y) "
    '{ y = DepthToSpace<blocksize = 2, mode = "other">(x) }',
}


@pytest.mark.parametrize("name", UNSERVABLE)
def test_a_rejection_shows_no_path_of_the_server(guarded, name):
    answer = guarded.put(name, proto(UNSERVABLE[name]))

    assert answer.status_code == 422
    assert str(guarded.store) not in answer.text + json.dumps(guarded.report(name))


def test_a_name_in_a_model_cannot_forge_a_line_of_the_log(guarded):
    model = contradiction()
    model.graph.node[0].name = '\n{"event": "forged"}\n\x1b[2J\u2028' + "n" * 100_000

    assert guarded.put("forger", model).status_code == 422

    lines = [json.dumps(entry) for entry in guarded.logs() if entry["event"] != "forged"]
    assert len(lines) == len(guarded.logs())
    assert any("forged" in line for line in lines)
    assert max(map(len, lines)) < 5000


@pytest.mark.parametrize("text", ["..", "../serving", "1/../1", "1\0", "-1", "\u0661"])
def test_no_route_takes_a_name_or_a_version_as_a_path(guarded, text):
    escaped = "".join(f"%{byte:02X}" for byte in text.encode())
    before = guarded.http.get("/api/v1/models").json()

    for path, operations in guarded.http.get("/openapi.json").json()["paths"].items():
        targets = [path.format(name=escaped, version=1)] * ("{name}" in path)
        targets += [path.format(name="serving", version=escaped)] * ("{version}" in path)
        for method, target in itertools.product(operations, targets):
            status = guarded.http.request(method, target, content=MODEL).status_code
            # As in Triton, unloading what is not there is no error.
            allowed = (200, 400, 404) if target.endswith("/unload") else (400, 404)
            assert status in allowed, (method, target)

    assert guarded.http.get("/api/v1/models").json() == before


@pytest.mark.parametrize("path", ["/api/v1/check", "/v2/repository/models/sent/load"])
def test_only_inference_takes_a_compressed_body(guarded, path):
    headers = {"Content-Encoding": "gzip"}

    assert guarded.http.post(path, content=gzip.compress(MODEL), headers=headers).status_code == 415
