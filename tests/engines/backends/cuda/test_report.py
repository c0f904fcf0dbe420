import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.cases.graphs import proto
from tests.doubles.control import H200, Double

pytestmark = [pytest.mark.rtx, pytest.mark.slow]


def report(double, *arguments):
    command = [sys.executable, "-m", "benchmarks.gpu_report", *arguments]
    return subprocess.run(command, env=double.environment(), capture_output=True, text=True)


def test_the_report_has_every_table(tmp_path):
    double, path = Double.create(tmp_path / "gpu", H200), tmp_path / "dense.onnx"
    weights = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    onnx.save(proto("(float[n,8] x) => (float[n,8] y) { y = MatMul(x, w) }", w=weights), path)

    brief = "--no-tests", "--precisions=FP16", "--seconds=0.05", "--rows=2", "--batches=4"
    result = report(double, path, *brief)

    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if line.startswith("| dense")]
    assert [row[0] for row in rows] == ["| dense, FP16"] * 4
    # Only an answer that was really computed in FP16 is that far from FP32.
    assert 1e-5 < float(rows[1][2]) < 1e-2
    assert double.breaches() == []


def test_a_gpu_without_the_provider_gets_advice_and_no_figure(tmp_path):
    result = report(Double.create(tmp_path, replace(H200, cuda_provider=False)))

    assert (result.returncode, result.stdout) == (1, "")
    assert "CUDA provider" in result.stderr
