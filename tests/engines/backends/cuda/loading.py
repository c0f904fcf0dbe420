"""Finds the GPU that a test needs, and takes a saved graph to the CUDA backend.

A machine may have only one of the two backends. A test of the other is then skipped, but with
neither it fails, so that a run without a GPU never passes.
"""

import onnx_ir as ir
import pytest

from engines.backends.cuda import provider
from engines.backends.cuda.kernels import adapt
from engines.backends.tensorrt.machine import probe
from engines.graph.saving import save


def cuda_gpu():
    machine = probe()
    found = provider.probe(machine.gpus, None)
    if found.gpu is None:
        (pytest.skip if machine.can_run and not found.title else pytest.fail)(found.advice)
    return found.gpu


def need_tensorrt():
    if not (machine := probe()).can_run:
        (pytest.skip if provider.probe(machine.gpus, None).gpu else pytest.fail)(machine.advice)


def load_on_cuda(path, gpu, contexts=2):
    from engines.backends.cuda.engine import CudaEngine

    adapted, _ = adapt(ir.load(path))
    return CudaEngine(save(adapted, path.parent / "adapted"), gpu, contexts=contexts)
