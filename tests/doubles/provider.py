"""ONNX Runtime's CUDA provider, on the CUDA double's memory. The real CPU provider computes.

Like the real one, it lets a Gather's index go out of range in silence, and words its errors as
CUDA does. hollow/contract.py holds the real wheel to the same contract.
"""

import ctypes
import math
import tempfile
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.doubles.cuda import Resource

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
RELEASE = "1.32.0"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_SETTINGS = {"device_id", "use_tf32", "cudnn_conv_algo_search", "gpu_mem_limit"}
# Operators, and the first of their inputs that the provider reads on the host.
_HOST_INPUTS = {"Reshape": 1, "Expand": 1, "Slice": 1, "Tile": 1, "Range": 0, "ConstantOfShape": 0}
_PLACE = " ; GPU=0 ; hostname=double ; file=/src/cuda_call.cc ; line=1 ; expr=call(); "
_ILLEGAL_ADDRESS = "CUDA failure 700: an illegal memory access was encountered" + _PLACE


def install(double, set_attribute):
    """Call it after `Double.install`."""
    if not double.hardware.cuda_provider:
        return
    import onnxruntime as ort

    real = ort.InferenceSession

    def start(model, sess_options=None, providers=None, **more):
        first = providers[0] if providers else None
        if CUDA not in (first if isinstance(first, tuple) else [first]):
            return real(model, sess_options, providers, **more)
        double.require(more.get("enable_fallback") is False, "A session may fall back to the CPU")
        return Session(double, real, model, sess_options, first[1])

    set_attribute(ort, "InferenceSession", start)
    set_attribute(ort, "cuda_version", "13.0")
    set_attribute(ort, "get_available_providers", lambda: [CUDA, CPU])
    if ort.__version__ < RELEASE:  # Python 3.10 gets an older one.
        set_attribute(ort, "__version__", RELEASE)


class Session:
    def __init__(self, double, real, model, options, settings):
        import onnx_ir as ir

        from engines.backends.onnxruntime.session import ArraySession, session_options
        from engines.graph.saving import save

        double.require(settings.keys() <= _SETTINGS, f"The provider was given {sorted(settings)}")
        self._double, self._cuda = double, double.cuda
        self._gpu, self._limit = settings["device_id"], settings.get("gpu_mem_limit", math.inf)
        self._cuda.cudaSetDevice(self._gpu)
        self._check_health()
        graph = _read(model, options)
        double.require(
            not (settings.get("use_tf32", 1) and _has_fp32_product(graph)), "TF32 was left on"
        )
        self._inputs, self._outputs = graph.graph.inputs, graph.graph.outputs
        self._weights = sum(v.const_value.nbytes for v in graph.graph.initializers.values())
        self._on_host = {v.name for v in (*self._inputs, *self._outputs) if _is_on_host(v)}
        self._has_strings = any(v.dtype == ir.DataType.STRING for v in self._inputs)
        with tempfile.TemporaryDirectory() as folder:
            path = save(_as_cuda_computes(graph), Path(folder))
            self._arrays = ArraySession(
                path, lambda model: real(model, session_options(model, path.parent, 1), [CPU])
            )
        self._check_room(self._weights, self._weights)
        handle = self._cuda.hold(Resource("session", self._gpu, self._weights))
        weakref.finalize(self, self._cuda.drop, handle, "session")

    @property
    def _sess(self):
        return self

    def get_providers(self):
        return [CUDA, CPU]

    def get_inputs(self):
        return list(map(_port, self._inputs))

    def get_outputs(self):
        return list(map(_port, self._outputs))

    def get_input_memory_infos(self):
        return [SimpleNamespace(name=self._place(value.name).title()) for value in self._inputs]

    def get_output_memory_infos(self):
        return [SimpleNamespace(name=self._place(value.name).title()) for value in self._outputs]

    def io_binding(self):
        return Binding(self)

    def run(self, names, feed, options=None):
        self._double.require(self._cuda.gpu == self._gpu, "A session ran on another GPU")
        self._check_health()
        if self._double.strikes("sticky-error"):
            self._cuda.ruined = True
            self._check_health()
        if self._double.strikes("run-crashes"):
            ctypes.string_at(0)
        while not (options and options.terminate) and self._double.strikes("run-stalls"):
            (self._double.folder / "stalled").touch()
            time.sleep(0.02)
        if options and options.terminate:
            raise RuntimeError("Exiting due to terminate flag being set to true.")
        inputs = {name: _as_array(value) for name, value in feed.items()}
        results = self._arrays.run(inputs, names, options)
        size = sum(array.nbytes for array in results)
        self._check_room(size, self._weights + size)
        if self._double.strikes("wrong-numbers"):
            return [a if a.dtype == object else np.asarray(a + 1).astype(a.dtype) for a in results]
        return results

    def run_with_iobinding(self, binding, options):
        feed = {name: self._fetch(name, *bound) for name, bound in binding.inputs.items()}
        try:
            results = self.run(list(binding.outputs), feed, options)
        except AssertionError:
            raise
        except Exception as error:
            message = str(error).split(" : ", 3)[-1]  # This call gives no status code.
            raise RuntimeError(f"Error in execution: {message}") from None
        for (name, device), array in zip(binding.outputs.items(), results, strict=True):
            self._double.require(device == self._place(name), f"{name} is copied by the provider")
            given = binding.inputs.get(name)  # An output that is an input is that very memory.
            binding.values.append(Value(self._cuda, array, device, given and given[-1]))

    def _place(self, name):
        return "cpu" if name in self._on_host else "cuda"

    def _fetch(self, name, device, dtype, shape, address):
        self._double.require(device == self._place(name), f"{name} is copied by the provider")
        self._double.require(address, "An input has no address")
        size = math.prod(shape) * dtype.itemsize
        if device == "cpu":
            self._double.require(address % dtype.alignment == 0, "An input is misaligned")
            return np.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape)
        # The provider's streams wait for no other.
        busy = self._cuda.find(address - address % (1 << 40), "device buffer").busy
        self._double.require(not busy, "An input was bound before its copy had ended")
        content = self._cuda.access(address, size, "device buffer").tobytes()
        return np.frombuffer(content, dtype).reshape(shape)

    def _check_health(self):
        if self._cuda.ruined:
            raise RuntimeError(_ILLEGAL_ADDRESS)

    def _check_room(self, size, total):
        if total > self._limit:
            raise RuntimeError(f"Available memory of 0 is smaller than requested bytes of {size}")
        if not self._cuda.fits(size):
            raise RuntimeError(f"Failed to allocate memory for requested buffer of size {size}")


class Binding:
    def __init__(self, session):
        self.inputs, self.outputs, self.values = {}, {}, []
        self._require, self._gpu = session._double.require, session._gpu
        self._require(not session._has_strings, "Strings cannot be bound")

    def bind_input(self, name, device, index, element_type, shape, address):
        self._require(device == "cpu" or index == self._gpu, "An input is on another GPU")
        by_code = isinstance(element_type, int)
        dtype = np.dtype({16: ml_dtypes.bfloat16}[element_type] if by_code else element_type)
        self._require(by_code or dtype != ml_dtypes.bfloat16, "NumPy's BF16 was bound")
        self.inputs[name] = device, dtype, tuple(shape), address

    def bind_output(self, name, device, index=0):
        self._require(device == "cpu" or index == self._gpu, "An output is on another GPU")
        self.outputs[name] = device

    def get_outputs(self):
        return list(self.values)

    def clear_binding_outputs(self):
        """The real values live on while Python has them. Here none may."""
        self.outputs.clear()
        while self.values:
            self.values.pop().free()


class Value:
    def __init__(self, cuda, array, device, address):
        self._cuda, self._device, self._own = cuda, device, 0
        self._array = np.require(array, requirements="C")
        self._address = address or (self._array.ctypes.data if array.size else 0)
        if device == "cuda" and array.size and not address:
            memory = np.frombuffer(array.tobytes(), np.uint8)
            buffer = Resource("device buffer", cuda.gpu, array.nbytes, memory)
            self._address = self._own = cuda.hold(buffer)

    def shape(self):
        return list(self._array.shape)

    def device_name(self):
        return self._device

    def data_ptr(self):
        return self._address

    def free(self):
        if self._own:
            self._cuda.drop(self._own, "device buffer")


def _read(model, options):
    import onnx
    import onnx_ir as ir

    if not isinstance(model, bytes):
        return ir.load(model, "protobuf")
    graph = ir.from_proto(onnx.load_from_string(model))
    # Bytes are a model whose BF16 outputs have twins in FP32, and only those are asked for.
    for value in [v for v in graph.graph.outputs if v.dtype == ir.DataType.BFLOAT16]:
        graph.graph.outputs.remove(value)
    ir.external_data.set_base_dir(graph.graph, options.get_session_config_entry(_WEIGHTS_FOLDER))
    return graph


def _has_fp32_product(model):
    from engines.rules import infer

    facts, products = infer(model), ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
    nodes = (node for node in model.graph.all_nodes() if node.op_type in products)
    return any(facts[node.inputs[0]].dtype.name == "FLOAT" for node in nodes)


def _port(value):
    shape = value.shape and [dim if isinstance(dim, int) else None for dim in value.shape]
    return SimpleNamespace(name=value.name, type=f"tensor({value.dtype.name.lower()})", shape=shape)


def _is_on_host(value):
    if value.dtype.name == "STRING":
        return True
    if node := value.producer():
        return node.op_type in ("Shape", "Size")
    return all(index >= _HOST_INPUTS.get(node.op_type, math.inf) for node, index in value.uses())


def _as_array(value):
    """`run` also takes BF16 wrapped in an OrtValue."""
    if isinstance(value, np.ndarray):
        return value
    return value._numpy_obj.view(ml_dtypes.bfloat16)


def _as_cuda_computes(model):
    """A graph that the CPU can run, in which a Gather wraps any index around."""
    from engines.graph.editing import Patch
    from engines.graph.names import Names
    from engines.rewrites.repairs import adapt_for_onnxruntime

    model = adapt_for_onnxruntime(model)[0].clone()
    names, can_wrap = Names.of(model), model.opset_imports.get("", 1) >= 12
    for node in [node for node in model.graph.all_nodes() if node.op_type == "Gather" and can_wrap]:
        patch, (data, indices) = Patch(node, names), node.inputs
        axis, one = (patch.constant(np.array(n)) for n in (node.attributes.get_int("axis", 0), 1))
        size = patch.add("Max", patch.add("Gather", patch.add("Shape", data), axis), one)
        node.replace_input_with(1, patch.add("Mod", patch.add("Cast", indices, to=7), size))
    return model
