"""What applies to any request with a body."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from engines.text import quote
from service.errors import TooLarge, Unsupported

_Result = TypeVar("_Result")


def too_large(kind: str, most_bytes: int) -> TooLarge:
    return TooLarge(
        f"The {kind} is larger than the limit of {most_bytes >> 20:,} MiB (--max-{kind})."
    )


def check_uncompressed(encoding: str) -> None:
    if encoding.lower() not in ("", "identity"):
        raise Unsupported(f"Expected a body with no Content-Encoding, but got {quote(encoding)}.")


async def while_connected(request: Request, work: Awaitable[_Result]) -> _Result:
    """Cancel the work if the client leaves. The body must have been read."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()
