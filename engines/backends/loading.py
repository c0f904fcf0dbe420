"""Opens the engine of a version, importing only the libraries that its stages need."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from engines.backends import backend
from engines.backends.base import Engine
from engines.backends.host import Host
from engines.backends.staged import StagedEngine, Step
from engines.backends.stages import StoredStage
from engines.records.report import Port, Record
from engines.records.signature import Signature


class Loadable(Record):
    stages: list[StoredStage]
    paths: list[Path]  # Of each stage's graph or plan.
    signature: Signature
    host: Host
    caches: Path | None = None  # A folder for what is compiled at load, under each file's hash.


def open_engine(loadable: Loadable) -> Engine:
    """If one stage does not open, the others are closed again."""
    stages, steps = loadable.stages, []
    with ExitStack() as opened:
        for stage, path in zip(stages, loadable.paths, strict=True):
            cache = loadable.caches / stage.file if loadable.caches else None
            engine = backend(stage.backend).open(stage, path, loadable.host, cache)
            opened.callback(engine.close)
            steps.append(Step(engine, _names(stage.inputs), _names(stage.outputs)))
        opened.pop_all()
    signature, (first, *others) = loadable.signature, steps
    ports = set(_names(signature.inputs)), set(_names(signature.outputs))
    if not others and (set(first.inputs), set(first.outputs)) == ports:
        return first.engine
    return StagedEngine(steps)


def _names(ports: Sequence[Port]) -> list[str]:
    return [port.name for port in ports]
