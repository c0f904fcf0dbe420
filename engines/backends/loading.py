"""Opens the engine of a version, importing only the libraries that its stages need."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from engines.backends import backend
from engines.backends.base import Engine, HoldsDeviceMemory
from engines.backends.host import Host
from engines.backends.staged import OpenStage, StagedEngine
from engines.backends.stages import StoredStage
from engines.memory import bytes_in_use
from engines.records.needs import Footprint
from engines.records.report import Port, Record
from engines.records.signature import Signature


class Loadable(Record):
    stages: list[StoredStage]
    paths: list[Path]  # Of each stage's graph or plan.
    signature: Signature
    host: Host
    caches: Path | None = None  # A folder for what is compiled at load, under each file's hash.


def open_stage(loadable: Loadable, index: int) -> Engine:
    stage = loadable.stages[index]
    cache = loadable.caches / stage.file if loadable.caches else None
    return backend(stage.backend).open(stage, loadable.paths[index], loadable.host, cache)


def open_engine(
    loadable: Loadable, opener: Callable[[Loadable, int], Engine] = open_stage
) -> Engine:
    """If one stage does not open, the others are closed again."""
    steps = []
    with ExitStack() as opened:
        for index, stage in enumerate(loadable.stages):
            opened.callback((engine := opener(loadable, index)).close)
            steps.append(OpenStage(engine, _names(stage.inputs), _names(stage.outputs)))
        opened.pop_all()
    signature, (first, *others) = loadable.signature, steps
    ports = set(_names(signature.inputs)), set(_names(signature.outputs))
    if not others and (set(first.inputs), set(first.outputs)) == ports:
        return first.engine
    return StagedEngine(steps)


def open_and_measure(loadable: Loadable) -> tuple[Engine, Footprint]:
    """For a process in which nothing else allocates meanwhile."""
    files = {digest for stage in loadable.stages for digest in stage.blobs}
    footprints = []

    def open_measured(loadable: Loadable, index: int) -> Engine:
        before, engine = bytes_in_use(files), open_stage(loadable, index)
        if isinstance(engine, HoldsDeviceMemory):
            # On the host, the first one also starts CUDA, which later ones share.
            footprints.append((0, engine.device_bytes))
        else:
            footprints.append((max(bytes_in_use(files) - before, 0), 0))
        return engine

    engine = open_engine(loadable, open_measured)
    cpu, gpu = map(sum, zip(*footprints, strict=True))
    return engine, Footprint(cpu=cpu, gpu=gpu)


def _names(ports: Sequence[Port]) -> list[str]:
    return [port.name for port in ports]
