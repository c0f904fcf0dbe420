"""Errors that end a request. Each front end maps their kinds to codes of its own."""

import errno
from collections.abc import Callable
from typing import Literal

from engines import errors as engine_errors

Kind = Literal[
    "invalid",
    "unauthorized",
    "forbidden",
    "not found",
    "too slow",
    "conflict",
    "too large",
    "unsupported",
    "model refused",
    "bug",
    "unavailable",
    "run timeout",
    "disk full",
]


class ServiceError(Exception):
    kind: Kind = "bug"


class BadRequest(ServiceError):
    kind = "invalid"


class Unauthorized(ServiceError):
    kind = "unauthorized"


class Forbidden(ServiceError):
    kind = "forbidden"


class NotFound(ServiceError):
    kind = "not found"


class TooSlow(ServiceError):
    kind = "too slow"


class Conflict(ServiceError):
    """The change does not fit the model's present state."""

    kind = "conflict"


class TooLarge(ServiceError):
    kind = "too large"


class Unsupported(ServiceError):
    """The body's encoding is one that the server cannot read."""

    kind = "unsupported"


class Unavailable(ServiceError):
    """The model exists, but cannot answer now."""

    kind = "unavailable"


class QueueFull(Unavailable):
    """`is_still_long` lets a front end hold the client back until the queue has shortened."""

    def __init__(self, message: str, is_still_long: Callable[[], bool] | None = None) -> None:
        super().__init__(message)
        self.is_still_long = is_still_long


class QueueTimeout(Unavailable):
    @classmethod
    def after(cls, seconds: float | None) -> "QueueTimeout":
        return cls(f"Request timeout expired after {seconds:g} s in the queue.")


class NoRoom(Unavailable):
    """The memory budget is taken up for now."""


class StoreDown(Unavailable):
    """The store cannot be used now. A write that raised this may still have happened."""


class Unwritable(StoreDown):
    """The store can still be read."""


class RunTimeout(ServiceError):
    kind = "run timeout"


class CannotStart(Exception):
    """The settings, the store or the machine do not allow the server to start."""


def describe(error: Exception) -> tuple[Kind, str] | None:
    """The kind and the message for an expected error, or None for a bug."""
    if isinstance(error, ServiceError):
        return error.kind, str(error)
    if isinstance(error, engine_errors.MachineFault):
        return "unavailable", str(error)
    if isinstance(error, engine_errors.ModelRefused):
        return "model refused", str(error)
    if isinstance(error, engine_errors.InputTooLarge):
        return "too large", str(error)
    if isinstance(error, engine_errors.EngineError):
        return "invalid", str(error)
    if isinstance(error, OSError) and error.errno in engine_errors.NO_SPACE:
        return "disk full", "The store's disk is full."
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return "unavailable", "The store cannot be written: its file system is read-only."
    if isinstance(error, MemoryError) or error.args == ("can't start new thread",):
        return "unavailable", "The server ran out of memory."
    return None
