"""gzip and deflate (zlib-wrapped, as HTTP means it) over whole bodies."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

from engines.text import quote
from service.errors import BadRequest, TooLarge, Unsupported
from service.limits import MIB

_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_ALIASES = {b"x-gzip": b"gzip"}
_READ_STEP, _WRITE_STEP = 1 << 16, MIB
# Each further member costs a new decompressor, however few bytes it has.
_MOST_MEMBERS = 4096
_SAMPLE, _WORTHWHILE = 1024, 0.85  # Dense FP32 shrinks to 0.93 of its size, at 30 MB/s.


def check_encoding(header: bytes) -> bytes | None:
    """The encoding that a Content-Encoding header names, or None for a plain body."""
    encoding = _canonical(header)
    if encoding in _WINDOW_BITS:
        return encoding
    if encoding in (b"", b"identity"):
        return None
    raise Unsupported(
        f"Expected one Content-Encoding, gzip or deflate, or none, but got "
        f"{quote(header.decode('latin-1'))}."
    )


def inflate(
    body: bytes | memoryview, encoding: bytes, most_bytes: int, flag: str = "--max-request"
) -> bytes:
    """Never holds more than a step beyond `most_bytes`, whatever the body would grow to."""
    if (known := check_encoding(encoding)) is None:
        return bytes(body)
    name, view = known.decode(), memoryview(body)
    stream, members = zlib.decompressobj(_WINDOW_BITS[known]), 1
    parts, size = [], 0
    for start in range(0, len(view), _READ_STEP):
        pending: bytes | memoryview = view[start : start + _READ_STEP]
        while pending:
            if stream.eof:  # Joined gzip files are one gzip file.
                if known != b"gzip" or (members := members + 1) > _MOST_MEMBERS:
                    raise BadRequest(f"The body goes on after the end of its {name} data.")
                stream = zlib.decompressobj(_WINDOW_BITS[known])
            try:
                parts.append(part := stream.decompress(pending, _WRITE_STEP))
            except zlib.error as error:
                raise BadRequest(
                    f"The Content-Encoding is {name}, but the body, which starts with "
                    f"{bytes(view[:8])!r}, is not ({error})."
                ) from None
            if (size := size + len(part)) > most_bytes:
                raise TooLarge(
                    f"Decompressed, the request is larger than the limit of "
                    f"{most_bytes // MIB:,} MiB ({flag})."
                )
            pending = stream.unused_data if stream.eof else stream.unconsumed_tail
    if not stream.eof:
        raise BadRequest(f"The {name} data is cut off after {len(view):,} bytes.")
    return b"".join(parts)


@lru_cache(maxsize=64)
def choose_encoding(accept_encoding: bytes) -> bytes | None:
    """The encoding with the highest q-value, the first of equals, or None for a plain body."""
    qualities = dict(map(_read_offer, accept_encoding.split(b",")))
    for encoding in (*_WINDOW_BITS, b"identity"):
        qualities.setdefault(encoding, qualities.get(b"*", 0))
    known = [name for name in qualities if name in _WINDOW_BITS or name == b"identity"]
    best = max(known, key=qualities.__getitem__)
    return best if best in _WINDOW_BITS and qualities[best] > 0 else None


def compress(parts: Sequence[bytes | memoryview], encoding: bytes) -> bytes:
    """Most clients accept gzip unasked, so data that would barely shrink is only wrapped."""
    level = zlib.Z_BEST_SPEED if _shrinks(max(parts, key=len)) else zlib.Z_NO_COMPRESSION
    stream = zlib.compressobj(level, zlib.DEFLATED, _WINDOW_BITS[encoding])
    return b"".join([*map(stream.compress, parts), stream.flush()])


def _shrinks(part: bytes | memoryview) -> bool:
    if len(part) < 4 * _SAMPLE:
        return True
    starts = (len(part) * quarter // 4 for quarter in range(4))
    sample = b"".join(part[start : start + _SAMPLE] for start in starts)
    return len(zlib.compress(sample, zlib.Z_BEST_SPEED)) < _WORTHWHILE * len(sample)


def _canonical(name: bytes) -> bytes:
    name = name.strip().lower()
    return _ALIASES.get(name, name)


def _read_offer(offer: bytes) -> tuple[bytes, float]:
    name, _, parameter = offer.partition(b";")
    key, _, value = parameter.partition(b"=")
    try:
        quality = float(value) if _canonical(key) == b"q" else 1
    except ValueError:
        quality = 0
    return _canonical(name), quality if 0 <= quality <= 1 else 0
