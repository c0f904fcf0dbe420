import asyncio
import json

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException

from engines.datatypes import NUMPY_TYPES
from tests.cases.graphs import proto
from tests.cases.small import scaler

ONNX_TYPES = {"FP16": "float16", "BF16": "bfloat16", "FP32": "float", "FP64": "double"}
ONNX_TYPES |= {"BYTES": "string"}
X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}


def extremes(datatype):
    dtype = NUMPY_TYPES[datatype]
    if datatype == "BYTES":
        return np.array(["", "caf\u00e9", "a\0b", "null"], dtype)
    if datatype == "BOOL":
        return np.array([True, False, False, True])
    if "INT" in datatype:
        return np.array(
            [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 0], dtype
        )
    return np.array([np.nan, np.inf, -np.inf, 0.1], dtype)


def as_sent(array):
    """Triton's client returns strings as bytes where they came in binary."""
    values = array.ravel().tolist()
    return array.shape, repr([v.decode() if isinstance(v, bytes) else v for v in values])


@pytest.fixture(scope="module")
def mirror(server):
    """One model that hands back a tensor of each datatype, and a scalar of each."""
    types = {name: ONNX_TYPES.get(name, name.lower()) for name in NUMPY_TYPES}
    ports = [(f"{kind}[n]", name) for name, kind in types.items()]
    ports += [(kind, f"one_{name}") for name, kind in types.items()]
    inputs = ", ".join(f"{kind} {name}" for kind, name in ports)
    outputs = ", ".join(f"{kind} {name}_out" for kind, name in ports)
    nodes = " ".join(f"{name}_out = Identity({name})" for _, name in ports)
    server.deploy("mirror", proto(f"({inputs}) => ({outputs}) {{ {nodes} }}"))
    return server


@pytest.fixture(scope="module")
def doubler(server):
    server.deploy("double", scaler())
    return server


def mirror_inputs(length):
    inputs = {name: extremes(name)[:length] for name in NUMPY_TYPES}
    return inputs | {f"one_{name}": extremes(name)[1:2].reshape(()) for name in NUMPY_TYPES}


@pytest.mark.parametrize("length", [4, 0])
def test_every_datatype_crosses_in_binary(mirror, length):
    inputs = mirror_inputs(length)

    outputs = mirror.infer("mirror", inputs)

    for name, array in inputs.items():
        assert outputs[f"{name}_out"].dtype == array.dtype
        assert as_sent(outputs[f"{name}_out"]) == as_sent(array)


@pytest.mark.parametrize("length", [4, 0])
def test_every_datatype_crosses_in_json(mirror, length):
    inputs = mirror_inputs(length)
    tensors = [
        {
            "name": n,
            "datatype": n.removeprefix("one_"),
            "shape": a.shape,
            "data": a.ravel().tolist(),
        }
        for n, a in inputs.items()
    ]

    response = mirror.http.post("/v2/models/mirror/infer", content=json.dumps({"inputs": tensors}))

    assert response.headers["content-type"] == "application/json"
    assert len(response.json()["outputs"]) == len(inputs)
    for output in response.json()["outputs"]:
        array = np.array(output["data"], NUMPY_TYPES[output["datatype"]]).reshape(output["shape"])
        assert as_sent(array) == as_sent(inputs[output["name"].removesuffix("_out")])


def test_tritons_client_reads_health_and_metadata(doubler):
    with doubler.client() as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("double")
        assert client.is_model_ready("double", "1")
        assert not client.is_model_ready("double", "2")
        assert not client.is_model_ready("absent")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("double") == {
            "name": "double",
            "versions": ["1"],
            "platform": "onnxruntime_onnx",
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
            "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}],
        }


def test_tritons_client_shows_our_message(doubler):
    wrong = triton.InferInput("x", [1, 2], "INT32").set_data_from_numpy(np.int32([[1, 2]]))

    with doubler.client() as client, pytest.raises(InferenceServerException) as raised:
        client.infer("double", [wrong])

    assert str(raised.value) == '[400] Input "x" must be FP32, but got INT32.'


@pytest.mark.parametrize(
    ("method", "path", "request_parts", "status", "message"),
    [
        ("POST", "absent/infer", {"json": {"inputs": [X]}}, 404, 'Unknown model "absent"; the'),
        ("POST", "double/versions/7/infer", {"json": {}}, 404, 'no version "7"; it has 1.'),
        ("POST", "double/versions//infer", {"json": {}}, 404, "names no version"),
        ("POST", "double/infer", {}, 400, "Expected a JSON request, but got 0 bytes"),
        ("POST", "double/infer", {"json": {}}, 400, "missing required field `inputs`"),
        ("POST", "double/infer", {"headers": {"Content-Encoding": "br"}}, 415, 'but got "br"'),
        ("GET", "double/infer", {}, 404, "There is no route GET"),
        ("PUT", "double", {}, 405, "There is no route PUT"),
    ],
)
def test_a_mistake_gets_its_status_and_the_server_goes_on(
    doubler, method, path, request_parts, status, message
):
    response = doubler.http.request(method, f"/v2/models/{path}", **request_parts)

    assert response.status_code == status
    assert response.headers["content-type"] == "application/json"
    assert message in response.json()["error"]
    assert doubler.infer("double", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]


def test_a_fault_that_only_the_run_finds_is_the_requests(server):
    model = proto("(int64[n] i) => (float[n] y) { [pick] y = Gather(t, i) }", t=np.float32([5, 6]))
    server.deploy("lookup", model)

    with pytest.raises(InferenceServerException, match=r"\[400\].*'pick'.*idx=9"):
        server.infer("lookup", {"i": np.int64([9])})
    assert server.infer("lookup", {"i": np.int64([1])})["y"] == [6]


def test_a_body_that_arrives_in_pieces_is_put_together(doubler):
    x = np.arange(400_000, dtype=np.float32).reshape(-1, 2)

    np.testing.assert_array_equal(doubler.infer("double", {"x": x})["y"], 2 * x)


def test_tritons_aio_client_gets_an_answer_larger_than_it_would_inflate(doubler):
    x = np.ones((5 << 20, 2), np.float32)

    async def ask():
        async with triton_aio.InferenceServerClient(doubler.url.removeprefix("http://")) as client:
            tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
            return await client.infer("double", [tensor])

    assert np.array_equal(asyncio.run(ask()).as_numpy("y"), 2 * x)


def test_a_range_that_the_user_gave_binds_the_cpu_too(server):
    server.deploy("bounded", scaler(), dim="n:1:2:4", batching="off")

    with pytest.raises(InferenceServerException, match="range 1 to 4, but got 5"):
        server.infer("bounded", {"x": np.ones((5, 2), np.float32)})


def test_a_request_beyond_the_range_of_a_proved_batch_axis_is_split(server):
    server.deploy("split", scaler(), dim="n:1:2:4")
    x = np.arange(18, dtype=np.float32).reshape(9, 2)

    np.testing.assert_array_equal(server.infer("split", {"x": x})["y"], 2 * x)


def test_an_input_with_a_default_can_be_sent_or_left_out(server):
    text = "(float[n] x, float gain) => (float[n] y) { y = Mul(x, gain) }"
    server.deploy("gain", proto(text, gain=np.float32(3)))
    x = np.float32([1, 2])

    assert server.infer("gain", {"x": x})["y"].tolist() == [3, 6]
    assert server.infer("gain", {"x": x, "gain": np.float32(5)})["y"].tolist() == [5, 10]


def test_inference_is_in_the_openapi_document(server):
    document = server.http.get("/openapi.json").json()

    for path in "/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer":
        body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        schema = document["components"]["schemas"][body["schema"]["$ref"].rsplit("/", 1)[1]]
        assert schema["required"] == ["inputs"]


def test_metrics_count_requests_and_keep_strangers_out_of_labels(server):
    server.deploy("counted", scaler())
    for data in [1, 2, 3, 4], [1, 2, 3, 4], [1]:
        request = {"inputs": [X | {"shape": [2, 2], "data": data}]}
        server.http.post("/v2/models/counted/infer", json=request)
    server.http.post("/v2/models/stranger/infer", json=request)
    mine = {"model": "counted", "version": "1"}

    assert server.metric("tensorgate_requests_total", **mine, code="200") == 2
    assert server.metric("tensorgate_requests_total", **mine, code="400") == 1
    assert server.metric("tensorgate_requests_total", model="", code="404") >= 1
    assert server.metric("tensorgate_request_duration_seconds_count", **mine) == 3
    assert server.metric("tensorgate_queue_duration_seconds_count", **mine) == 2
    assert server.metric("tensorgate_compute_duration_seconds_sum", **mine) > 0
    assert server.metric("tensorgate_batch_size_bucket", **mine, le="1.0") == 0
    assert server.metric("tensorgate_batch_size_bucket", **mine, le="2.0") == 2
    assert server.metric("tensorgate_model_info", **mine, backend="onnxruntime") == 1
    assert "stranger" not in server.http.get("/metrics").text
