"""Opens an engine on either backend, importing only the library that it needs."""

from pathlib import Path
from typing import Literal

from engines.backends.base import Engine
from engines.host import Host
from engines.report import Record
from engines.signature import Signature


class PlanSetup(Record):
    """What loading a plan takes besides its bytes."""

    # The file's shape of each input or output that the host reshapes or casts for a DLA.
    edges: dict[str, tuple[int, ...]] = {}
    dla_loadables: int = 0
    dla_core: int | None = None


class Loadable(Record):
    backend: Literal["onnxruntime", "tensorrt"]
    path: Path  # Of the graph or the plan.
    signature: Signature
    host: Host
    setup: PlanSetup = PlanSetup()


def open_engine(loadable: Loadable) -> Engine:
    if loadable.backend == "onnxruntime":
        from engines.backends.onnxruntime.engine import OnnxRuntimeEngine

        return OnnxRuntimeEngine(loadable.path, loadable.host.threads)

    from engines.backends.tensorrt.engine import TensorRTEngine

    signature, host, setup = loadable.signature, loadable.host, loadable.setup
    return TensorRTEngine(
        loadable.path.read_bytes(),
        signature.inputs,
        signature.outputs,
        host.machine,
        profiles=signature.profiles,
        edges=setup.edges,
        dla_loadables=setup.dla_loadables,
        dla_core=setup.dla_core,
        contexts=host.contexts,
        cuda_graphs=host.cuda_graphs,
    )
