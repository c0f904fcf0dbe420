"""Models made ready by the real steps, in this process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from engines.backends.host import Host
from engines.backends.interface import Offer
from engines.backends.loading import Loadable
from engines.backends.machine import Machine
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.sandbox import prepare
from engines.sandbox.steps import Prepare, Prepared
from tests.cases.graphs import proto

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(200, 8)).astype("f"), RNG.normal(size=(8, 5)).astype("f")
STEP, ZERO = np.float32(0.5), np.int8(0)
# The rows of X whose label `quantized` keeps.
ROUNDED = (np.round(X / STEP) * STEP @ W).argmax(1) == (X @ W).argmax(1)
CPU = Host(machine=Machine(), offers={"onnxruntime": Offer(title="CPU")}, threads=1)


def quantized(rows="n"):
    nodes = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) logits = MatMul(d, w)"
    text = f"(float[{rows}, 8] x) => (float[{rows}, 5] logits) {{ {nodes} }}"
    return proto(text, 19, s=STEP, z=ZERO, w=W)


@dataclass
class Version:
    submission: Submission
    prepared: Prepared
    loadable: Loadable
    folder: Path


def version(folder, model, samples=(), **options):
    folder.mkdir()
    onnx.save(model, folder / "upload.onnx")
    paths = [folder / f"{index}.npz" for index in range(len(samples))]
    for path, sample in zip(paths, samples, strict=True):
        np.savez(path, **sample)
    files = ModelFiles(folder / "upload.onnx")
    submission = Submission(files=files, options=Options.parse(options), samples=paths)
    prepared = prepare.run(
        Prepare(submission=submission, host=CPU, folder=folder, serve=True), None
    )
    loadable = Loadable(
        stages=prepared.stages,
        paths=[folder / stage.file for stage in prepared.stages],
        signature=prepared.signature,
        host=CPU,
    )
    return Version(submission, prepared, loadable, folder)
