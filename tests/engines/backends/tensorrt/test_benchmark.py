import subprocess
import sys
from dataclasses import replace

import onnx
import pytest

from tests.cases.graphs import proto
from tests.doubles.control import H100, Double

pytestmark = pytest.mark.rtx


def bench(double, *arguments):
    command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
    return subprocess.run(
        command, env=double.environment(), capture_output=True, text=True, check=False
    )


@pytest.mark.slow
def test_the_gpu_benchmark_measures_both_paths(tmp_path):
    double, path = Double.create(tmp_path / "gpu", H100), tmp_path / "model.onnx"
    onnx.save(proto("(float[n,3] x) => (float[n,3] y) { y = Neg(x) }"), path)

    result = bench(double, path, "--seconds=0.05", "--cuda-graphs", "--clients", "1", "3")

    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ")[:2] for line in result.stdout.splitlines()[-4:]]
    assert rows == [[f"| {n}", path] for n in (1, 3) for path in ("bare", "served")]
    assert double.breaches() == []


@pytest.mark.slow
def test_without_a_gpu_the_benchmark_gives_advice_and_no_figure(tmp_path):
    result = bench(Double.create(tmp_path, replace(H100, gpus=0)))

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("No GPU was found")
