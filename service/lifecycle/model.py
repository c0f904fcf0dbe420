"""The versions under one name, and which of them answers by default."""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

from service.lifecycle.upload import Upload
from service.lifecycle.version import Version
from service.metrics.traffic import Traffic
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
        self.damaged: dict[int, str] = {}  # Versions that may be live, with their unreadable file.
        self.doubt: str | None = None  # Why damage to the store keeps any version from being live.
        # By version, deleted ones too. "" has the calls to versions that never were.
        self.traffic: defaultdict[str, Traffic] = defaultdict(Traffic)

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
        """The pinned version, or else the newest that is ready and not held.

        A version that already answers by default goes on until a better one is ready. But none
        begins to in place of a better one: it may be what was rolled back from, or replaced.
        """
        succession, pinned = self.succession, self.pinned
        current = next((v for v in succession if self.default and v.endpoint is self.default), None)
        best = next((v for v in succession if v.endpoint or self._is_missed(v)), None)
        self.doubt = self._doubt(best, is_serving=current is not None)
        if self.doubt or best is None:
            self.default = None
        elif best.endpoint or (best is pinned and not best.is_pending):
            self.default = best.endpoint
        else:
            self.default = current.endpoint if current else None

    def _is_missed(self, version: Version) -> bool:
        """Whether it should answer, though it cannot now."""
        is_coming = version.is_pending or version.state == "failed"
        return version is self.pinned or (is_coming and version.has_served)

    def _doubt(self, best: Version | None, *, is_serving: bool) -> str | None:
        choose = "Choose the live version with `tensorgate promote`"
        if self.intent.is_damaged:
            return f"The store's record of which version is pinned is damaged. {choose}."
        if self.pinned:
            return None
        newer = [n for n in self.damaged if not is_serving and n > (best.number if best else 0)]
        number = self.intent.pinned if self.intent.pinned in self.damaged else max(newer, default=0)
        if not number:
            return None
        return (
            f"Version {number} may be the live one, but the store's {self.damaged[number]} is "
            f"damaged. {choose}, restore that file, or delete the version."
        )
