"""Errors that end a request, each with its HTTP status."""

from typing import ClassVar

from engines import errors as engine_errors


class ServiceError(Exception):
    status = 500
    headers: ClassVar[dict[str, str]] = {}


class BadRequest(ServiceError):
    status = 400


class Unauthorized(ServiceError):
    status, headers = 401, {"www-authenticate": "Bearer"}


class Forbidden(ServiceError):
    status = 403


class NotFound(ServiceError):
    status = 404


class TooSlow(ServiceError):
    status, headers = 408, {"connection": "close"}


class Conflict(ServiceError):
    """The change does not fit the model's present state."""

    status = 409


class TooLarge(ServiceError):
    status = 413


class Unsupported(ServiceError):
    """The body's encoding is one that the server cannot read."""

    status = 415


class Unavailable(ServiceError):
    """The model exists, but cannot answer now."""

    status = 503


class QueueFull(Unavailable):
    headers = {"retry-after": "1"}


class RunTimeout(ServiceError):
    status = 504


class CannotStart(Exception):
    """The settings, the store or the machine do not allow the server to start."""


def describe(error: Exception) -> tuple[int, str] | None:
    """The status and the message for an expected error, or None for a bug."""
    if isinstance(error, ServiceError):
        return error.status, str(error)
    if isinstance(error, engine_errors.MachineFault):
        return 503, str(error)
    if isinstance(error, engine_errors.ModelRefused):
        return 422, str(error)
    if isinstance(error, engine_errors.EngineError):
        return 400, str(error)
    if isinstance(error, OSError) and error.errno in engine_errors.NO_SPACE:
        return 507, "The store's disk is full."
    if isinstance(error, MemoryError):
        return 503, "The server ran out of memory."
    return None
