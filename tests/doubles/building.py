"""Wraps the real RTX builder: it notes what each plan came from, and imitates mainline's extras.

The imitation of the DLA obeys the devices that it is asked for, except for `Hardware.dla_refuses`,
and reports them in the words of a Jetson's log.
"""

import hashlib
import itertools
import json
import time
from pathlib import Path
from types import SimpleNamespace

import tensorrt_rtx as trt
from tensorrt_rtx_bindings import Builder as RealBuilder
from tensorrt_rtx_bindings import OnnxParser as RealParser

from tests.doubles import plans
from tests.doubles.runtime import binding

WEAK_FLAGS = ("FP16", "BF16", "INT8", "PREFER_PRECISION_CONSTRAINTS")
_Severity = trt.ILogger.Severity
_QUANTIZING = trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE


class Wrapper:
    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(self.real, name)


class Parser(Wrapper):
    def __init__(self, network, logger):
        super().__init__(RealParser(network.real, logger))
        self._network = network

    def set_flag(self, flag):
        self._network.parser_flags.add(flag.name)

    def parse_from_file(self, path):
        self._network.path = Path(path)
        content = Path(path).read_bytes() if self._network.is_mainline else b""
        if b"NonZero" not in content and b"ScatterElements" not in content:
            return self.real.parse_from_file(path)
        import onnx

        model = onnx.load(path, load_external_data=False)
        self._network.has_nonzero = b"NonZero" in content
        _replace_nonzero(model)
        if self._network.double.has_plugins:
            self._network.has_plugins = _drop_reductions(model)
        return self.real.parse(model.SerializeToString(), path)


def _drop_reductions(model):
    """Mainline has a plugin for ScatterElements with a reduction. RTX gets the plain operator."""
    found = [
        attribute
        for node in model.graph.node
        for attribute in node.attribute
        if (node.op_type, attribute.name) == ("ScatterElements", "reduction")
        and attribute.s != b"none"
    ]
    for attribute in found:
        attribute.s = b"none"
    return bool(found)


def _replace_nonzero(model):
    """RTX builds no data-dependent size, so it gets a tensor of NonZero's largest shape."""
    import onnx

    nodes = []
    for node in model.graph.node:
        if node.op_type != "NonZero":
            nodes.append(node)
            continue
        make, (x,), (y,) = onnx.helper.make_node, node.input, node.output
        zero = onnx.helper.make_tensor("zero", onnx.TensorProto.INT64, [1], [0])
        nodes += [
            make("Shape", [x], [f"{y}/shape"]),
            make("Shape", [f"{y}/shape"], [f"{y}/rank"]),
            make("ReduceProd", [f"{y}/shape"], [f"{y}/size"]),
            make("Concat", [f"{y}/rank", f"{y}/size"], [f"{y}/largest"], axis=0),
            make("ConstantOfShape", [f"{y}/largest"], [y], node.name, value=zero),
        ]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


class Network(Wrapper):
    def __init__(self, real, double, is_weak):
        super().__init__(real)
        self.is_weak, self.double, self.has_plugins = is_weak, double, False
        self.is_mainline, self.has_nonzero = bool(double.hardware.version), False
        self.ranges, self.precisions, self.parser_flags = {}, {}, set()

    def get_input(self, index):
        return Tensor(self.real.get_input(index), self)

    def get_layer(self, index):
        return Layer(self.real.get_layer(index), self)

    def require_weak(self):
        self.double.require(self.is_weak, "A precision was set on a strongly typed network")


class Tensor(Wrapper):
    def __init__(self, real, network):
        super().__init__(real)
        self._network = network

    def set_dynamic_range(self, low, high):
        self._network.require_weak()
        self._network.ranges[self.name] = low, high
        return low <= high


class Layer(Wrapper):
    def __init__(self, real, network):
        super().__init__(real)
        self._network = network

    def get_output(self, index):
        return Tensor(self.real.get_output(index), self._network)

    def _set_precision(self, dtype):
        self._network.require_weak()
        self._network.precisions[self.name] = dtype.name

    precision = property(fset=_set_precision)


class Config(Wrapper):
    """Attributes that are assigned stay here, so the real builder never hears of the DLA."""

    def __init__(self, real, double):
        super().__init__(real)
        self._double = double
        self.flags, self.profiles, self.devices = set(), [], {}
        self.progress_monitor = self.timing_cache = None

    def set_flag(self, flag):
        self.flags.add(getattr(flag, "name", flag))

    def set_device_type(self, layer, device):
        self.devices[layer.name] = device

    def add_optimization_profile(self, profile):
        self.profiles.append(profile)
        return self.real.add_optimization_profile(profile)

    def create_timing_cache(self, content):
        """A cache is the name of its GPU, and a "+" for each build that has used it."""
        self._double.require(self._double.hardware.version, "RTX has no timing cache")
        content = content or self._double.hardware.name.encode()
        return SimpleNamespace(content=content, serialize=lambda: content + b"+")

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timing_cache = cache
        return ignore_mismatch or cache.content.rstrip(b"+") == self._double.hardware.name.encode()


class Builder(Wrapper):
    def __init__(self, double, logger):
        super().__init__(RealBuilder(logger))
        self._double, self._hardware, self._logger = double, double.hardware, logger

    def create_network(self, flags):
        is_weak = not flags and (self._hardware.version or "").startswith("10.")
        return Network(self.real.create_network(flags), self._double, is_weak)

    def create_builder_config(self):
        return Config(self.real.create_builder_config(), self._double)

    def build_serialized_network(self, network, config):
        if config.flags.intersection(WEAK_FLAGS):
            network.require_weak()
        while self._double.strikes("build-stalls"):
            time.sleep(0.02)
        if self._double.strikes("build-out-of-memory"):
            return self._logger.log(_Severity.ERROR, "Error Code 2: OutOfMemory (no details)")
        if self._double.strikes("tactics-out-of-memory"):
            return self._skip_all_tactics(network.get_layer(0).name)
        if network.is_weak and (unflagged := _flags_needed(network.real) - config.flags):
            words = f"{min(unflagged).lower()} is not configured in the builder"
            return self._logger.log(_Severity.ERROR, f"Error Code 4: Internal Error ({words})")
        config.real.progress_monitor = config.progress_monitor
        real_plan = self.real.build_serialized_network(network.real, config.real)
        if real_plan is None:
            return None
        description = self._describe(network, config)
        plan = bytes(real_plan)
        if self._hardware.version:  # What RTX never heard of must tell plans apart too.
            plan += hashlib.sha256(json.dumps(description).encode()).digest()
        plans.remember(self._double, plan, network.path, description)
        self._double.builds.append(
            SimpleNamespace(
                gpu=self._double.cuda.gpu,
                is_weak=network.is_weak,
                flags=config.flags | network.parser_flags,
                tf32=config.real.get_flag(trt.BuilderFlag.TF32),
                ranges=network.ranges,
                precisions=network.precisions,
            )
        )
        return plan

    def _skip_all_tactics(self, layer):
        """In the words of a Jetson's log."""
        for warning in (
            "Tactic Device request: 600MB Available: 302MB. "
            "Device memory is insufficient to use tactic.",
            "UNSUPPORTED_STATE: Skipping tactic 0 due to insufficient memory on requested size "
            "of 629145600 detected for tactic 0x0000000000000000.",
        ):
            self._logger.log(_Severity.WARNING, warning)
        words = f"Could not find any implementation for node {layer}."
        self._logger.log(_Severity.ERROR, f"Error Code 10: Internal Error ({words})")

    def _describe(self, network, config):
        inputs = [network.get_input(index) for index in range(network.num_inputs)]
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        return {
            "bound_to": binding(self._hardware),
            "inputs": {tensor.name: _describe_tensor(tensor) for tensor in inputs},
            "outputs": {tensor.name: _describe_tensor(tensor) for tensor in outputs},
            "profiles": [_describe_profile(profile, inputs) for profile in config.profiles],
            "has_nonzero": network.has_nonzero,
            "has_plugins": network.has_plugins,
            "layers": self._place(network, config),
            "detailed": config.profiling_verbosity == trt.ProfilingVerbosity.DETAILED,
        }

    def _place(self, network, config):
        if config.default_device_type != trt.DeviceType.DLA:
            return []
        self._double.require(self._hardware.dla_cores, "A DLA was asked for where there is none")
        if self._hardware.version.startswith("10."):
            self._double.require("FP16" in config.flags, "A DLA was asked for without FP16")
        names = [layer.name for layer in network.real if layer.type != trt.LayerType.CONSTANT]
        for name in set(names).intersection(self._hardware.dla_refuses):
            self._double.require("GPU_FALLBACK" in config.flags, "The double always falls back")
            words = "Unsupported on DLA. Switching this layer's device type to GPU."
            self._logger.log(_Severity.WARNING, f"Layer '{name}': {words}")
            config.devices[name] = trt.DeviceType.GPU
        layers = []
        for on_gpu, group in itertools.groupby(names, lambda name: name in config.devices):
            first, *others = group
            if on_gpu:
                layers.append({"LayerType": "FUSED", "Name": " + ".join([first, *others])})
            else:
                span = "...".join([first, *others[-1:]])
                layers.append({"LayerType": "DLA", "Name": f"{{ForeignNode[{span}]}}"})
        if not self._double.strikes("silent-log"):
            for layer in layers:
                lead = "[DlaLayer]" if layer["LayerType"] == "DLA" else "[GpuLayer] FUSED:"
                self._logger.log(_Severity.VERBOSE, f"{lead} {layer['Name']}")
        return layers


def _flags_needed(network):
    """A weakly typed builder takes no datatype that its flags do not name."""
    flags = {"INT8" for layer in network if layer.type in _QUANTIZING}
    outputs = [layer.get_output(i) for layer in network for i in range(layer.num_outputs)]
    return flags | {"BF16" for tensor in outputs if tensor.dtype == trt.DataType.BF16}


def _describe_tensor(tensor):
    shape = list(tensor.shape)
    return {"dtype": tensor.dtype.name, "shape": shape, "is_shape": tensor.is_shape_tensor}


def _describe_profile(profile, inputs):
    described = {tensor.name: {} for tensor in inputs}
    for tensor in inputs:
        if -1 in tuple(tensor.shape):
            described[tensor.name]["shape"] = [list(d) for d in profile.get_shape(tensor.name)]
        if tensor.is_shape_tensor:
            described[tensor.name]["values"] = profile.get_shape_input(tensor.name)
    return described
