"""What ONNX Runtime's providers have in common: options, arrays, interruption and errors."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import get_ident

import numpy as np
import onnxruntime as ort

from engines.backends.onnxruntime.optimizers import keep_results
from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import EngineError, OutOfMemory
from engines.resources import usable_cores

BF16, BF16_ONNX_CODE = NUMPY_TYPES["BF16"], 16
FATAL_ONLY = 4  # Errors reach us as exceptions; the library's own log would repeat them as text.
CANNOT_LOAD, CANNOT_RUN = "ONNX Runtime cannot load the model", "The model cannot run these inputs"
_BF16_TYPE = "tensor(bfloat16)"
_TWIN = "(as FP32 for tensorgate)"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_MEMORY = re.compile("Failed to allocate memory|bad_alloc|bad allocation|pthread_create failed")
_WANTED = re.compile(r"buffer of size (\d+)")
# The status code, and C++ source lines with their function signatures.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:|^Error in execution: "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )"
)


def session_options(model: Path | bytes, folder: Path, threads: int) -> "ort.SessionOptions":
    """`folder` holds the weights. `threads` is this process's share of the cores, or 0 for all."""
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    # Left alone, it starts a thread for each core of the machine, even those we may not use.
    options.intra_op_num_threads = threads or usable_cores()
    # Spinning workers would take the event loop's core between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if threads:  # Other processes want the cores even during a run.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    keep_results(options)
    if isinstance(model, bytes):
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(folder))
    return options


class Switches:
    """Each thread's run options, by which another thread can stop its run."""

    def __init__(self) -> None:
        self._options: defaultdict[int, ort.RunOptions] = defaultdict(ort.RunOptions)

    def mine(self) -> "ort.RunOptions":
        return self._options[get_ident()]

    def interrupt(self, thread: int) -> None:
        """ONNX Runtime looks at the flag between nodes, so one long node runs to its end."""
        if options := self._options.pop(thread, None):
            options.terminate = True


class ArraySession:
    """A session that takes and gives NumPy arrays of every datatype."""

    def __init__(self, path: Path, start: Callable[[Path | bytes], "ort.InferenceSession"]) -> None:
        session = start(path)
        self._bf16_inputs = {i.name for i in session.get_inputs() if i.type == _BF16_TYPE}
        self._twins = {
            o.name: f"{o.name} {_TWIN}" for o in session.get_outputs() if o.type == _BF16_TYPE
        }
        if self._twins:
            del session  # So that the weights are not in memory twice.
            session = start(_with_twins(path, self._twins))
        # The wrapper's `run` repeats the library's own checks, which a small model would feel.
        self._session, self._run = session, session._sess.run

    def run(
        self, inputs: Mapping[str, Array], outputs: Sequence[str], options: "ort.RunOptions"
    ) -> list[Array]:
        if self._bf16_inputs or self._twins:
            return self._run_with_bf16(inputs, outputs, options)
        results: list[Array] = self._run(outputs, inputs, options)
        return results

    def close(self) -> None:
        self._session = self._run = None

    def _run_with_bf16(
        self, inputs: Mapping[str, Array], outputs: Sequence[str], options: "ort.RunOptions"
    ) -> list[Array]:
        """The bindings know no BF16 array, so it goes in as raw bits and comes out as FP32."""
        bits = {
            name: np.require(inputs[name], requirements=["C", "A"]).view(np.uint16)
            for name in self._bf16_inputs
        }
        wrap = ort.OrtValue.ortvalue_from_numpy_with_onnx_type
        feed = {**inputs, **{name: wrap(array, BF16_ONNX_CODE) for name, array in bits.items()}}
        names = [self._twins.get(name, name) for name in outputs]
        results = self._run(names, feed, options)
        return [
            result.astype(BF16) if name in self._twins else result
            for name, result in zip(outputs, results, strict=True)
        ]


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def translate(error: Exception, kind: type[EngineError], lead: str) -> EngineError:
    if is_out_of_memory(error):
        failure, wanted = OutOfMemory("ONNX Runtime ran out of memory."), _WANTED.search(str(error))
        failure.wanted = int(wanted[1]) if wanted else 0
        return failure
    return kind(f"{lead}: {plain_words(str(error))}.")


def plain_words(message: str) -> str:
    return " ".join(_NOISE.sub("", message).split()).rstrip(".")


def _with_twins(path: Path, twins: Mapping[str, str]) -> bytes:
    """The model with one more output, in FP32, for each of these."""
    import onnx

    model, fp32 = onnx.load(path, "protobuf", load_external_data=False), onnx.TensorProto.FLOAT
    for name, twin in twins.items():
        model.graph.node.append(onnx.helper.make_node("Cast", [name], [twin], twin, to=fp32))
        model.graph.output.append(onnx.helper.make_tensor_value_info(twin, fp32, None))
    return model.SerializeToString()
