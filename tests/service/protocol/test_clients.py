"""The extensions, as Triton's own clients use them."""

import asyncio
import gzip
import json

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException

from tests.cases.graphs import proto
from tests.servers import PATIENCE, Server

X = np.float32([[1, 5, 3], [9, 2, 4]])
JSON_LENGTH = "Inference-Header-Content-Length"
CONFIG = """
max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: 3 }
output { name: "y" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    scores = folder / "models" / "scores"
    (scores / "1").mkdir(parents=True)
    model = proto("(float[n, 3] x) => (float[n, 3] y) { y = Abs(x) }")
    (scores / "1" / "model.onnx").write_bytes(model.SerializeToString())
    (scores / "config.pbtxt").write_text(CONFIG)
    (scores / "labels.txt").write_text("ant\nbee\n")
    flags = ["--model-repository", scores.parent, "--backend", "onnxruntime"]
    with Server(folder, *flags, "--max-request", 1, "--max-output", 1) as server:
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


@pytest.fixture(params=["sync", "aio"])
def infer(request, server):
    async def ask(*arguments, **options):
        address = server.url.removeprefix("http://")
        async with triton_aio.InferenceServerClient(address, conn_timeout=PATIENCE) as client:
            return await client.infer(*arguments, **options)

    def infer(x, binary=True, **options):
        inputs = [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary)]
        if request.param == "aio":
            return asyncio.run(ask("scores", inputs, **options))
        with server.client() as client:
            return client.infer("scores", inputs, **options)

    return infer


@pytest.mark.parametrize("binary", [True, False])
def test_classes_come_with_their_labels(infer, binary):
    result = infer(X, outputs=[triton.InferRequestedOutput("y", binary, class_count=2)])

    assert result.as_numpy("y").astype(str).tolist() == [
        ["5.000000:1:bee", "3.000000:2"],
        ["9.000000:0:ant", "4.000000:2"],
    ]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("encoding", ["gzip", "deflate"])
def test_requests_and_responses_can_be_compressed(infer, encoding, binary):
    x = np.tile(X, (1000, 1))

    result = infer(
        -x,
        binary=binary,
        outputs=[triton.InferRequestedOutput("y", binary)],
        request_compression_algorithm=encoding,
        response_compression_algorithm=encoding,
    )

    np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


def test_a_compressed_response_counts_its_json_uncompressed(server):
    x = np.ones((1000, 3), np.float32)
    headers = {JSON_LENGTH: "0", "Content-Encoding": "gzip", "Accept-Encoding": "deflate"}

    response = server.http.post(
        "/v2/models/scores/infer", content=gzip.compress(x.tobytes()), headers=headers
    )

    assert response.headers["content-encoding"] == "deflate"
    assert response.num_bytes_downloaded < 1000
    assert response.content[int(response.headers[JSON_LENGTH]) :] == x.tobytes()


@pytest.mark.parametrize("rows", [1, 30_000])
def test_a_raw_request_is_answered_in_binary(server, rows):
    x = np.arange(3 * rows, dtype=np.float32)

    response = server.http.post(
        "/v2/models/scores/infer", content=(-x).tobytes(), headers={JSON_LENGTH: "0"}
    )

    split = int(response.headers[JSON_LENGTH])
    assert json.loads(response.content[:split])["outputs"][0]["shape"] == [rows, 3]
    assert response.content[split:] == np.abs(x).tobytes()


def test_ids_priorities_timeouts_and_custom_parameters_are_taken(infer):
    for name in "first", "second":
        result = infer(X, request_id=name, priority=1, timeout=10**9, parameters={"mine": 1.5})

        assert result.get_response()["id"] == name
        assert result.as_numpy("y").tolist() == X.tolist()


def test_sequences_and_shared_memory_are_refused_by_name(infer):
    shared = triton.InferRequestedOutput("y")
    shared.set_shared_memory("region", 24)

    with pytest.raises(InferenceServerException, match=r"\[400\] Sequences are not supported"):
        infer(X, sequence_id=7, sequence_start=True)
    with pytest.raises(InferenceServerException, match=r"\[400\] Shared memory is not supported"):
        infer(X, outputs=[shared])


def test_the_request_limit_counts_decompressed_bytes(infer):
    with pytest.raises(InferenceServerException, match=r"\[413\] Decompressed.*--max-request"):
        infer(np.zeros((100_000, 3), np.float32), request_compression_algorithm="gzip")


def test_an_output_that_shapes_foretell_is_never_computed(server):
    text = "(float[n, 1] x) => (float[n, n] y) { t = Transpose(x) y = MatMul(x, t) }"
    server.deploy("outer", proto(text))

    with pytest.raises(InferenceServerException, match=r"\[413\].*40,000,000,000 bytes.*--max-out"):
        server.infer("outer", {"x": np.ones((100_000, 1), np.float32)})
    assert server.infer("outer", {"x": np.float32([[3]])})["y"].tolist() == [[9]]
