"""The rows that a model adds to each table of the report."""

import numpy as np

from benchmarks.gpu_report.served import SAMPLE_ROWS
from engines.comparison.differences import compare
from engines.reference.evaluator import Evaluator

HEADINGS = {
    "Verification": "Output|Passed|Absolute error|Relative error|Cosine|rtol|atol",
    "Rounding": "Output|GPU from FP32|Evaluator from FP32|GPU from evaluator",
    "Without a server": "Best batch|ONNX Runtime, rows/s|Our engine, rows/s|New batch size, ms",
    "Served": "Rows a request|Rows/s|Ratio to bare|Mean batch|Median, ms|99th percentile, ms"
    "|Busiest client process",
}
# From this share of a core on, the clients may be what holds the rate down.
_BUSY = 0.8


def rows_of(subject, served, bare):
    return {
        "Verification": _verification(served.verification),
        "Rounding": [] if subject.precision == "FP32" else _rounding(subject, served),
        "Without a server": [
            [bare.best_batch, round(bare.rate), round(bare.engine_rate), _ms(bare.new_size)]
        ],
        "Served": [_served(rows, *measured, bare) for rows, measured in served.loads.items()],
    }


def _verification(verification):
    allowed = verification.tolerances
    return [
        [
            name,
            error.passed,
            *map(_figure, (error.max_abs_error, error.max_rel_error)),
            "" if error.cosine is None else f"{error.cosine:.7f}",
            allowed.rtol,
            f"{allowed.atol} x RMS",
        ]
        for name, error in verification.outputs.items()
    ] or [["", verification.passed, verification.reason, "", "", "", ""]]


def _rounding(subject, served):
    """The worst relative errors, as verification counts them."""
    inputs, tolerances = subject.inputs(SAMPLE_ROWS), served.verification.tolerances
    exact = Evaluator(subject.graphs.uploaded).run(inputs)
    rounded = Evaluator(subject.graphs.final.model).run(inputs)
    pairs = (exact, served.answer), (exact, rounded), (rounded, served.answer)
    return [
        [
            name,
            *(_figure(compare(a[name], b[name], tolerances).error.max_rel_error) for a, b in pairs),
        ]
        for name in subject.outputs
    ]


def _served(rows, load, mean_batch, bare):
    rate, (middle, tail) = rows * load.requests_a_second, np.percentile(load.latencies, [50, 99])
    busiest = f"{load.busiest:.0%} of a core" + ", which may be the limit" * (load.busiest > _BUSY)
    ratio = f"{rate / bare.rate:.2f}"
    return [rows, round(rate), ratio, f"{mean_batch:.1f}", _ms(middle), _ms(tail), busiest]


def _figure(number):
    return "not finite" if number is None else f"{number:.1e}"


def _ms(seconds):
    return f"{seconds * 1000:.2f}"
