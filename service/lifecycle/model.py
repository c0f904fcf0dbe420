"""The versions under one name, and which of them answers by default."""

from itertools import chain
from typing import NamedTuple

from service.lifecycle.upload import Upload
from service.lifecycle.version import Version
from service.model_config import ModelConfig
from service.serving.endpoint import Endpoint
from service.store.catalog import Intent


class Mounted(NamedTuple):
    """A version in a model repository. Its files stay where they are."""

    number: int
    upload: Upload
    config: ModelConfig | None = None


class Model:
    def __init__(self) -> None:
        # Oldest first, by their numbers as routes give them.
        self.versions: dict[str, Version] = {}
        self.intent = Intent()
        self.default: Endpoint | None = None

    @property
    def pinned(self) -> Version | None:
        """Deleting the pinned version ends the pin."""
        return self.versions.get(str(self.intent.pinned))

    @property
    def intended(self) -> Version:
        """The version that would be the default if all were ready, or else the newest."""
        return next(chain(self.succession, reversed(self.versions.values())))

    @property
    def succession(self) -> list[Version]:
        """The versions that may answer by default, best first."""
        allowed = [version for version in self.versions.values() if version.may_be_live]
        allowed.sort(key=lambda v: (v is not self.pinned, -v.number))
        lapsed = next((i for i, version in enumerate(allowed) if version.has_lapsed), len(allowed))
        return allowed[: lapsed + 1]

    def choose_default(self) -> None:
        """The pinned version, or else the newest that is loaded and not held."""
        loaded = [version.endpoint for version in self.succession if version.endpoint]
        if not (pinned := self.pinned):
            self.default = loaded[0] if loaded else None
        elif pinned.endpoint or not pinned.is_pending or self.default not in loaded:
            # Never a stand-in for a pinned version that has failed: it was rolled back from.
            self.default = pinned.endpoint
