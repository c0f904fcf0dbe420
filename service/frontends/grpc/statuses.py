"""Turns every failure into a status of gRPC's."""

from grpc import StatusCode

from service.errors import Kind, NoRoom, QueueFull
from service.frontends import failures
from service.frontends.grpc.core import Metadata

STATUSES: dict[Kind, StatusCode] = {
    "invalid": StatusCode.INVALID_ARGUMENT,
    "unauthorized": StatusCode.UNAUTHENTICATED,
    "forbidden": StatusCode.PERMISSION_DENIED,
    "not found": StatusCode.NOT_FOUND,
    "too slow": StatusCode.DEADLINE_EXCEEDED,
    "conflict": StatusCode.FAILED_PRECONDITION,
    "too large": StatusCode.RESOURCE_EXHAUSTED,
    "unsupported": StatusCode.UNIMPLEMENTED,
    "model refused": StatusCode.INVALID_ARGUMENT,
    "bug": StatusCode.INTERNAL,
    "unavailable": StatusCode.UNAVAILABLE,
    "run timeout": StatusCode.DEADLINE_EXCEEDED,
    "disk full": StatusCode.RESOURCE_EXHAUSTED,
}
# Clients drop trailers of over 8 KiB, and escaping can triple the text.
_MOST_DETAIL_BYTES = 2048
_RETRY_LATER = [("grpc-retry-pushback-ms", "1000")]

Failure = tuple[StatusCode, str, Metadata | None]


def explain(error: Exception, method: bytes) -> Failure:
    """The status, its text, and the trailers that go with it."""
    kind, message = failures.explain(error, method.decode("latin-1"))
    details = message.encode(errors="replace")[:_MOST_DETAIL_BYTES].decode(errors="ignore")
    return STATUSES[kind], details, _RETRY_LATER if isinstance(error, QueueFull | NoRoom) else None
