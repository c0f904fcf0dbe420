"""Carries out Triton's load, for a model that is sent, mounted or stored."""

import asyncio
from typing import Any

from engines.sandbox.steps import Describe
from engines.text import quote
from service.errors import BadRequest, Conflict, Unavailable
from service.lifecycle.model import Mounted
from service.lifecycle.parts import Lifecycle
from service.lifecycle.version import Version
from service.store.catalog import check_name
from service.triton.fitting import fit_config, fit_options
from service.triton.layout import Place, check_runtime
from service.triton.messages import Load
from service.triton.mounts import Repository
from service.triton.reading import LIKE_TRITON, log_ignored, read_versions
from service.triton.schema import TritonConfig, from_json, from_text


async def load_model(lifecycle: Lifecycle, repository: Repository, name: str, load: Load) -> None:
    """Return once the model serves as asked, or raise the reason why it does not."""
    check_name(name)
    config = None
    if load.config is not None:
        config = await asyncio.to_thread(from_json, load.config.encode())
    if place := (await repository.places()).get(name):
        if load.files:
            raise Conflict(
                f"The model {quote(name)} comes from the read-only model repository; change its "
                f"files there, or send these under another name."
            )
        async with repository.overriding(name, place, load.config):
            _check_ready(await lifecycle.registry.load(name))
    elif load.files:
        _check_ready(await _load_files(lifecycle, name, load, config))
    elif config:
        _check_ready([await _reconfigure(lifecycle, name, config)])
    else:
        await lifecycle.registry.load(name)
        # A stored model's history may hold rejected versions, which are no news.
        if lifecycle.models.default_version(name) is None:
            _check_ready([intended := lifecycle.models.model(name).intended])
            if doubt := lifecycle.models.model(name).doubt:
                raise Unavailable(doubt)
            if intended.held:
                raise Conflict(intended.why_not_live)


def _check_ready(versions: list[Version]) -> None:
    for version in versions:
        if version.state != "ready":
            kind = Unavailable if version.state == "failed" else BadRequest
            raise kind(f"Version {version.number} of {quote(version.name)} is {version.standing}")


async def _load_files(
    lifecycle: Lifecycle, name: str, load: Load, config: TritonConfig | None
) -> list[Version]:
    lifecycle.registry.check_writable(name)
    with lifecycle.store.storage.scratch() as folder:
        await asyncio.to_thread(load.write_files, folder)
        place = Place(folder)
        config = config or await asyncio.to_thread(lambda: from_text(place.config_text()))
        sent = await read_versions(lifecycle, place, config, remember=False)
        log_ignored(name, config)
        if twins := _twins(lifecycle, name, sent):
            await lifecycle.registry.load(name)
            return twins
        versions = [
            await lifecycle.registry.add(name, each.upload, each.config, each.number)
            for each in sent
        ]
    for version in versions:
        await lifecycle.registry.settle(version)
    return versions


def _twins(lifecycle: Lifecycle, name: str, sent: list[Mounted]) -> list[Version]:
    """The model's newest versions, if they are those sent. Clients load at each of their starts."""
    newest = (
        lifecycle.models.versions(name)[-len(sent) :] if name in lifecycle.models.names() else []
    )
    have = [(version.stored.source, version.config) for version in newest]
    is_same = have == [(each.upload.source, each.config) for each in sent]
    return newest if is_same and not any(version.held for version in newest) else []


async def _reconfigure(lifecycle: Lifecycle, name: str, config: TritonConfig) -> Version:
    check_runtime(config)
    default = lifecycle.models.default_version(name)
    current = (
        lifecycle.models.version(name, str(default))
        if default
        else lifecycle.models.model(name).intended
    )
    source, storage = current.stored.source, lifecycle.store.storage
    await asyncio.to_thread(lambda: all(map(storage.is_intact, source.blobs)))  # It downloads them.
    model = await lifecycle.children.run(Describe(files=source.files(storage)))
    served = fit_config(config, model, _kept_labels(config, current))
    log_ignored(name, config)
    options = fit_options(config, model, served, _uploaded_options(lifecycle, current))
    version = await lifecycle.registry.reconfigure(name, served, options)
    await lifecycle.registry.settle(version)
    return version


def _uploaded_options(lifecycle: Lifecycle, current: Version) -> dict[str, Any]:
    """What a user chose for this file, without what an earlier configuration added."""
    for version in reversed(lifecycle.models.versions(current.name)):
        source = version.stored.source
        is_plain = version.stored.config is None and version.number <= current.number
        if is_plain and source.model == current.stored.source.model:
            return {key: value for key, value in source.options.items() if key != "promote"}
    return LIKE_TRITON


def _kept_labels(config: TritonConfig, current: Version) -> dict[str, list[str]]:
    labels = current.config.labels
    for output in config.output:
        if output.label_filename and output.name not in labels:
            raise BadRequest(
                f"The label_filename {quote(output.label_filename)} was never sent; send it and "
                f"the model as file: parameters."
            )
    return {output.name: labels[output.name] for output in config.output if output.label_filename}
