"""The versions that users have asked for: the store's intent."""

import hashlib
import json
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from pydantic import Field, ValidationError

from engines.records.accuracy import Accuracy
from engines.records.adapters import Companion
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.report import Record, unless_none
from engines.records.verification import Omission
from engines.text import quote
from service.errors import BadRequest, Unavailable, Unwritable
from service.model_config import ModelConfig
from service.store.storage import Storage

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_KEY = re.compile(r"models/([^/]+)/(?:([1-9][0-9]*)\.(json|deleted|intent|decision|promoted)/?)?")
_STAMP = "last-change"


def bad_name(name: str) -> BadRequest:
    return BadRequest(
        f"Expected a model name of at most 128 letters, digits, dots, dashes and underscores that "
        f"starts with a letter or digit, but got {quote(name)}."
    )


def check_name(name: str) -> None:
    if not _PLAIN_NAME.fullmatch(name):
        raise bad_name(name)
    if name == "stats":
        raise BadRequest('The model name "stats" is reserved, as /v2/models/stats is a route.')


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Source(Record):
    """Everything that a user sent: files by their hashes, and the options that were given."""

    model: str
    data: dict[str, str] = {}
    sample: str | list[str] | None = None  # A list only if there are several.
    options: dict[str, Any] = {}
    companions: dict[Companion, str] = Field({}, exclude_if=lambda files: not files)

    @property
    def key(self) -> str:
        """Of what decides the outcome, which `promote` does not."""
        options = {name: value for name, value in self.options.items() if name != "promote"}
        return key_of(self.model, self.data, self.sample, options, *filter(None, [self.companions]))

    @property
    def samples(self) -> list[str]:
        return [self.sample] if isinstance(self.sample, str) else self.sample or []

    @property
    def blobs(self) -> set[str]:
        return {self.model, *self.data.values(), *self.samples, *self.companions.values()}

    def files(self, storage: Storage) -> ModelFiles:
        data = {name: storage.blob(digest) for name, digest in self.data.items()}
        return ModelFiles(storage.blob(self.model), data)

    def parsed_options(self) -> Options:
        return Options.parse(self.options)


class StoredVersion(Record):
    name: str
    version: int
    created: datetime
    source: Source
    config: ModelConfig | None = unless_none()
    # Whether it needs a decision to go live. What release 0.2.0 stored does not.
    gated: bool = False


class Decision(Record):
    """Whether a version may go live. It is made once, by the first process that has built it."""

    held: str | None
    against: int | None = None  # The version that was live.
    accuracy: list[Accuracy] = []
    not_measured: list[Omission] = []


class Crash(Record):
    """One time that a version took a server down."""

    id: str
    version: int
    source: str  # Its key, as a model repository can put other files under the same number.
    time: datetime
    cause: str
    by_request: bool = False  # Rather than by being loaded.


class Intent(Record):
    """What holds for a model as a whole."""

    pinned: int | None = None
    unloaded: bool = False
    loads: int = 0  # When it changes, each process tries again whatever has failed there.
    crashes: list[Crash] = []
    is_damaged: bool = False  # An earlier one was, and nobody has chosen the live version since.


class DamagedRecord(Exception):
    """A version's record, or the decision on it, cannot be read."""


@dataclass
class Entries:
    """The numbers in one model's folder."""

    used: set[int] = field(default_factory=set)
    deleted: set[int] = field(default_factory=set)
    intents: set[int] = field(default_factory=set)
    decided: set[int] = field(default_factory=set)
    promoted: set[int] = field(default_factory=set)
    is_readable: bool = True

    @property
    def live(self) -> set[int]:
        return self.used - self.deleted

    @property
    def intent(self) -> int:
        return max(self.intents, default=0)

    def note(self, number: int, suffix: str) -> None:
        kinds = {"intent": self.intents, "decision": self.decided, "promoted": self.promoted}
        kinds.get(suffix, self.used).add(number)
        if suffix == "deleted":
            self.deleted.add(number)


class Catalog:
    """`models/NAME/N.json` is a version, `N.deleted` its tombstone, and `K.intent` the K-th intent.

    `N.decision` says whether the version is held, and `N.promoted` that a user has overruled that.

    Each is created exclusively and never changed, so one listing shows whatever is new. A record
    outlives its deletion, so that its number is never given out again. So listings only grow,
    and `last-change` is rewritten after each change, for readers to know when they need one.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def add(
        self,
        name: str,
        source: Source,
        config: ModelConfig | None = None,
        wish: int | None = None,
        *,
        outdated: Container[int] = (),
    ) -> StoredVersion:
        """Add a version, or return the newest one if it is the same and not among the `outdated`.

        It gets the number `wish` if that is above every number so far.
        """
        while True:
            entries = self._entries_to_change(name)
            last = max(entries.used, default=0)
            number = max(last + 1, wish or 0)
            twin = None if number == wish else self._twin(name, entries, source, config)
            if twin and twin.version not in outdated:
                self._restamp()  # Whoever added it may not have got so far.
                return twin
            now = datetime.now(timezone.utc)
            new = StoredVersion(
                name=name,
                version=number,
                created=now,
                source=source,
                config=config,
                gated=not (config and config.ensemble),
            )
            if self._storage.create(f"models/{name}/{number}.json", new.dump()):
                self._restamp()
                return new

    def get(self, name: str, number: int) -> StoredVersion:
        key = f"models/{name}/{number}.json"
        try:
            stored = StoredVersion.model_validate_json(self._storage.read(key) or b"")
        except (ValidationError, OSError):
            raise DamagedRecord(key) from None
        if (stored.name, stored.version) != (name, number):
            raise DamagedRecord(key)
        return stored

    def delete(self, name: str, number: int) -> None:
        self._storage.create(f"models/{name}/{number}.deleted", b"")
        self._restamp()

    def decide(self, name: str, number: int, decision: Decision) -> None:
        """The first decision stands."""
        self._storage.create(f"models/{name}/{number}.decision", decision.dump())
        self._restamp()

    def decision(self, name: str, number: int) -> Decision:
        key = f"models/{name}/{number}.decision"
        try:
            return Decision.model_validate_json(self._storage.read(key) or b"")
        except (ValidationError, OSError):
            raise DamagedRecord(key) from None

    def promote(self, name: str, number: int) -> None:
        self._storage.create(f"models/{name}/{number}.promoted", b"")
        self._restamp()

    def stamp(self) -> bytes | None:
        """It is new after each change that has returned. None says nothing."""
        with suppress(OSError):
            return self._storage.read(_STAMP)
        return None

    def live(self) -> set[tuple[str, int]]:
        """Raises DamagedRecord if a model's versions cannot be listed."""
        found = self.survey()
        for name, entries in found.items():
            if not entries.is_readable:
                raise DamagedRecord(f"models/{name}")
        return {(name, n) for name, entries in found.items() for n in entries.live}

    def survey(self, prefix: str = "models") -> defaultdict[str, Entries]:
        """Every model's numbers, from one listing."""
        found: defaultdict[str, Entries] = defaultdict(Entries)
        for match in filter(None, map(_KEY.fullmatch, self._storage.listing(prefix))):
            if match[2]:
                found[match[1]].note(int(match[2]), match[3])
            else:
                found[match[1]].is_readable = False
        return found

    def entries(self, name: str) -> Entries:
        """One model's numbers. The name may be any text."""
        return self.survey(f"models/{name}")[name] if _PLAIN_NAME.fullmatch(name) else Entries()

    def intent(self, name: str, number: int) -> tuple[int, Intent]:
        """That intent or, if it has been replaced since, the newest."""
        while number:
            try:
                content = self._storage.read(f"models/{name}/{number}.intent")
                if content is None and (newest := self.entries(name).intent) != number:
                    number = newest
                    continue
                intent = Intent.model_validate_json(content or b"")
                # Every release writes this field, even where there is no pin.
                return number, intent if "pinned" in intent.model_fields_set else Intent(
                    is_damaged=True
                )
            except (ValidationError, OSError):
                return number, Intent(is_damaged=True)
        return number, Intent()

    def amend(self, name: str, change: Callable[[Intent], dict[str, Any]]) -> Intent:
        """Store the fields that `change` returns. It may be called again, on its own result."""
        while True:
            entries = self._entries_to_change(name)
            number, old = self.intent(name, entries.intent)
            if (new := old.model_copy(update=change(old))) == old:
                self._restamp()
                return old
            if not self._storage.create(f"models/{name}/{number + 1}.intent", new.dump()):
                continue
            # A number is free again once it is outdated, so only the highest one has surely won.
            if (now := self.entries(name)).intent == number + 1:
                for each in sorted(now.intents - {now.intent}):
                    with suppress(Unwritable):  # It may be a damaged one, and is never read again.
                        self._storage.remove(f"models/{name}/{each}.intent")
                self._restamp()
                return new

    def _entries_to_change(self, name: str) -> Entries:
        if not (entries := self.entries(name)).is_readable:
            raise Unavailable(f"The store's folder models/{name} cannot be read.")
        return entries

    def _restamp(self) -> None:
        try:
            self._storage.replace(_STAMP, uuid.uuid4().hex.encode())
        except OSError:  # A delete must work on a full disk.
            self._storage.remove(_STAMP)

    def _twin(
        self, name: str, entries: Entries, source: Source, config: ModelConfig | None
    ) -> StoredVersion | None:
        with suppress(DamagedRecord):
            newest = self.get(name, max(entries.live)) if entries.live else None
            if newest and (newest.source, newest.config) == (source, config):
                return newest
        return None
