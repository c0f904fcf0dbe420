"""Remembers the graph that each plan was built from, and computes that graph on the CPU."""

import hashlib
import json
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorrt_rtx as trt

from engines.datatypes import NUMPY_TYPES
from engines.errors import ModelRefused

_TYPES = {"FLOAT": "FP32", "HALF": "FP16"}


def remember(double, plan, model_path, description):
    import onnx

    graph = onnx.load(model_path, load_external_data=False).graph
    inputs = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    doubles = [name for name, code in inputs.items() if code == onnx.TensorProto.DOUBLE]
    draft = Path(tempfile.mkdtemp(dir=double.folder))
    shutil.copy(model_path, draft / "model.onnx")
    content = model_path.read_bytes()
    for path in model_path.parent.iterdir():
        if path.is_file() and path.name.encode() in content:  # Its external weights.
            shutil.copy(path, draft)
    facts = description | {"file_inputs": list(inputs), "doubles": doubles}
    (draft / "description.json").write_text(json.dumps(facts))
    try:
        draft.rename(_folder(double, plan))
    except OSError:  # The same plan was built before.
        shutil.rmtree(draft)


def recall(double, plan):
    folder = _folder(double, plan)
    return Plan(folder, len(plan)) if folder.exists() else None


def _folder(double, plan):
    return double.folder / "plans" / hashlib.sha256(plan).hexdigest()


class Plan:
    def __init__(self, folder, size):
        self.path, self.size = folder / "model.onnx", size
        self.description = json.loads((folder / "description.json").read_text())
        self.inputs, self.outputs = self.description["inputs"], self.description["outputs"]
        self.tensors = self.inputs | self.outputs
        self.profiles = self.description["profiles"] or [{}]

    def dtype(self, name):
        kind = self.tensors[name]["dtype"]
        return NUMPY_TYPES[_TYPES.get(kind, kind)]

    def native_dtype(self, name):
        return trt.DataType.__members__[self.tensors[name]["dtype"]]

    def compute(self, inputs):
        feed = {}
        for name, array in inputs.items():
            if name not in self.description["file_inputs"]:
                name = name.removeprefix("__")
            feed[name] = array.astype(np.float64) if name in self.description["doubles"] else array
        results = self._evaluate(feed, list(self.outputs))
        return {
            name: np.asarray(result).astype(self.dtype(name))
            for name, result in zip(self.outputs, results, strict=True)
        }

    def output_shapes(self, shapes, values):
        """A size is data-dependent, and so -1, if it differs between inputs of zeros and ones."""
        declared = {name: tuple(tensor["shape"]) for name, tensor in self.outputs.items()}
        varies = any(-1 in tensor["shape"] for tensor in self.tensors.values())
        if not varies and not self.description["has_nonzero"]:
            return declared
        trials, failure = [], None
        for fill in (0, 1):
            inputs = {name: np.full(shapes[name], fill, self.dtype(name)) for name in self.inputs}
            try:
                trials.append(self.compute(inputs | values))
            except Exception as error:
                failure = str(error)
        if not trials:
            raise RuntimeError(failure)
        return {
            name: tuple(
                a if a == b else -1
                for a, b in zip(trials[0][name].shape, trials[-1][name].shape, strict=True)
            )
            for name in declared
        }

    @cached_property
    def _evaluate(self):
        from engines.backends.onnxruntime.engine import OnnxRuntimeEngine

        try:
            return OnnxRuntimeEngine(self.path).run
        except ModelRefused:  # It has few kernels for BF16, for one.
            import onnx.reference

            evaluator = onnx.reference.ReferenceEvaluator(onnx.load(self.path))
            return lambda feed, outputs: evaluator.run(outputs, feed)
