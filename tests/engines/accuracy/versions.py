"""Models made ready by the real steps, in this process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from engines.backends.interface import Offer
from engines.backends.loading import Loadable
from engines.backends.tensorrt.machine import Machine
from engines.graph.files import ModelFiles
from engines.host import Host
from engines.jobs import prepare
from engines.jobs.steps import Prepare, Prepared
from engines.options import Options
from engines.submission import Submission

CPU = Host(machine=Machine(), offers={"onnxruntime": Offer(title="CPU")}, threads=1)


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
