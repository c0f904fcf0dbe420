"""What `serve --backend cuda` makes of a model."""

import json
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

from benchmarks.gpu_report.clients import Load, Refused, apply_load
from benchmarks.gpu_report.subjects import PRECISIONS
from engines.datatypes import NUMPY_TYPES
from engines.records.verification import Verification

SAMPLE_ROWS = 8
_NAME = "m"
_DATATYPES = {dtype: name for name, dtype in NUMPY_TYPES.items()}


@dataclass(frozen=True)
class Served:
    """`loads` has, for each number of rows in a request, the load and the mean rows in a run."""

    verification: Verification
    answer: dict
    loads: dict[int, tuple[Load, float]]


def serve(server, subject, arguments):
    # A failed verification must still give its figures.
    options = {"precision": PRECISIONS[subject.precision], "verify": "warn"}
    response = server.put(_NAME, subject.path.read_bytes(), **options)
    record = response.json()
    if response.status_code != 201:
        sys.exit(f"{subject.title} is not served: {record['error']}")
    places = {(stage["backend"], stage["device"]) for stage in record["stages"]}
    if places != {("onnxruntime", "gpu")}:
        sys.exit(f"{subject.title} is not served by CUDA alone, but by {sorted(places)}.")
    answer = server.infer(_NAME, subject.inputs(SAMPLE_ROWS))
    loads = {rows: _load(server, subject, rows, arguments) for rows in arguments.rows}
    return Served(Verification.model_validate(record["verification"]), answer, loads)


def _load(server, subject, rows, arguments):
    url, before = urlsplit(server.url), _rows_and_runs(server)
    request = _request(url.netloc, subject.inputs(rows))
    try:
        load = apply_load((url.hostname, url.port), request, arguments.clients, arguments.seconds)
    except Refused as error:
        sys.exit(f"A request to {subject.title} failed: {error}")
    after = _rows_and_runs(server)
    return load, (after[0] - before[0]) / (after[1] - before[1])


def _rows_and_runs(server):
    (statistics,) = server.http.get(f"/v2/models/{_NAME}/stats").json()["model_stats"]
    return statistics["inference_count"], statistics["execution_count"]


def _request(host, inputs):
    described = [
        {
            "name": name,
            "shape": array.shape,
            "datatype": _DATATYPES[array.dtype],
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in inputs.items()
    ]
    text = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([text, *(array.tobytes() for array in inputs.values())])
    head = (
        f"POST /v2/models/{_NAME}/infer HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n"
        f"Inference-Header-Content-Length: {len(text)}\r\n\r\n"
    )
    return head.encode() + body
