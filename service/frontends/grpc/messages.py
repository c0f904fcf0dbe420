"""The protocol's messages, which come from Triton's client, and the standard health check's."""

from typing import Any

from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2 as health
from tritonclient.grpc import service_pb2 as inference

from service.errors import BadRequest

__all__ = ["INFERENCE_SERVICE", "health", "inference", "malformed", "parse", "value_of"]

INFERENCE_SERVICE = "inference.GRPCInferenceService"


def parse(kind: Any, message: bytes) -> Any:
    try:
        return kind.FromString(message)
    except DecodeError:
        raise malformed(kind) from None


def malformed(kind: Any) -> BadRequest:
    return BadRequest(f"The message is not a valid {kind.DESCRIPTOR.name}.")


def value_of(parameter: Any) -> Any:
    """Whichever of its fields is set, or None."""
    field = parameter.WhichOneof("parameter_choice")
    return getattr(parameter, field) if field else None
