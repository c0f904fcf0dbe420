"""Keeps the kernels that TensorRT-RTX compiles at load, so that the next load need not."""

import hashlib
import logging
import uuid
from contextlib import suppress
from pathlib import Path

from engines.backends.tensorrt import variants
from engines.backends.tensorrt.library import LOGGER, trt

_DIGEST_BYTES = hashlib.sha256().digest_size


class KernelCache:
    """One cache for all contexts of an engine. Its file only saves time, so it fails nothing.

    The file starts with a digest of the rest, because damaged kernels must not reach the GPU.
    Processes may share it: each replaces it whole, and the last one wins.
    """

    def __init__(self, engine: "trt.ICudaEngine", path: Path | None) -> None:
        self._path, self._digest = path, b""
        self._kept: list[object] = []
        with LOGGER.listening():
            self.native = variants.create_kernel_cache(engine, self._read(), self._kept)

    def save(self) -> None:
        """Write the file, if the kernels have changed since it was read or written."""
        if self._path is None or self.native is None:
            return
        with LOGGER.listening():
            serialized = self.native.serialize()
        kernels = b"" if serialized is None else bytes(serialized)
        digest = hashlib.sha256(kernels).digest()
        if not kernels or digest == self._digest:
            return
        draft = self._path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            draft.write_bytes(digest + kernels)
            draft.replace(self._path)
            self._digest = digest
        except OSError as error:
            logging.getLogger(__name__).warning("The compiled kernels cannot be kept: %s", error)
            with suppress(OSError):
                draft.unlink()

    def close(self) -> None:
        """Its contexts must be gone."""
        self.native = None
        self._kept.clear()

    def _read(self) -> bytes:
        if self._path is None:
            return b""
        try:
            # Only now, so that closing a deleted model does not bring its folder back.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            content = self._path.read_bytes()
        except OSError:
            return b""
        digest, kernels = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(kernels).digest() != digest:
            return b""
        self._digest = digest
        return kernels
