"""Triton's and KServe's own clients over gRPC, unchanged, and what they may send."""

import asyncio
import csv
import json
import queue
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import InferRequestedOutput, aio, model_config_pb2
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import InferenceServerException

from engines.datatypes import NUMPY_TYPES
from tests.cases import adapted
from tests.cases.graphs import proto
from tests.cases.small import counter, scaler
from tests.grpc_calls import FIELDS, ask, channel, client, refused, request, tensors
from tests.programs import require, run
from tests.servers import PATIENCE
from tests.service.triton.repositories import CLASSIFIER_CONFIG, ROW, as_bytes, classifier

ONNX_NAMES = {"FP16": "float16", "BF16": "bfloat16", "FP32": "float", "FP64": "double"}


def row(factor=1):
    return tensors({"x": ROW * factor})


def extremes(datatype):
    dtype = NUMPY_TYPES[datatype]
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    others = {"BOOL": [True, False, True], "BYTES": ["é".encode(), b"", b"a\0"]}
    return np.array(others.get(datatype, [-np.inf, 0.1, np.nan]), dtype)


def test_every_datatype_comes_back_as_it_was_sent_raw_or_typed(server):
    def deploy(name, datatypes):
        kinds = {d: ONNX_NAMES.get(d, "string" if d == "BYTES" else d.lower()) for d in datatypes}
        sides = (", ".join(f"{k}[n] {side}{d}" for d, k in kinds.items()) for side in "xy")
        nodes = " ".join(f"y{d} = Identity(x{d})" for d in kinds)
        server.deploy(name, proto("({}) => ({}) {{ {} }}".format(*sides, nodes)))

    for name, datatypes in {"raw": NUMPY_TYPES, "typed": FIELDS}.items():
        deploy(name, datatypes)
        for length in 3, 0:
            sent = {f"x{datatype}": extremes(datatype)[:length] for datatype in datatypes}
            answer = ask(server, name, sent, typed=name == "typed")
            for array, got in zip(sent.values(), answer.values(), strict=True):
                assert got.shape == array.shape
                if length:
                    assert (got.dtype, str(got.tolist())) == (array.dtype, str(array.tolist()))


@pytest.mark.parametrize("typed", [False, True])
def test_a_message_beyond_grpcs_default_size_passes_both_ways(server, typed):
    x = np.arange(1_200_000, dtype=np.float32).reshape(-1, 2)

    np.testing.assert_array_equal(ask(server, "m", {"x": x}, typed=typed)["y"], 2 * x, strict=True)


def test_the_answer_names_its_request_and_its_version(server):
    with client(server) as triton:
        for name, compression in ("é" * 100, "gzip"), ("", "deflate"), ("b", None):
            result = triton.infer("m", row(), request_id=name, compression_algorithm=compression)
            response = result.get_response()
            assert (response.model_name, response.model_version, response.id) == ("m", "1", name)
            assert result.as_numpy("y").tolist() == [[2, 4]]


def test_a_loaded_configuration_shapes_metadata_and_answers_as_over_http(server):
    files = {
        "config.pbtxt": CLASSIFIER_CONFIG,
        "3/model.onnx": classifier(),
        "labels.txt": "a\nb\nc",
    }
    inputs = tensors({"image": np.float32([[1, 3, 2]]), "gain": np.float32([[2]])})
    outputs = [InferRequestedOutput("scores", class_count=2), InferRequestedOutput("total")]
    with client(server) as triton, server.client() as http:
        triton.load_model("classifier", files={f"file:{k}": as_bytes(v) for k, v in files.items()})

        result = triton.infer("classifier", inputs, "3", outputs, timeout=60_000_000, priority=1)
        alone = triton.infer("classifier", inputs, outputs=outputs[1:], parameters={"mine": 1.5})

        assert result.as_numpy("scores").tolist() == [[b"6.000000:1:b", b"4.000000:2:c"]]
        assert result.as_numpy("total").tolist() == [[12]]
        assert [output.name for output in alone.get_response().outputs] == ["total"]
        for call, message in [
            ("get_model_metadata", pb.ModelMetadataResponse()),
            ("get_inference_statistics", pb.ModelStatisticsResponse()),
        ]:
            over_http = json_format.ParseDict(getattr(http, call)("classifier"), message)
            assert getattr(triton, call)("classifier") == over_http
        assert over_http.model_stats[0].inference_stats.success.count == 2
        config = json_format.ParseDict(
            http.get_model_config("classifier"), model_config_pb2.ModelConfig()
        )
        assert triton.get_model_config("classifier").config == config
        assert triton.get_server_metadata(as_json=True) == http.get_server_metadata()


def test_an_ensemble_takes_an_image_file_and_names_its_class(server):
    files = {"preprocessor": adapted.PREPROCESSOR, "labels": adapted.COLORS}
    adapted.deploy(server, "colors", adapted.color_meter(), **files)
    inputs = tensors({"image": np.array([adapted.plain("blue"), adapted.plain("red")], object)})
    with client(server) as triton:
        name = triton.get_model_metadata("colors").outputs[0].name
        maps = {"input_map": {"image": "image"}, "output_map": {name: name}}
        config = {
            "platform": "ensemble",
            "input": [{"name": "image", "data_type": "TYPE_STRING", "dims": [-1]}],
            "output": [{"name": name, "data_type": "TYPE_FP32", "dims": [-1, 3]}],
            "ensemble_scheduling": {"step": [{"model_name": "colors", "model_version": -1} | maps]},
        }
        triton.load_model("chain", config=json.dumps(config))

        best = triton.infer("colors", inputs, outputs=[InferRequestedOutput(name, class_count=1)])
        scores = triton.infer("chain", inputs).as_numpy(name)
        (step,) = triton.get_model_config("chain").config.ensemble_scheduling.step

    assert [each.split(b":")[2] for each in best.as_numpy(name).ravel()] == [b"blue", b"red"]
    assert scores.argmax(1).tolist() == [2, 0]
    assert (step.model_name, dict(step.input_map)) == ("colors", {"image": "image"})


def test_the_aio_client_loads_asks_streams_and_unloads(server):
    async def requests():
        for factor in 1, 2:
            yield {"model_name": "aio", "inputs": row(factor)}

    async def session():
        files = {"file:4/model.onnx": as_bytes(scaler(3))}
        async with aio.InferenceServerClient(server.grpc_address) as triton:
            assert await triton.is_server_live()
            assert await triton.is_server_ready()
            await triton.load_model("aio", config='{"max_batch_size": 5}', files=files)
            assert await triton.is_model_ready("aio", "4")
            assert (await triton.get_model_config("aio")).config.max_batch_size == 5
            results = await asyncio.gather(*(triton.infer("aio", row(n)) for n in range(50)))
            assert [each.as_numpy("y")[0, 0] for each in results] == list(range(0, 150, 3))
            streamed = [
                each.as_numpy("y")[0, 0] async for each, _ in triton.stream_infer(requests())
            ]
            assert streamed == [3, 6]
            await triton.unload_model("aio")
            assert not await triton.is_model_ready("aio")
            return (await triton.get_model_repository_index(as_json=True))["models"]

    entry = {"name": "aio", "version": "4", "state": "UNAVAILABLE", "reason": "unloaded"}
    assert entry in asyncio.run(session())


def test_each_call_of_a_burst_is_answered_or_is_refused_by_the_queue(server, service):
    message = request("m", {"x": ROW})
    service.ModelInfer(message)

    with server.frozen():
        calls = [service.ModelInfer.future(message) for _ in range(3500)]

    refusals = {call.details() for call in calls if call.exception()}
    assert {each for each in refusals if 'The queue of "m" is full' not in each} == set()
    assert calls[0].exception() is None


def test_a_stream_answers_in_order_and_goes_on_after_an_error(server):
    server.deploy("slow", counter())
    answers = queue.Queue()
    with client(server) as triton:
        triton.start_stream(lambda result, error: answers.put(error or result))
        triton.async_stream_infer("slow", tensors({"steps": np.int64(50_000)}))
        triton.async_stream_infer("absent", row())
        for number in range(300):  # More than may be open at once.
            triton.async_stream_infer("m", row(number), request_id=str(number))
        first, error, *others = (answers.get(timeout=PATIENCE) for _ in range(302))

    assert first.as_numpy("total") == 50_000
    assert 'Unknown model "absent"' in error.message()
    assert [(each.get_response().id, each.as_numpy("y")[0, 0]) for each in others] == [
        (str(number), 2 * number) for number in range(300)
    ]
    assert first.get_response().parameters["triton_final_response"].bool_param
    assert server.metric("tensorgate_memory_used_bytes", use="answers") == 0


def test_an_error_in_a_stream_names_its_request_or_on_demand_ends_the_stream(service):
    messages = [request(name, {"x": ROW}, id=name) for name in ("m", "absent", "m")]

    answers = list(service.ModelStreamInfer(iter(messages)))
    strict = service.ModelStreamInfer(iter(messages), metadata=[("triton_grpc_error", "true")])

    summary = [(each.infer_response.id, bool(each.error_message)) for each in answers]
    assert summary == [("m", False), ("absent", True), ("m", False)]
    assert next(strict).infer_response.id == "m"
    with refused("NOT_FOUND", "Unknown model"):
        next(strict)


@pytest.mark.parametrize(
    ("call", "arguments", "status", "cause"),
    [
        ("get_system_shared_memory_status", (), "UNIMPLEMENTED", "Shared memory is not"),
        ("unregister_cuda_shared_memory", (), "UNIMPLEMENTED", "Shared memory is not"),
        ("get_trace_settings", (), "UNIMPLEMENTED", "Tracing is not supported"),
        ("get_log_settings", (), "UNIMPLEMENTED", "--log-level"),
        ("get_model_metadata", ("m", "7"), "NOT_FOUND", 'has no version "7"'),
        ("get_model_config", ("é" * 9000,), "NOT_FOUND", 'Unknown model "éé'),
        ("get_model_config", ("m" * 2**20,), "RESOURCE_EXHAUSTED", "at most 1 MiB"),
        ("get_inference_statistics", ("absent",), "NOT_FOUND", "Unknown model"),
        ("load_model", ("m", None, "{"), "INVALID_ARGUMENT", "must be JSON"),
        ("load_model", ("n", None, "{}", {"file:../x": b""}), "INVALID_ARGUMENT", "a path inside"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_has_its_status_and_its_cause(server, call, arguments, status, cause):
    with client(server) as triton, pytest.raises(InferenceServerException, match=cause) as caught:
        getattr(triton, call)(*arguments)

    assert caught.value.status() == f"StatusCode.{status}"


def test_calls_that_no_client_would_make_are_refused_by_name(server, service):
    with channel(server.grpc_address) as bare:
        with refused("UNIMPLEMENTED", 'There is no method "/a.B/C"'):
            bare.unary_unary("/a.B/C")(b"")
        for method in "ModelInfer", "ModelReady":
            path = f"/inference.GRPCInferenceService/{method}"
            with refused("INVALID_ARGUMENT", f"not a valid {method}Request"):
                bare.unary_unary(path)(b"\xff")
            with refused("INVALID_ARGUMENT", "has no message"):
                bare.stream_unary(path)(iter([]))
    with refused("INVALID_ARGUMENT", "one repository"):
        service.RepositoryIndex(pb.RepositoryIndexRequest(repository_name="other"))
    text = {"file:1/model.onnx": {"string_param": "AAAA"}}
    with refused("INVALID_ARGUMENT", "to be a bytes_param"):
        service.RepositoryModelLoad(pb.RepositoryModelLoadRequest(model_name="n", parameters=text))


def test_the_standard_health_check_knows_the_server_and_its_service(server):
    with channel(server.grpc_address) as bare:
        check = health_pb2_grpc.HealthStub(bare).Check
        for name in "", "inference.GRPCInferenceService":
            status = check(health_pb2.HealthCheckRequest(service=name)).status
            assert status == health_pb2.HealthCheckResponse.SERVING
        with refused("NOT_FOUND", "Unknown service"):
            check(health_pb2.HealthCheckRequest(service="other"))
        large = health_pb2.HealthCheckRequest(service="s" * 2**20)
        with refused("RESOURCE_EXHAUSTED", "at most 1 MiB"):
            check(large)
        with refused("RESOURCE_EXHAUSTED", "at most 1 MiB"):
            next(health_pb2_grpc.HealthStub(bare).Watch(large))


@pytest.mark.slow
def test_kserves_client_probes_asks_and_reads_errors(server):
    script = Path(__file__).with_name("kserve_client.py")

    output = run(require("kserve-python"), script, server.grpc_address)

    answers = json.loads(output.splitlines()[-1])
    assert "Unknown model" in answers.pop("error")
    assert answers == {
        "health": [True, True],
        "ready": [True, False],
        "typed": ["mine", [[2, 4]]],
        "raw": ["mine", [[2, 4]]],
    }


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-b 8", "--async --streaming --concurrency-range 4"])
def test_perf_analyzer_measures_the_model(server, tmp_path, flags):
    # Windows by count, and any spread allowed, so that a busy machine cannot fail the run.
    windows = "--measurement-mode count_windows --measurement-request-count 20 -s 1000000"
    target = "-m", "m", "-i", "grpc", "-u", server.grpc_address, "-f", tmp_path / "result.csv"

    output = run(require("perf_analyzer"), *target, *windows.split(), *flags.split())

    (result,) = csv.DictReader((tmp_path / "result.csv").read_text().splitlines())
    assert float(result["Inferences/Second"]) > 0
    assert "Successful request count" in output  # It has read the server's statistics.
