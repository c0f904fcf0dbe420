"""Runs a model with ONNX Runtime on the CPU."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import get_ident

import numpy as np
import onnxruntime as ort

from engines.backends.base import Traits
from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import BadInput, EngineError, ModelRefused, OutOfMemory
from engines.resources import usable_cores

_BF16, _BF16_TYPE, _BF16_ONNX_CODE = NUMPY_TYPES["BF16"], "tensor(bfloat16)", 16
_TWIN = "(as FP32 for tensorgate)"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_FATAL_ONLY = 4  # Errors reach us as exceptions; the library's own log would repeat them as text.
_NO_MEMORY = re.compile("Failed to allocate memory|bad_alloc|bad allocation")
# The status code, and C++ source lines with their function signatures.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )"
)


class OnnxRuntimeEngine:
    traits = Traits("onnxruntime", "cpu", may_run_inline=True)
    concurrency = 1  # One run already uses every core.

    def __init__(self, path: Path, threads: int = 0) -> None:
        """`threads` is this process's share of the cores, or 0 for all."""
        session = _open(path, path.parent, threads)
        self._bf16_inputs = {i.name for i in session.get_inputs() if i.type == _BF16_TYPE}
        self._twins = {
            o.name: f"{o.name} {_TWIN}" for o in session.get_outputs() if o.type == _BF16_TYPE
        }
        if self._twins:
            del session  # So that the weights are not in memory twice.
            session = _open(_with_twins(path, self._twins), path.parent, threads)
        self._session = session
        self._options: defaultdict[int, ort.RunOptions] = defaultdict(ort.RunOptions)  # By thread.

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        try:
            if self._bf16_inputs or self._twins:
                return self._run_with_bf16(inputs, outputs)
            results: list[Array] = self._session.run(outputs, inputs, self._options[get_ident()])
        except Exception as error:
            raise _translate(error, BadInput, "The model cannot run these inputs") from None
        return results

    def interrupt(self, thread: int) -> None:
        """ONNX Runtime looks at the flag between nodes, so one long node runs to its end."""
        if options := self._options.pop(thread, None):
            options.terminate = True

    def close(self) -> None:
        self._session = None

    def _run_with_bf16(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        """The bindings know no BF16 array, so it goes in as raw bits and comes out as FP32."""
        bits = {
            name: np.require(inputs[name], requirements=["C", "A"]).view(np.uint16)
            for name in self._bf16_inputs
        }
        wrap = ort.OrtValue.ortvalue_from_numpy_with_onnx_type
        feed = {**inputs, **{name: wrap(array, _BF16_ONNX_CODE) for name, array in bits.items()}}
        names = [self._twins.get(name, name) for name in outputs]
        results = self._session.run(names, feed, self._options[get_ident()])
        return [
            result.astype(_BF16) if name in self._twins else result
            for name, result in zip(outputs, results, strict=True)
        ]


def _open(model: Path | bytes, folder: Path, threads: int) -> "ort.InferenceSession":
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Left alone, it starts a thread for each core of the machine, even those we may not use.
    options.intra_op_num_threads = threads or usable_cores()
    # Spinning workers would take the event loop's core between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if threads:  # Other processes want the cores even during a run.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if isinstance(model, bytes):
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(folder))
    try:
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exception types share no base.
        raise _translate(error, ModelRefused, "ONNX Runtime cannot load the model") from None
    session.disable_fallback()
    return session


def _with_twins(path: Path, twins: Mapping[str, str]) -> bytes:
    """The model with one more output, in FP32, for each of these."""
    import onnx

    model, fp32 = onnx.load(path, "protobuf", load_external_data=False), onnx.TensorProto.FLOAT
    for name, twin in twins.items():
        model.graph.node.append(onnx.helper.make_node("Cast", [name], [twin], twin, to=fp32))
        model.graph.output.append(onnx.helper.make_tensor_value_info(twin, fp32, None))
    return model.SerializeToString()


def _translate(error: Exception, kind: type[EngineError], lead: str) -> EngineError:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return OutOfMemory("ONNX Runtime ran out of memory.")
    return kind(f"{lead}: {' '.join(_NOISE.sub('', str(error)).split()).rstrip('.')}.")
