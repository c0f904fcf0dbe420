import subprocess
import sys
from dataclasses import replace

import pytest

from engines.backends.machine import Machine
from engines.backends.releases import MAINLINE, RTX, Release
from engines.backends.tensorrt import machine as machines
from engines.backends.tensorrt.machine import probe
from engines.records.targets import TARGETS
from tests.doubles.control import H100, ORIN, RTX_4090


@pytest.mark.parametrize(
    ("module", "version", "capability", "supported", "target"),
    [
        (RTX, "1.7.1.116", (8, 9), True, "tensorrt-rtx"),
        (RTX, "1.7.1.116", (9, 0), False, "tensorrt-rtx"),
        (RTX, "1.7.1.116", (8, 7), False, "tensorrt-rtx"),
        (RTX, "1.7.1.116", (7, 5), False, "tensorrt-rtx"),
        (MAINLINE, "10.3.0", (8, 7), True, "orin-10"),
        (MAINLINE, "10.3.0", (12, 0), False, "tensorrt-10"),
        (MAINLINE, "10.16.1.11", (8, 7), True, "tensorrt-10"),
        (MAINLINE, "10.16.1.11", (7, 0), False, "tensorrt-10"),
        (MAINLINE, "11.4.0.106", (8, 7), True, "tensorrt-11"),
        (MAINLINE, "11.4.1.5", (8, 7), True, "orin-11"),
        (MAINLINE, "11.4.1.5", (9, 0), True, "tensorrt-11"),
    ],
)
def test_a_release_and_a_gpu_decide_the_target(module, version, capability, supported, target):
    release = Release(module, version)

    assert (release.supports(capability), release.target(capability)) == (supported, target)
    assert TARGETS[target].has_dla == release.drives_dla(capability)


@pytest.mark.rtx
def test_without_a_gpu_the_probe_does_not_load_tensorrt(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import sys
from engines.backends.tensorrt.machine import probe
print(probe().model_dump_json())
sys.exit(any(name.startswith(("tensorrt", "onnx")) for name in sys.modules))
"""
    machine = Machine.model_validate_json(subprocess.check_output([sys.executable, "-c", code]))

    assert (machine.can_run, machine.tensorrt is not None) == (False, True)
    assert "driver" in machine.advice


def test_without_tensorrt_the_advice_is_what_to_install(monkeypatch):
    monkeypatch.setattr(machines, "installed_module", lambda: None)

    machine = probe()

    assert (machine.tensorrt, machine.can_build, machine.can_run) == (None, False, False)
    assert "`tensorrt` extra" in machine.advice


@pytest.mark.rtx
@pytest.mark.parametrize(
    ("hardware", "gpu", "can_build", "advice"),
    [
        (replace(H100, version=None), None, True, '"NVIDIA H100", which has compute capability 9'),
        (replace(H100, version="8.6.1"), None, False, "too old; install 10.3 or later"),
        (replace(H100, gpus=2), 2, False, "There is no GPU 2: CUDA sees 2"),
        (replace(H100, gpus=0), None, False, "No GPU was found"),
    ],
)
def test_a_gpu_that_cannot_be_used_comes_with_advice(plug, hardware, gpu, can_build, advice):
    plug(hardware)

    machine = probe(gpu)

    assert (machine.can_run, machine.can_build) == (False, can_build)
    assert advice in machine.advice


@pytest.mark.rtx
def test_an_orin_shows_its_dla_cores(plug):
    plug(ORIN)

    machine = probe()

    assert (machine.tensorrt.target, machine.dla_cores) == ("orin-10", 2)
    assert (machine.can_run, machine.advice, machine.device) == (True, None, "Orin (8.7)")


@pytest.mark.rtx
def test_rtx_plans_are_shared_by_all_gpus_and_mainline_plans_by_none(plug):
    def bindings(*machines):
        return {plug(hardware) and probe().plan_binding for hardware in machines}

    other = replace(RTX_4090, name="NVIDIA GeForce RTX 5090", capability=(12, 0))
    assert len(bindings(RTX_4090, other, replace(RTX_4090, gpus=0))) == 1
    mainline = H100, replace(H100, name="NVIDIA H200"), replace(H100, version="11.4.0.107")
    assert len(bindings(*mainline, ORIN, replace(ORIN, dla_cores=0))) == 5


@pytest.mark.rtx
def test_a_tensorrt_that_does_not_start_is_advice_and_no_traceback(plug, monkeypatch):
    import tensorrt_rtx as trt

    def null(logger):
        logger.log(trt.ILogger.Severity.ERROR, "CUDA initialization failure with error: 999")
        raise TypeError("pybind11::init(): factory function returned nullptr")

    plug(ORIN)
    monkeypatch.setattr(trt, "Runtime", null)

    assert probe().advice == "TensorRT does not start: CUDA initialization failure with error: 999."
