"""A model in one precision: its graphs, and inputs for them."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from engines import pipeline
from engines.inputs.generation import generate
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.report import Report
from engines.records.submission import Submission
from engines.rules import infer
from tests.cases.resnet import resnet50

# The option `precision` that gives each from a file in FP32.
PRECISIONS = {"FP32": "model", "FP16": "fp16"}


@dataclass(frozen=True)
class Subject:
    path: Path
    precision: str
    report: Report
    graphs: pipeline.Graphs

    @classmethod
    def of(cls, path, precision, target):
        options = Options(precision=PRECISIONS[precision])
        checked = pipeline.check(Submission(files=ModelFiles(path), options=options), target)
        if not (checked.graphs and checked.graphs.batchable):
            sys.exit(f"{path.name} has no rows to count: {checked.report.batching.reason}")
        return cls(path, precision, checked.report, checked.graphs)

    @property
    def title(self):
        return f"{self.path.stem}, {self.precision}"

    @property
    def outputs(self):
        return [port.name for port in self.report.outputs]

    def inputs(self, rows):
        """What verification would draw, in the usual shapes but for the number of rows."""
        profile, model = self.report.profiles[0], self.graphs.uploaded
        shapes = {}
        for port in self.report.inputs:
            usual = profile[port.name].opt if port.name in profile else port.shape
            shapes[port.name] = [rows, *usual[1:]] if port.name in self.graphs.batchable else usual
        return generate(model, infer(model), shapes, np.random.default_rng(0))


def default_models(folder):
    try:
        downloaded = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:  # Its exception types share no base.
        sys.exit(f"MiniLM cannot be downloaded ({error}). Name the models' files instead.")
    (folder / "minilm.onnx").write_bytes(Path(downloaded).read_bytes())
    onnx.save(resnet50(), folder / "resnet50.onnx")
    return [folder / "minilm.onnx", folder / "resnet50.onnx"]
