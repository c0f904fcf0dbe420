"""One sentence or one image as the model's inputs."""

from typing import Any, NamedTuple, Protocol

from engines.datatypes import Array

# While a text is tokenized. The library keeps the origin of each, and may make four tokens of one.
BYTES_PER_CHARACTER = 1024


class Encoded(NamedTuple):
    inputs: dict[str, Array]  # Each has one row.
    tokens: slice = slice(None)  # The places that are not padding.


class NeedsMemory(Exception):
    """It takes more memory to encode the item than was granted. The argument is how much."""


class Encoder(Protocol):
    """Threads may share one."""

    def encode(self, item: Any, granted_bytes: int | None = None) -> Encoded:
        """Raises BadInput, InputTooLarge and NeedsMemory. Messages go on from "The image"."""
