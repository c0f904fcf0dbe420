"""Rows a second with no server: of ONNX Runtime as a script would call it, and of our engine."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from statistics import median

import onnxruntime as ort

from engines.backends.cuda.kernels import adapt
from engines.backends.cuda.provider import NAME
from engines.graph.saving import save

_WARM_UP_CALLS = 3
_CONTEXTS = 2


@dataclass(frozen=True)
class Bare:
    """`new_size` is the seconds that our engine's first run of a batch size takes beyond others."""

    best_batch: int
    rate: float
    engine_rate: float
    new_size: float


def measure(subject, gpu, folder, batches, seconds):
    best, rate = _onnxruntime(subject, gpu, folder, batches, seconds)
    from engines.backends.cuda.engine import CudaEngine  # It needs cuda-bindings.

    path = save(adapt(subject.graphs.final.model)[0], folder / "engine")
    with closing(CudaEngine(path, gpu, contexts=_CONTEXTS)) as engine:
        inputs, outputs = subject.inputs(best), subject.outputs
        with ThreadPoolExecutor(_CONTEXTS) as pool:
            runs = [
                pool.submit(_calls_a_second, lambda: engine.run(inputs, outputs), seconds)
                for _ in range(_CONTEXTS)
            ]
        extra = []
        for fresh in [subject.inputs(rows) for rows in (3, 5, 7, 9) if rows != best]:
            first, second = (_seconds_of(engine.run, fresh, outputs) for _ in range(2))
            extra.append(first - second)
    return Bare(best, rate, best * sum(run.result() for run in runs), median(extra))


def _onnxruntime(subject, gpu, folder, batches, seconds):
    """The same graph without our guards, and the provider's defaults but for TF32 in FP32."""
    path = save(subject.graphs.final.model, folder / "bare")
    settings = {"device_id": gpu.index, "use_tf32": int(subject.precision != "FP32")}
    session = ort.InferenceSession(path, None, [(NAME, settings)], enable_fallback=False)
    if NAME not in session.get_providers():
        sys.exit("Bare ONNX Runtime fell back to the CPU.")

    def rate(rows, seconds):
        inputs = subject.inputs(rows)
        return rows * _calls_a_second(lambda: session.run(subject.outputs, inputs), seconds)

    best = max(batches, key=lambda rows: rate(rows, seconds / 5))
    return best, rate(best, seconds)


def _calls_a_second(call, seconds):
    for _ in range(_WARM_UP_CALLS):
        call()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        call()
        calls += 1
    return calls / elapsed


def _seconds_of(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start
