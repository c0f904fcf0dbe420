"""A request's body, as it arrives."""

import numpy as np

_ALIGNMENT = 64


class Body:
    """Puts the pieces together with one copy, so that the binary tensors land aligned."""

    __slots__ = ("_buffer", "_length", "json_length", "size")

    def __init__(self, length: int | None, json_length: bytes | None) -> None:
        self.size = 0
        self._length, self.json_length = length, json_length
        self._buffer: bytes | bytearray | memoryview = b""

    @property
    def content(self) -> bytes | memoryview:
        return memoryview(self._buffer) if isinstance(self._buffer, bytearray) else self._buffer

    @property
    def json_size(self) -> int:
        """How much of it is JSON, by a header that the decoder has yet to check."""
        header = self.json_length
        return int(header) if header and header.isdigit() and len(header) < 20 else self.size

    def add(self, piece: bytes) -> None:
        start = self.size
        self.size = end = start + len(piece)
        if not start:
            if end == self._length:
                self._buffer = piece
                return
            self._buffer = bytearray() if self._length is None else self._allocate(self._length)
        self._buffer[start:end] = piece  # type: ignore[index]

    def _allocate(self, length: int) -> memoryview:
        memory = np.empty(length + _ALIGNMENT, np.uint8)  # Its pages cost nothing until written.
        start = -(memory.ctypes.data + self.json_size) % _ALIGNMENT
        return memory.data[start : start + length]
