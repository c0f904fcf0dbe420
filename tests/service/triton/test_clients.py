"""Triton's and KServe's own clients, unchanged."""

import asyncio
import csv
import json
from pathlib import Path

import pytest
from tritonclient.http import InferInput, InferRequestedOutput, aio
from tritonclient.utils import InferenceServerException

from tests.cases.small import scaler
from tests.programs import require, run
from tests.servers import PATIENCE
from tests.service.triton.repositories import ROW, as_bytes


@pytest.fixture(scope="module", autouse=True)
def _model(server):
    config = '{"max_batch_size": 8, "input": [{"name": "x", "dims": [2]}]}'
    with server.client() as client:
        client.load_model("m", config=config, files={"file:1/model.onnx": as_bytes(scaler(2))})


def row():
    return [InferInput("x", ROW.shape, "FP32").set_data_from_numpy(ROW)]


def test_every_extension_that_is_listed_works(server):
    with server.client() as client:

        def answer(**arguments):
            return client.infer("m", row(), **arguments).as_numpy("y").tolist()

        def count():
            return client.get_inference_statistics("m")["model_stats"][0]["inference_count"]

        before, best = count(), [InferRequestedOutput("y", class_count=1)]
        works = {
            "binary_tensor_data": answer() == [[2, 4]],
            "classification": answer(outputs=best) == [[b"4.000000:1"]],
            "schedule_policy": answer(priority=1, timeout=60_000_000) == [[2, 4]],
            "parameters": answer(parameters={"mine": "yes", "level": 3}) == [[2, 4]],
            "statistics": count() == before + 4,
            "model_configuration": client.get_model_config("m")["max_batch_size"] == 8,
            "model_repository": "m" in [e["name"] for e in client.get_model_repository_index()],
        }
        assert works == dict.fromkeys(client.get_server_metadata()["extensions"], True)


@pytest.mark.parametrize(
    ("call", "arguments", "cause"),
    [
        ("get_system_shared_memory_status", (), "Shared memory is not supported"),
        ("register_system_shared_memory", ("region", "/key", 8), "Shared memory"),
        ("unregister_system_shared_memory", (), "Shared memory"),
        ("get_cuda_shared_memory_status", ("region",), "Shared memory"),
        ("get_trace_settings", (), "Tracing is not supported"),
        ("update_trace_settings", ("m", {"trace_rate": "1"}), "Tracing is not supported"),
        ("get_log_settings", (), "--log-level"),
        ("update_log_settings", ({"log_info": False},), "--log-level"),
    ],
)
def test_the_other_extensions_are_refused_by_name(server, call, arguments, cause):
    with server.client() as client, pytest.raises(InferenceServerException, match=cause):
        getattr(client, call)(*arguments)


def test_the_aio_client_loads_asks_and_unloads(server):
    async def session():
        url, files = server.url.removeprefix("http://"), {"file:4/model.onnx": as_bytes(scaler(3))}
        async with aio.InferenceServerClient(url, conn_timeout=PATIENCE) as client:
            assert await client.is_server_live()
            assert await client.is_server_ready()
            await client.load_model("aio", config="{}", files=files)
            assert (await client.get_model_metadata("aio"))["versions"] == ["4"]
            assert (await client.get_model_config("aio", "4"))["backend"] == "onnxruntime"
            result = await client.infer("aio", row(), request_compression_algorithm="gzip")
            assert result.as_numpy("y").tolist() == [[3, 6]]
            await client.unload_model("aio")
            assert not await client.is_model_ready("aio")
            return await client.get_model_repository_index()

    entry = {"name": "aio", "version": "4", "state": "UNAVAILABLE", "reason": "unloaded"}
    assert entry in asyncio.run(session())


@pytest.mark.slow
def test_kserves_client_probes_asks_and_reads_errors(server):
    script = Path(__file__).with_name("kserve_client.py")

    answers = json.loads(run(require("kserve-python"), script, server.url).splitlines()[-1])

    assert "Unknown model" in answers.pop("error")
    assert answers == {
        "health": [True, True],
        "ready": [True, False],
        "json": ["mine", [[2, 4]]],
        "binary": ["mine", [[2, 4]]],
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--async --concurrency-range 4",
        "-b 8 -x 1",
        "--input-tensor-format json --output-tensor-format json --input-data zero",
    ],
)
def test_perf_analyzer_measures_the_model(server, tmp_path, flags):
    # Windows by count, and any spread allowed, so that a busy machine cannot fail the run.
    windows = "--measurement-mode count_windows --measurement-request-count 20 -s 1000000"
    target = "-m", "m", "-u", server.url.removeprefix("http://"), "-f", tmp_path / "result.csv"

    output = run(require("perf_analyzer"), *target, *windows.split(), *flags.split())

    (result,) = csv.DictReader((tmp_path / "result.csv").read_text().splitlines())
    assert float(result["Inferences/Second"]) > 0
    assert "Successful request count" in output  # It has read the server's statistics.
