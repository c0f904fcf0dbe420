"""Carries out Triton's load, for a model that is sent, mounted or stored."""

import asyncio
from contextlib import suppress
from typing import Any

from engines.sandbox.steps import Describe
from engines.text import quote
from service.errors import BadRequest, Conflict, NotFound, Unavailable
from service.lifecycle.model import Mounted
from service.lifecycle.parts import Lifecycle
from service.lifecycle.version import Version
from service.model_config import ModelConfig
from service.store.catalog import check_name
from service.triton.fitting import behind_adapter, fit_config, fit_options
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
            _check_ready(await _load_with_steps(lifecycle, name, [name]))
    elif load.files or (config and config.is_ensemble):
        _check_ready(await _load_files(lifecycle, name, load, config))
    elif config:
        _check_ready([await _reconfigure(lifecycle, name, config)])
    else:
        await _load_with_steps(lifecycle, name, [name])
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
            kind = BadRequest if version.is_at_fault else Unavailable
            raise kind(f"Version {version.number} of {quote(version.name)} is {version.standing}")


async def _load_with_steps(lifecycle: Lifecycle, name: str, seen: list[str]) -> list[Version]:
    versions = await lifecycle.registry.load(name)
    for version in versions:
        if not version.endpoint:
            await _load_steps(lifecycle, version.config, seen)
            await version.settled()
    return versions


async def _load_steps(lifecycle: Lifecycle, config: ModelConfig, seen: list[str]) -> None:
    """As in Triton, loading an ensemble loads its models. The ensemble says which could not be."""
    for step in config.ensemble.steps if config.ensemble else ():
        if step.model not in seen and lifecycle.models.default_version(step.model) is None:
            seen.append(step.model)
            with suppress(BadRequest, NotFound):
                check_name(step.model)
                await _load_with_steps(lifecycle, step.model, seen)
    await asyncio.sleep(0)  # Ensembles are wired anew in the loop's next turn.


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
        if (served := sent[-1].config) and served.ensemble:
            await _load_steps(lifecycle, served, [name])
            await lifecycle.ensembles.check(name, served)
            sent = sent[-1:]  # They differ in nothing but their numbers.
            await asyncio.to_thread(sent[0].upload.model.path.write_bytes, served.dump())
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
    if current.config.ensemble:
        raise BadRequest(
            f"{quote(name)} is an ensemble, so a model's configuration needs its file."
        )
    source, storage = current.stored.source, lifecycle.store.storage
    if unsent := config.companions.keys() - source.companions.keys():
        raise BadRequest(
            f"The {min(unsent)} was never sent; send it and the model as file: parameters."
        )
    await asyncio.to_thread(lambda: all(map(storage.is_intact, source.blobs)))  # It downloads them.
    model = await lifecycle.children.run(Describe(files=source.files(storage)))
    base = _uploaded_options(lifecycle, current)
    seen, bounded = behind_adapter(model, source.companions, base | config.own_options)
    served = fit_config(config, seen, _kept_labels(config, current))
    log_ignored(name, config)
    options = fit_options(config, bounded, served, base)
    version = await lifecycle.registry.reconfigure(name, served, options)
    await lifecycle.registry.settle(version)
    return version


def _uploaded_options(lifecycle: Lifecycle, current: Version) -> dict[str, Any]:
    """What a user chose for this file, without what an earlier configuration added."""
    files = current.stored.source.model, current.stored.source.companions
    for version in reversed(lifecycle.models.versions(current.name)):
        source = version.stored.source
        is_plain = version.stored.config is None and version.number <= current.number
        if is_plain and (source.model, source.companions) == files:
            return {key: value for key, value in source.options.items() if key != "promote"}
    return LIKE_TRITON


def _kept_labels(config: TritonConfig, current: Version) -> dict[str, list[str]]:
    labels = current.endpoint.contract.labels if current.endpoint else current.config.labels
    for output in config.output:
        if output.label_filename and output.name not in labels:
            raise BadRequest(
                f"The label_filename {quote(output.label_filename)} was never sent; send it and "
                f"the model as file: parameters."
            )
    return {output.name: labels[output.name] for output in config.output if output.label_filename}
