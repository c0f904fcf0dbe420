"""Turns one model's folder into versions that the registry can take."""

import asyncio
import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from engines.errors import EngineError, MachineFault, UnreadableModel
from engines.records.adapters import Companion
from engines.records.files import ModelFiles, posix_path, sha256_of
from engines.records.options import Options
from engines.sandbox.steps import Describe, Described
from service import logs
from service.errors import BadRequest, StoreDown
from service.lifecycle.model import Mounted
from service.lifecycle.parts import Lifecycle
from service.lifecycle.upload import ReceivedFile, Upload
from service.store.artifacts import description_id
from service.triton.ensembles import fit_ensemble
from service.triton.fitting import behind_adapter, fit_config, fit_options
from service.triton.layout import CONFIG_FILE, Place, check_runtime
from service.triton.schema import TritonConfig

# Triton runs any ONNX model, so one that TensorRT refuses must not stop working here.
LIKE_TRITON = {"fallback": "cpu"}


async def read_versions(
    lifecycle: Lifecycle, place: Place, config: TritonConfig, *, remember: bool
) -> list[Mounted]:
    """Oldest first. With `remember`, the store spares the next start its child processes."""
    if config.is_ensemble:
        return await asyncio.to_thread(_ensemble_versions, place, config)
    check_runtime(config)
    files = await asyncio.to_thread(place.model_files, config)
    labels = await asyncio.to_thread(place.labels, config)
    companions = await asyncio.to_thread(_companions, place, config)
    versions = []
    for number, path in files.items():
        try:
            model = await asyncio.to_thread(_hashed, path)
            described = await _describe(lifecycle, model, remember)
            data = await asyncio.to_thread(_data_files, path, described.data)
            seen, bounded = behind_adapter(described, companions, config.own_options)
            served = fit_config(config, seen, labels)
            options = fit_options(config, bounded, served, LIKE_TRITON)
        except (BadRequest, EngineError) as error:
            if isinstance(error, MachineFault):
                raise
            raise BadRequest(f"Version {number}: {error}") from None
        upload = Upload(model, data, None, options, companions=companions)
        versions.append(Mounted(number, upload, served))
    return versions


def log_ignored(name: str, config: TritonConfig) -> None:
    ignored = set(config.ignored()) | ({"name"} if config.name not in ("", name) else set())
    if ignored:
        fields = [field[:200] for field in sorted(ignored)[:100]]
        logs.event("config fields ignored", logging.WARNING, model=name, fields=fields)


def _ensemble_versions(place: Place, config: TritonConfig) -> list[Mounted]:
    """Its configuration stands where a model has its file, and is never read again."""
    served = fit_ensemble(config, place.labels(config))
    file = ReceivedFile(place.path / CONFIG_FILE, hashlib.sha256(served.dump()).hexdigest())
    upload = Upload(file, {}, None, Options())
    return [Mounted(number, upload, served) for number in place.ensemble_numbers(config)]


async def _describe(lifecycle: Lifecycle, model: ReceivedFile, remember: bool) -> Described:
    storage, limits = lifecycle.store.storage, lifecycle.graph_limits
    key = f"descriptions/{description_id(model.sha256, limits)}.json"
    if remember:
        with suppress(ValidationError, StoreDown):
            record = await asyncio.to_thread(storage.read, key)
            return Described.model_validate_json(record or b"")
    described = await lifecycle.children.run(Describe(files=ModelFiles(model.path, limits=limits)))
    if remember:
        with suppress(OSError, StoreDown):
            await asyncio.to_thread(storage.replace, key, described.dump())
    return described


def _companions(place: Place, config: TritonConfig) -> dict[Companion, ReceivedFile]:
    named = config.companions.items()
    return {name: _hashed(place.file(file, f"tensorgate.{name}")) for name, file in named}


def _hashed(path: Path) -> ReceivedFile:
    return ReceivedFile(path, sha256_of(path))


def _data_files(model: Path, locations: list[str]) -> dict[str, ReceivedFile]:
    paths = ModelFiles(model).resolve(locations)
    if model.resolve() in paths.values():
        raise UnreadableModel("The model names its own file as its external data.")
    return {str(posix_path(name)): _hashed(path) for name, path in paths.items()}
