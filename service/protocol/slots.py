"""What a request's head says of one input, once it has been checked."""

from typing import Any

import msgspec
import numpy as np

from engines.text import format_shape, quote
from service.errors import BadRequest


class Slot(msgspec.Struct, gc=False):
    name: str
    datatype: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    count: int
    block_size: int | None  # None for JSON.
    data: Any
    is_binary: bool = False  # Its elements stay bytes, which JSON carries in base64.

    def wrong_count(self, count: int) -> BadRequest:
        return BadRequest(
            f"Input {quote(self.name)} of shape {format_shape(self.shape)} needs {self.count:,} "
            f"values, but got {count:,}."
        )
