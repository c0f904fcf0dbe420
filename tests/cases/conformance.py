"""Sends ONNX's node tests through a server, and judges them as ONNX's own runner does."""

import json
import tempfile
from pathlib import Path

import grpc
import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.datatypes import NUMPY_TYPES
from engines.errors import EngineError
from tests import grpc_calls


def tensors_of(test):
    """The inputs and the expected outputs by name, or None if a request cannot carry them."""
    graph, sides = test.model().graph, []
    for ports, values in (graph.input, test.inputs), (graph.output, test.outputs):
        if not all(port.type.HasField("tensor_type") for port in ports):
            return None
        arrays = [np.asarray(value) for value in values]
        arrays = [x.astype(object) if x.dtype.kind == "U" else x for x in arrays]
        if not all(x.dtype in NUMPY_TYPES.values() for x in arrays):
            return None
        sides.append({port.name: x for port, x in zip(ports, arrays, strict=True)})
    return sides


def passes_in_process(test):
    """Whether ONNX Runtime gives the expected outputs for the file as it stands."""
    inputs, expected = tensors_of(test)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(test.serialized)
        try:
            results = OnnxRuntimeEngine(path).run(inputs, list(expected))
        except EngineError:
            return False
    return not _difference(dict(zip(expected, results, strict=True)), expected, test)


def fault_through(server, test):
    """What goes wrong between the upload and the answers, in each of `ASKS`, or None."""
    inputs, expected = tensors_of(test)
    response = server.put(test.name, test.serialized)
    try:
        if response.status_code != 201:
            return f"upload: {response.status_code} {response.json().get('error')}"
        for ask in ASKS:
            if difference := _difference(ask(server, test.name, inputs), expected, test):
                return f"{ask.__name__}: {difference}"
    except (InferenceServerException, grpc.RpcError) as error:
        return f"request: {error}"
    finally:
        server.http.delete(f"/api/v1/models/{test.name}")
    return None


def ask_in_binary(server, name, inputs):
    return _with_text(server.infer(name, inputs))


def ask_in_raw_grpc(server, name, inputs):
    return _with_text(grpc_calls.ask(server, name, inputs))


def ask_in_typed_grpc(server, name, inputs):
    """FP16 and BF16 have no typed contents."""
    typed = all(np_to_triton_dtype(x.dtype) in grpc_calls.FIELDS for x in inputs.values())
    return _with_text(grpc_calls.ask(server, name, inputs, typed=typed))


def ask_in_json(server, name, inputs):
    """Without Triton's client, which sends no BF16 in JSON."""
    tensors = [
        {"name": key, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape, "data": x.tolist()}
        for key, x in inputs.items()
    ]
    body = json.dumps({"inputs": tensors})
    response = server.http.post(f"/v2/models/{name}/infer", content=body)
    if not response.is_success:
        raise InferenceServerException(response.text, str(response.status_code))
    return {
        out["name"]: np.array(out["data"], NUMPY_TYPES[out["datatype"]]).reshape(out["shape"])
        for out in response.json()["outputs"]
    }


ASKS = [ask_in_binary, ask_in_json, ask_in_raw_grpc, ask_in_typed_grpc]


def _with_text(outputs):
    decode = np.vectorize(bytes.decode, [object])
    return {key: decode(x) if x.dtype == object else x for key, x in outputs.items()}


def _difference(outputs, expected, test):
    if outputs.keys() != expected.keys():
        return f"the outputs are {list(outputs)}, not {list(expected)}"
    for name, right in expected.items():
        actual = outputs[name]
        # Triton's client makes every empty output FP64.
        if actual.shape != right.shape or (actual.dtype != right.dtype and right.size):
            return f"{name} is {actual.dtype}{actual.shape}, not {right.dtype}{right.shape}"
        if right.dtype.kind in "Obiu":
            same = np.array_equal(actual, right)
        else:
            rtol = max(test.rtol, 2**-6) if right.dtype == NUMPY_TYPES["BF16"] else test.rtol
            same = np.allclose(actual.astype(float), right.astype(float), rtol, test.atol, True)
        if not same:
            return f"{name} has other values"
    return None
