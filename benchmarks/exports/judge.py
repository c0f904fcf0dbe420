"""Judges the exports that `make` wrote: is the verdict the builder's, and is the answer right?

Usage: python -m benchmarks.exports.judge FOLDER [SEED ...]

Each is checked, and then uploaded to a real server, all with default options. An answer is right
if it is PyTorch's, or else that of ONNX Runtime with its optimizations off: some exports are wrong.
"""

import argparse
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import onnxruntime as ort
from tritonclient.utils import InferenceServerException

from benchmarks.support_agreement import build_checked, check
from tests.servers import Server


def unoptimized(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def requests_of(path):
    """Each input that ONNX Runtime runs, with the answers that count as right."""
    saved = np.load(path.with_suffix(".npz"))
    for index in "01":
        try:
            (answer,) = unoptimized(path).run(None, {"x": saved[f"x{index}"]})
        except Exception:  # Its exception types share no base.
            continue
        yield saved[f"x{index}"], [saved[f"y{index}"], answer]


def wrong_verdict(checked, report):
    """The server's report is the check's, unless the builder has refused something."""
    if checked.report.verdict == "supported":
        errors = [each for each in report["findings"] if each["severity"] == "error"]
        return errors and f"wrong yes: {errors[0]['message']}"
    blockers = checked.report.blockers
    if all(blocker.code == "ignored-attribute" for blocker in blockers):
        return None  # It builds, and gives other results.
    return checked.graphs and build_checked(checked).built and f"wrong no: {blockers[0].message}"


def wrong_answer(server, record, requests):
    if record["state"] != "ready":
        return f"{record['state']}: {record.get('error')}"
    for x, answers in requests:
        try:
            y = server.infer(record["name"], {"x": x})["y"]
        except InferenceServerException as error:
            return f"refused {x.shape}: {error.message()}"
        if not any(y.shape == a.shape and np.allclose(y, a, 1e-3, 1e-3, True) for a in answers):
            return f"wrong answer for {x.shape}"
    return None


def judge(server, path):
    checked, name = check(path), f"m{path.stem}"
    with suppress(httpx.ReadTimeout):  # Its state then says how far it came.
        server.put(name, path.read_bytes())
    record, requests = server.record(name), list(requests_of(path))
    report = server.report(name)
    verdict = wrong_verdict(checked, report)
    answer = requests and wrong_answer(server, record, requests)
    server.http.delete(f"/api/v1/models/{name}")
    for fault in filter(None, (verdict, answer)):
        print(f"{path.stem}: {fault[:300]}", flush=True)
    if checked.report.verdict != "supported" and not verdict:
        print(f"{path.stem}: ({checked.report.blockers[0].message[:200]})", flush=True)
    return {
        "exports": True,
        "supported": checked.report.verdict == "supported",
        "of those, repaired": checked.report.verdict == "supported" and checked.report.rewrites,
        "the verdict is the builder's": not verdict,
        "ONNX Runtime runs": requests,
        "of those, served rightly": requests and not answer,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", nargs="*")
    arguments, counts = parser.parse_args(), Counter()
    paths = [arguments.folder / f"{seed}.onnx" for seed in arguments.seeds]
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        for path in paths or sorted(arguments.folder.glob("*.onnx")):
            counts.update({key: int(bool(value)) for key, value in judge(server, path).items()})
    for key, number in counts.items():
        print(f"| {key} | {number} |")


if __name__ == "__main__":
    main()
