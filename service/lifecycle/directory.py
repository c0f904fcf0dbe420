"""The models that this process has, to look up. Nothing here waits, even if the store is down."""

import logging
from collections import ChainMap, defaultdict
from collections.abc import Callable

from engines.text import quote, quote_all
from service import logs
from service.errors import NotFound, Unavailable
from service.lifecycle.model import Model
from service.lifecycle.version import Version
from service.metrics.traffic import Traffic
from service.serving.endpoint import Endpoint


class Directory:
    def __init__(self) -> None:
        self._models: dict[str, Model] = {}
        self._unmounted: dict[str, str] = {}  # Why, for models of the model repository.
        self._unreadable: dict[str, str] = {}  # The same for those of the store.
        self._refusals = ChainMap(self._unmounted, self._unreadable)
        self.refused_traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        self.on_change: Callable[[], None] = lambda: None  # What answers for a name may be another.

    def names(self) -> list[str]:
        return sorted(self._models)

    def unreadable(self) -> list[str]:
        return list(self._unreadable)

    def find(self, name: str) -> Model | None:
        return self._models.get(name)

    def model(self, name: str) -> Model:
        if model := self._models.get(name):
            return model
        if name in self._refusals:
            raise NotFound(self._why_refused(name))
        raise NotFound(f"Unknown model {quote(name)}; the models are: {quote_all(self.names())}.")

    def is_mounted(self, name: str) -> bool:
        return any(version.read_only for version in self.listed(name))

    def all_versions(self) -> list[Version]:
        return [version for name in self.names() for version in self.versions(name)]

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        return list(self.model(name).versions.values())

    def listed(self, name: str) -> list[Version]:
        """Like `versions`, but empty for an unknown model."""
        return self.versions(name) if name in self._models else []

    def version(self, name: str, number: str) -> Version:
        versions = self.model(name).versions
        if version := versions.get(number):
            return version
        known = ", ".join(versions)
        raise NotFound(f"Model {quote(name)} has no version {quote(number)}; it has {known}.")

    def default_version(self, name: str) -> int | None:
        model = self._models.get(name)
        return int(model.default.version) if model and model.default else None

    def endpoint(self, name: str, number: str) -> Endpoint:
        """What answers for a version, or for the default one if `number` is empty."""
        if not number and (model := self._models.get(name)) and (endpoint := model.default):
            return endpoint
        if name in self._refusals and name not in self._models:
            raise Unavailable(self._why_refused(name))
        if not number and (doubt := self.model(name).doubt):
            raise Unavailable(f"No version of {quote(name)} answers by default. {doubt}")
        version = self.version(name, number) if number else self.model(name).intended
        if version.endpoint and (number or version.may_be_live):
            return version.endpoint
        if version.endpoint:
            raise Unavailable(version.why_not_live)
        raise Unavailable(f"Version {version.number} of {quote(name)} is {version.standing}")

    def traffic(self, name: str, number: str) -> Traffic | None:
        """Where a call counts that `endpoint` may refuse. None if there is no such model."""
        if (model := self._models.get(name)) is None:
            return self.refused_traffic[name] if name in self._refusals else None
        if not number:
            number = model.default.version if model.default else str(model.intended.number)
        return model.traffic[number if number in model.traffic else ""]

    def refusals(self) -> dict[str, str]:
        """Why each model that has no versions could not be read."""
        return {name: why for name, why in self._refusals.items() if name not in self._models}

    def refused_reload(self, name: str) -> str | None:
        """Why a model that serves on could not be read again."""
        return self._unmounted.get(name)

    def set_refusal(self, name: str, reason: str | None) -> None:
        self._unmounted.pop(name, None)
        if reason:
            self._unmounted[name] = reason

    def set_model(self, name: str, model: Model) -> None:
        """A model with no versions is forgotten."""
        self._models[name] = model
        if model.versions and name in self.refused_traffic:
            model.traffic.setdefault("", self.refused_traffic.pop(name))
        self._unreadable.pop(name, None)
        if not model.versions:
            del self._models[name]
            if model.damaged:
                files = ", ".join(model.damaged.values())
                why = f"The store's {files} cannot be read. Restore that, or delete the model."
                self._unreadable[name] = why

    def choose_default(self, name: str) -> None:
        self.on_change()
        if model := self._models.get(name):
            known = model.doubt
            model.choose_default()
            if model.doubt and model.doubt != known:
                logs.event("no live version", logging.ERROR, model=name, error=model.doubt)

    def _why_refused(self, name: str) -> str:
        return f"The model {quote(name)} was refused. {self._refusals[name]}"
