"""Keeps each ensemble wired to the versions that its steps name."""

import asyncio
from collections.abc import Callable, Iterator

from engines.text import quote, quote_all
from service.errors import BadRequest, NotFound, ServiceError, Unavailable
from service.lifecycle.directory import Directory
from service.lifecycle.version import Version
from service.model_config import ModelConfig, Step
from service.serving.endpoint import Endpoint
from service.serving.ensemble import EnsembleEndpoint
from service.serving.scheduler import Means
from service.serving.wiring import Member, title_of, wire
from service.store.artifacts import Outcome

_MOST_NESTING = 16


class _StepPending(Unavailable):
    """A step's model is on its way."""


class Ensembles:
    """An ensemble is never built. It is ready while its steps are, and has failed while not."""

    # The loader sets it, and takes the new endpoint over.
    on_wired: Callable[[Version, Endpoint | None], None]

    def __init__(self, models: Directory, means: Means) -> None:
        self._models, self._means = models, means
        self._versions: dict[Version, None] = {}  # An ordered set.
        self._is_due, self._has_all_models = False, False
        models.on_change = self._rewire_soon

    def start(self, version: Version) -> None:
        version.has_served = True  # It was checked, so no older version is to take its place.
        self._versions[version] = None
        self._rewire(version)

    def stop(self, version: Version) -> None:
        self._versions.pop(version, None)

    def note_all_models(self) -> None:
        """The store and the repository have been read, so a model that is missing will not come."""
        self._has_all_models = True
        self._rewire_all()

    async def check(self, name: str, config: ModelConfig) -> None:
        """Wait for the steps' models, and raise what would keep an ensemble from serving."""
        self._check_nesting([name], config)
        assert config.ensemble
        for step in config.ensemble.steps:
            for version in self._candidates(step):
                if not version.endpoint and self._models.default_version(step.model) is None:
                    await version.settled()
        members = [Member(each.signature, each.config) for each in self._endpoints(config)]
        if broken := next(self.breaks(name, Member(wire(config, members).signature, config)), None):
            raise BadRequest(f"{broken} Unload that one first.")

    def breaks(self, name: str, new: Member) -> Iterator[str]:
        """Why each ensemble that serves would stop, if this became a model's default version."""
        for each in self._versions:
            is_live = self._models.default_version(each.name) == each.number
            if is_live and isinstance(each.endpoint, EnsembleEndpoint) and each.config.ensemble:
                members = [
                    new if (s.model, s.version) == (name, None) else Member(e.signature, e.config)
                    for s, e in zip(each.config.ensemble.steps, each.endpoint.steps, strict=True)
                ]
                try:
                    wire(each.config, members)
                except BadRequest as error:
                    yield f"It would break the ensemble {quote(each.name)}. {error}"

    def _rewire_soon(self) -> None:
        if self._versions and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._rewire_all)

    def _rewire_all(self) -> None:
        self._is_due = False
        for version in list(self._versions):
            self._rewire(version)

    def _rewire(self, version: Version) -> None:
        config, old = version.config, version.endpoint
        before = version.state, version.outcome.error
        try:
            self._check_nesting([version.name], config)
            steps = self._endpoints(config, is_listed=version in self._models.listed(version.name))
            if isinstance(old, EnsembleEndpoint) and old.steps == steps:
                return
            wiring = wire(config, [Member(each.signature, each.config) for each in steps])
        except _StepPending:
            version.is_being_made = True
            version.update("checking", Outcome())
        except ServiceError as error:
            version.end("failed", str(error), error.with_traceback(None))
        else:
            shared = config, wiring, steps, self._means, version.traffic
            version.fault = None
            version.update("ready", Outcome(signature=wiring.signature, stages=[]))
            self.on_wired(version, EnsembleEndpoint(version.name, version.number, *shared))
            return
        if old or before != (version.state, version.outcome.error):
            self.on_wired(version, None)

    def _endpoints(self, config: ModelConfig, *, is_listed: bool = False) -> list[Endpoint]:
        assert config.ensemble
        endpoints = []
        for index, step in enumerate(config.ensemble.steps):
            try:
                endpoints.append(self._models.endpoint(step.model, str(step.version or "")))
            except (NotFound, Unavailable) as error:
                is_missing = isinstance(error, NotFound)
                is_coming = any(not each.is_settled for each in self._candidates(step))
                if is_coming or (is_missing and is_listed and not self._has_all_models):
                    raise _StepPending(str(error)) from None
                kind = BadRequest if is_missing else Unavailable
                raise kind(f"There is no model for {title_of(index, step)}. {error}") from None
        return endpoints

    def _candidates(self, step: Step) -> list[Version]:
        """The versions that do or may come to answer for a step."""
        versions = self._models.listed(step.model)
        return [each for each in versions if step.version in (None, each.number)]

    def _check_nesting(self, path: list[str], config: ModelConfig) -> None:
        """`path` has the ensembles that lead to this one, and its own name last."""
        steps = config.ensemble.steps if config.ensemble else []
        for step in {(step.model, step.version): step for step in steps}.values():
            if step.model in path:
                circle = " has ".join(map(quote, [*path[path.index(step.model) :], step.model]))
                raise BadRequest(f"The ensembles form a cycle: {circle}.")
            if len(path) > _MOST_NESTING:
                raise BadRequest(f"Ensembles may nest {_MOST_NESTING} deep: {quote_all(path)}.")
            if versions := self._candidates(step):
                inner = versions[0] if step.version else self._models.model(step.model).intended
                self._check_nesting([*path, step.model], inner.config)
