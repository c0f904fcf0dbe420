"""Puts the double in the place of the parts of three real libraries that need a GPU."""

import sys
from functools import partial
from types import SimpleNamespace

import pynvml
import tensorrt_rtx as trt
from cuda.bindings import runtime as cudart
from tensorrt_rtx_bindings import init_libnvinfer_plugins

from tests.doubles import building
from tests.doubles.cuda import Cuda
from tests.doubles.runtime import Runtime


def install(double, set_attribute, set_item):
    double.cuda = cuda = Cuda(double)
    for name in dir(Cuda):
        if name.startswith("cuda"):
            set_attribute(cudart, name, getattr(cuda, name))
    for name, query in _nvml(double).items():
        set_attribute(pynvml, name, query)
    set_attribute(trt, "Runtime", partial(Runtime, double))
    set_attribute(trt, "Builder", partial(building.Builder, double))
    set_attribute(trt, "OnnxParser", building.Parser)
    set_attribute(trt, "init_libnvinfer_plugins", partial(_init_plugins, double))
    if version := double.hardware.version:
        set_item(sys.modules, "tensorrt", trt)
        set_attribute(trt, "__version__", version)
        if version.startswith("10."):
            flags = {name: name for name in building.WEAK_FLAGS} | trt.BuilderFlag.__members__
            set_attribute(trt, "BuilderFlag", SimpleNamespace(**flags))


def _init_plugins(double, logger, namespace):
    double.has_plugins = not namespace  # The parser looks in no other.
    return init_libnvinfer_plugins(logger, namespace)


def _nvml(double):
    hardware = double.hardware
    return {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: hardware.gpus,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda index: f"GPU-double-{index}",
        "nvmlDeviceGetName": lambda index: hardware.name,
        "nvmlDeviceGetMemoryInfo": lambda index: SimpleNamespace(
            used=double.cuda.used(index), total=hardware.memory_bytes
        ),
        "nvmlDeviceGetUtilizationRates": lambda index: SimpleNamespace(gpu=25),
        "nvmlDeviceGetPowerUsage": lambda index: 75_000,
    }
