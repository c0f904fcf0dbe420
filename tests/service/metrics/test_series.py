"""Prometheus's series and Triton's statistics, from a server on the CPU."""

import csv
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests.cases.small import contradiction, scaler
from tests.programs import require
from tests.servers import PATIENCE, Server

MINE = {"model": "m", "version": "1"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Version 1 of "m" has answered three requests, of seven rows in all, and refused one."""
    flags = "--backend", "onnxruntime", "--triton-metrics"
    with Server(tmp_path_factory.mktemp("server"), *flags) as server:
        server.deploy("m", scaler())
        for rows in 1, 3, 3:
            server.infer("m", {"x": np.ones((rows, 2), np.float32)})
        server.http.post("/v2/models/m/infer", content=b"{")
        server.deploy("m", scaler(3))
        server.put("m", contradiction())
        yield server


def test_statistics_count_rows_runs_and_requests_as_triton_does(server):
    with server.client() as client:
        (stats,) = client.get_inference_statistics("m", "1")["model_stats"]

    phases = stats["inference_stats"]
    assert (stats["name"], stats["version"]) == ("m", "1")
    assert (stats["inference_count"], stats["execution_count"]) == (7, 3)
    assert 0 <= time.time() - stats["last_inference"] / 1000 < PATIENCE
    timed = ["queue", "compute_input", "compute_infer", "compute_output"]
    assert {name: phase["count"] for name, phase in phases.items()} == {
        **dict.fromkeys(["success", *timed], 3),
        "fail": 1,
        "cache_hit": 0,
        "cache_miss": 0,
    }
    assert all(phases[name]["ns"] > 0 for name in ["fail", *timed[1:]])
    assert sum(phases[name]["ns"] for name in timed) <= phases["success"]["ns"] + len(timed)
    batches = {
        batch["batch_size"]: batch["compute_infer"]["count"] for batch in stats["batch_stats"]
    }
    assert batches == {1: 1, 3: 2}


def test_statistics_list_the_versions_that_are_ready(server):
    for path in "/v2/models/stats", "/v2/models/m/stats":
        listed = server.http.get(path).json()["model_stats"]
        assert [each["version"] for each in listed if each["name"] == "m"] == ["1", "2"]
    assert server.http.get("/v2/models/m/versions/3/stats").status_code == 503
    assert server.http.get("/v2/models/m/versions/4/stats").status_code == 404
    assert 'Unknown model "other"' in server.http.get("/v2/models/other/stats").json()["error"]


def test_tritons_series_have_its_names_and_plain_numbers(server):
    lines = [line for line in server.http.get("/metrics").text.splitlines() if line[:3] == "nv_"]

    assert 'nv_inference_request_success{model="m",version="1"} 3' in lines
    assert 'nv_inference_request_failure{model="m",version="1",reason="OTHER"} 1' in lines
    assert 'nv_inference_count{model="m",version="1"} 7' in lines
    assert 'nv_inference_exec_count{model="m",version="1"} 3' in lines
    assert all(re.fullmatch(r"\w+\{.*\} \d+", line) for line in lines)
    seconds = server.metric("tensorgate_compute_duration_seconds_sum", **MINE)
    microseconds = server.metric("nv_inference_compute_infer_duration_us", **MINE)
    assert microseconds == pytest.approx(seconds * 1e6, abs=1.1)


def test_gauges_say_what_serves_and_how_it_was_verified(server):
    error = server.record("m")["verification"]["outputs"]["y"]["max_abs_error"]

    assert server.metric("tensorgate_model_default_version", model="m") == 2
    assert server.metric("tensorgate_model_device", model="m", device="cpu", fallback="false") == 2
    assert server.metric("tensorgate_model_info", model="m", version="3", state="rejected") == 1
    assert server.metric("tensorgate_verification_passed", **MINE) == 1
    assert server.metric("tensorgate_verification_max_abs_error", **MINE) == error
    assert server.metric("tensorgate_verification_passed", model="m", version="3") is None
    assert server.metric("tensorgate_store_reachable") == 1
    assert server.metric("tensorgate_builds_in_progress") == 0
    assert server.metric("process_resident_memory_bytes") > 2**20


def test_counters_outlive_an_unload_and_end_with_their_model(server):
    server.deploy("resting", scaler())
    server.infer("resting", {"x": np.ones((1, 2), np.float32)})

    for change, devices in ("unload", None), ("load", 1):
        server.http.post(f"/v2/repository/models/resting/{change}").raise_for_status()
        assert server.metric("tensorgate_requests_total", model="resting", code="200") == 1
        assert server.metric("tensorgate_model_device", model="resting") == devices

    server.http.delete("/api/v1/models/resting")
    assert "resting" not in server.http.get("/metrics").text


def test_an_outage_counts_under_its_model_and_totals_outlive_versions(server):
    def count(**labels):
        return server.metric("tensorgate_requests_total", model="down", **labels)

    server.deploy("down", scaler(1))
    server.infer("down", {"x": np.ones((1, 2), np.float32)})
    server.deploy("down", scaler(2))
    server.http.delete("/api/v1/models/down/versions/1")
    assert server.metric("tensorgate_model_resident", model="down") == 1
    server.http.post("/v2/repository/models/down/unload")

    for route in "", "/versions/2", "/versions/7", "/versions/stranger":
        server.http.post(f"/v2/models/down{route}/infer", json={})

    assert count(version="1", code="200") == 1
    assert (count(version="2", code="503"), count(version="", code="404")) == (2, 2)
    assert count() == 5
    server.http.delete("/api/v1/models/down")


def test_every_series_is_documented(server):
    manual = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text()
    names = re.findall(r"^# TYPE (?:tensorgate_)?(\w+)", server.http.get("/metrics").text, re.M)

    assert [name for name in names if f"`{name}`" not in manual] == []


def test_promtool_accepts_the_page(server):
    page = server.http.get("/metrics").content

    result = subprocess.run([require("promtool"), "check", "metrics"], input=page, stderr=-1)

    assert [line for line in result.stderr.splitlines() if not line.startswith(b"nv_")] == []


@pytest.mark.slow
def test_perf_analyzer_reads_the_servers_side_of_its_requests(server, tmp_path):
    server.deploy("measured", scaler(4))
    arguments = f"-m measured -u {server.url.removeprefix('http://')} --input-data zero -s 999"
    window = "--measurement-mode count_windows --measurement-request-count 20"
    command = [require("perf_analyzer"), *arguments.split(), *window.split()]

    result = subprocess.run(
        [*command, "-f", tmp_path / "csv"], capture_output=True, text=True, timeout=PATIENCE
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"Successful request count: (\d+)", result.stdout)[1]) >= 20
    (row,) = csv.DictReader((tmp_path / "csv").read_text().splitlines())
    assert int(row["Server Compute Infer"]) > 0
