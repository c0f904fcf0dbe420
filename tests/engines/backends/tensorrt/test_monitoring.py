from dataclasses import replace

import pynvml
import pytest

from engines.backends.gpu import monitoring
from engines.backends.gpu.monitoring import Reading, read_gpus
from tests.doubles.control import H100

RAILS = "bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"


@pytest.fixture(autouse=True)
def _restart_nvml():
    monitoring._start_nvml.cache_clear()
    yield
    monitoring._start_nvml.cache_clear()


def failing(code):
    def query(*arguments):
        raise pynvml.NVMLError(code)

    return query


def sysfs(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_without_a_driver_there_are_no_readings(tmp_path, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", failing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))

    assert read_gpus(tmp_path) == []


@pytest.mark.rtx
def test_nvml_readings_are_in_base_units_and_unknown_where_unsupported(plug, tmp_path, monkeypatch):
    plug(replace(H100, gpus=2))
    assert read_gpus(tmp_path)[1] == Reading(
        "1", "NVIDIA H100", 0, 24 << 30, 0.25, 75.0, "GPU-double-1"
    )

    unsupported = failing(pynvml.NVML_ERROR_NOT_SUPPORTED)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
    assert [(r.utilization, r.power_watts) for r in read_gpus(tmp_path)] == [(0.25, None)] * 2


def test_a_jetson_is_read_from_sysfs(tmp_path):
    files = {
        "devices/platform/bus@0/17000000.gpu/load": "425\n",
        "firmware/devicetree/base/model": "NVIDIA Jetson AGX Orin\0",
        f"{RAILS}/in1_label": "VDD_IN\n",
        f"{RAILS}/in2_label": "VDD_GPU_SOC\n",
        f"{RAILS}/in2_input": "20000\n",
        f"{RAILS}/curr2_input": "400\n",
    }

    (gpu,) = read_gpus(sysfs(tmp_path, files))

    assert (gpu.name, gpu.utilization, gpu.power_watts) == ("NVIDIA Jetson AGX Orin", 0.425, 8.0)
    assert 0 < gpu.memory_used_bytes < gpu.memory_total_bytes


def test_sensors_of_a_jetson_that_cannot_be_read_are_unknown(tmp_path):
    files = {"devices/platform/gpu.0/load": "", f"{RAILS}/in1_label": "VDD_CPU_GPU_CV"}

    (gpu,) = read_gpus(sysfs(tmp_path, files))

    assert (gpu.utilization, gpu.power_watts) == (None, None)


@pytest.mark.gpu
def test_a_real_gpu_reports_its_memory():
    assert read_gpus()[0].memory_total_bytes > 1 << 30
