"""A ModelInferRequest into tensors, and its results into a ModelInferResponse."""

from collections.abc import Sequence
from functools import lru_cache

from engines.datatypes import Array
from service.frontends.grpc import wire
from service.frontends.grpc.messages import inference
from service.frontends.grpc.requests import Envelope, decode_request
from service.protocol.binary_tensors import to_binary
from service.protocol.responses import Parts
from service.serving.endpoint import Endpoint
from service.serving.request import Request

_RESPONSE = inference.ModelInferResponse
_ID, _RAW = (
    wire.tag(_RESPONSE.DESCRIPTOR.fields_by_name[name].number)
    for name in ("id", "raw_output_contents")
)
# Above these sizes, values that are read or written one by one take about a millisecond.
_SLOW_BYTES, _SLOW_ELEMENTS = 64 << 10, 32 << 10


class GrpcCodec:
    """The outputs are always raw, as Triton's are."""

    output_bytes = 0  # What the outputs are expected to take, once the request is decoded.

    def __init__(self, endpoint: Endpoint, envelope: Envelope) -> None:
        self._endpoint, self._envelope = endpoint, envelope
        self.is_slow_to_decode = len(envelope.message) > _SLOW_BYTES and (
            len(envelope.head) > _SLOW_BYTES or endpoint.contract.takes_strings
        )

    def decode(self) -> Request:
        self._request = decode_request(self._envelope, self._endpoint.contract)
        self.output_bytes = self._request.output
        del self._envelope
        return self._request

    def is_slow_to_encode(self, results: Sequence[Array]) -> bool:
        is_plain = self._request.form.is_plain
        return not is_plain and sum(array.size for array in results) > _SLOW_ELEMENTS

    def encode(self, results: Sequence[Array]) -> Parts:
        """The message, in parts."""
        endpoint, request = self._endpoint, self._request
        parts: Parts = [b""]
        if request.id:
            parts += wire.prefix(_ID, len(text := request.id.encode())), text
        tensors, room = [], endpoint.contract.limits.output_bytes
        for index, output in enumerate(request.form.outputs):
            array, room = output.present(results[index], room, endpoint.contract)
            tensors.append((output.name, output.datatype, array.shape))
            parts += wire.prefix(_RAW, len(block := to_binary(array, output.datatype))), block
        parts[0] = _head(endpoint.name, endpoint.version, *tensors)
        return parts


@lru_cache(1024)
def _head(model: str, version: str, *tensors: tuple[str, str, tuple[int, ...]]) -> bytes:
    outputs = [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape in tensors]
    head = _RESPONSE(model_name=model, model_version=version, outputs=outputs)
    return bytes(head.SerializeToString())
