"""Serves the folder that --model-repository names. Nothing is ever written there."""

import asyncio
import hashlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager, suppress

from pydantic import ValidationError

from engines.records.report import Record
from engines.text import quote, quote_all
from service import logs
from service.errors import BadRequest, CannotStart, StoreDown, Unavailable, describe
from service.lifecycle.parts import Lifecycle
from service.settings import Settings
from service.store.artifacts import mount_claim
from service.store.catalog import check_name
from service.triton.layout import Place, find_models
from service.triton.reading import log_ignored, read_versions
from service.triton.schema import TritonConfig, from_json, from_text

_RETRY_SECONDS = 2


class _Override(Record):
    """`overrides/NAME.json`: a load's `config`. It lapses when config.pbtxt changes."""

    config: str
    replaces: str
    repository: str | None = None


class Repository:
    """With no --model-repository, it is empty."""

    def __init__(self, lifecycle: Lifecycle, settings: Settings) -> None:
        self._lifecycle, self._storage = lifecycle, lifecycle.store.storage
        self._root = settings.model_repository and settings.model_repository.absolute()
        self._lone_name = settings.model_name
        self._reading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._overriding: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._check_settings()

    async def places(self) -> dict[str, Place]:
        """The models that the folder has now."""
        if self._root is None:
            return {}
        try:
            return await asyncio.to_thread(find_models, self._root, self._lone_name)
        except OSError as error:
            raise Unavailable(f"Cannot read the model repository: {error.strerror}.") from None

    async def mount_all(self) -> None:
        """A model that cannot be served is logged, and stops no other."""
        places = await self.places()
        if self._root and not places:
            logs.event("repository has no models", logging.WARNING, path=str(self._root))
        elif self._lone_name and self._lone_name not in places:
            logs.event("model name unused", logging.WARNING, models=quote_all(places))
        mounts = [self._mount_at_start(name, place) for name, place in places.items()]
        await asyncio.gather(*mounts, return_exceptions=True)

    @asynccontextmanager
    async def overriding(self, name: str, place: Place, config: str | None) -> AsyncIterator[None]:
        """Put `config` in place of config.pbtxt, or with None the reverse, unless the block fails.

        The store carries this to the other workers and replicas.
        """
        key = _override_key(name)
        override = None
        if config is not None:
            text = await asyncio.to_thread(place.config_text)
            override = _Override(
                config=config, replaces=_digest(text), repository=str(self._root)
            ).dump()
        async with self._overriding[name]:
            earlier = await asyncio.to_thread(self._storage.read, key)
            await asyncio.to_thread(self._write, key, override)
            try:
                yield
            except Exception:
                await asyncio.to_thread(self._write, key, earlier)
                raise

    async def collect_overrides(self, grace_seconds: float) -> None:
        """Remove those of the models that have left this repository, and that nobody serves."""

        def collect(present: Container[str]) -> None:
            for key, entry in self._storage.listing("overrides").items():
                name = key.removeprefix("overrides/").removesuffix(".json")
                if name in present or entry.age <= grace_seconds:
                    continue
                owner = None
                with suppress(ValidationError):
                    owner = _Override.model_validate_json(self._storage.read(key) or b"").repository
                is_ours = owner in (None, str(self._root))
                if is_ours and mount_claim(name) not in self._storage.claimed():
                    self._storage.remove(key)

        if self._root:
            await asyncio.to_thread(collect, await self.places())

    async def _mount_at_start(self, name: str, place: Place) -> None:
        """An outage of the store is not the model's fault, so it is waited out."""
        while True:
            with suppress(StoreDown):
                return await self._mount(name, place)
            await asyncio.sleep(_RETRY_SECONDS)

    async def reread(self, name: str) -> None:
        if place := (await self.places()).get(name):
            await self._mount(name, place)
            return
        self._lifecycle.models.set_refusal(name, None)
        if self._lifecycle.models.is_mounted(name):
            raise BadRequest(f"The model {quote(name)} is no longer in the model repository.")

    async def _mount(self, name: str, place: Place) -> None:
        try:
            async with self._reading[name]:
                check_name(name)
                config = await asyncio.to_thread(self._config, name, place)
                versions = await read_versions(self._lifecycle, place, config, remember=True)
                log_ignored(name, config)
                await self._lifecycle.mounter.mount(name, versions)
        except Exception as error:
            refusal = _as_refusal(error)
            self._lifecycle.models.set_refusal(name, reason := _reason(refusal))
            logs.event("model refused", logging.WARNING, model=name, error=reason)
            raise refusal from None
        self._lifecycle.models.set_refusal(name, None)

    def _config(self, name: str, place: Place) -> TritonConfig:
        text = place.config_text()
        with suppress(ValidationError):
            override = _Override.model_validate_json(self._storage.read(_override_key(name)) or b"")
            if override.replaces == _digest(text):
                return from_json(override.config.encode())
        return from_text(text)

    def _write(self, key: str, content: bytes | None) -> None:
        if content is None:
            self._storage.remove(key)
        else:
            self._storage.replace(key, content)

    def _check_settings(self) -> None:
        if self._lone_name and not self._root:
            raise CannotStart(
                "--model-name names the model in --model-repository, which is not set."
            )
        if self._root is None:
            return
        try:
            check_name(self._lone_name or "model")
            find_models(self._root, None)
        except BadRequest as error:
            raise CannotStart(f"--model-name: {error}") from None
        except OSError as error:
            raise CannotStart(f"Cannot read {quote(self._root)}: {error.strerror}.") from None


def _override_key(name: str) -> str:
    return f"overrides/{name}.json"


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def _as_refusal(error: Exception) -> Exception:
    if isinstance(error, OSError) and error.filename and not describe(error):
        file = str(error.filename).rpartition("/")[2]
        return BadRequest(f"Cannot read {quote(file)}: {error.strerror}.")
    return error


def _reason(error: Exception) -> str:
    if described := describe(error):
        return described[1]
    logs.bug("mount failed", error)
    return f"Reading the model ran into a bug in tensorgate ({type(error).__name__}); see its log."
