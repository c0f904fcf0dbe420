"""A copy in memory of the records below one prefix."""

import threading
from contextlib import suppress

from service.store.storage import Storage


class Mirror:
    def __init__(self, storage: Storage, prefix: str) -> None:
        self._storage, self._prefix = storage, prefix
        self._known: dict[str, tuple[str, bytes]] = {}
        self._mutex = threading.Lock()

    def refresh(self) -> dict[str, bytes]:
        """Every record by its key, for one listing and a read of each record that has changed."""
        with self._mutex:
            known = {}
            for key, entry in self._storage.listing(self._prefix).items():
                if key in self._known and self._known[key][0] == entry.token:
                    known[key] = self._known[key]
                    continue
                with suppress(OSError):  # It counts as absent.
                    if (content := self._storage.read(key)) is not None:
                        known[key] = entry.token, content
            self._known = known
        return {key: content for key, (_, content) in known.items()}
