"""A GPU counts only once the provider has computed a right answer on it."""

import subprocess
import sys
from dataclasses import replace

import onnxruntime as ort
import pytest

from engines.backends.cuda import provider
from engines.backends.tensorrt import machine
from tests.doubles.control import H200, Double

PROBE = """
import sys
from engines.backends.cuda import provider
from engines.backends.tensorrt import machine
print(provider.probe(machine.probe().gpus, None).model_dump_json(), "onnxruntime" in sys.modules)
"""


def probe(wanted=None):
    return provider.probe(machine.probe().gpus, wanted)


def probe_in_a_process(hardware, folder):
    environment = Double.create(folder, hardware).environment()
    return subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True)


@pytest.mark.rtx
class TestOnTheDouble:
    def test_a_working_provider_is_found_and_keeps_nothing(self, double):
        found = probe()

        assert (found.gpu.name, found.advice) == ("NVIDIA H200", None)
        assert found.title == f"ONNX Runtime {ort.__version__} with CUDA 13"
        assert double.held() == {}

    def test_it_is_found_in_a_child_process(self, tmp_path):
        assert '"name":"NVIDIA H200"' in probe_in_a_process(H200, tmp_path)

    def test_without_a_gpu_onnx_runtime_is_not_imported(self, tmp_path):
        printed = probe_in_a_process(replace(H200, gpus=0, cuda_provider=False), tmp_path)

        assert '"gpu":null' in printed
        assert printed.endswith(" False\n")

    def test_a_gpu_that_is_not_there_is_named(self, double):
        assert probe(3).advice == "There is no GPU 3: CUDA sees 1, numbered from 0."

    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            ("wrong-numbers", "wrong numbers"),
            ("out-of-memory", "out of memory"),
            ("sticky-error", "illegal memory access"),
        ],
    )
    def test_a_gpu_that_fails_the_trial_is_not_used(self, double, fault, words):
        gpus = machine.probe().gpus
        double.inject(fault)

        found = provider.probe(gpus, None)

        double.cuda.ruined = False
        assert found.gpu is None
        assert words in found.advice

    def test_a_silent_fall_back_to_the_cpu_is_no_gpu(self, double, monkeypatch):
        start = ort.InferenceSession
        monkeypatch.setattr(
            ort,
            "InferenceSession",
            lambda model, *_, **__: start(model, None, ["CPUExecutionProvider"]),
        )

        found = probe()

        assert found.gpu is None
        assert "The CUDA provider does not start" in found.advice


@pytest.mark.parametrize(
    ("packages", "providers", "clashes"),
    [
        (["onnxruntime", "onnxruntime-gpu"], [], True),
        (["onnxruntime", "onnxruntime-gpu"], [provider.NAME], False),
        (["onnxruntime"], [], False),
    ],
)
def test_a_clash_is_named_with_its_remedy(tmp_path, monkeypatch, packages, providers, clashes):
    for package in packages:
        folder = tmp_path / f"{package.replace('-', '_')}-1.32.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.32.0\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(ort, "get_available_providers", lambda: providers)

    remedy = "-m pip install --force-reinstall --no-deps onnxruntime-gpu==1.32.0`"
    assert (remedy in (provider.clash() or "")) is clashes
