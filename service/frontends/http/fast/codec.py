"""The body of an HTTP request into tensors, and its results into the body of the answer."""

from collections.abc import Sequence

from engines.datatypes import Array
from service.frontends.http.compression import compress, inflate
from service.frontends.http.fast.body import Body
from service.frontends.http.fast.responses import Encoded
from service.protocol.inference import decode_request, encode_response
from service.protocol.media import decode_media
from service.serving.endpoint import Endpoint
from service.serving.request import Request

# Above these sizes, reading or writing text takes about a millisecond.
_SLOW_BYTES, _SLOW_ELEMENTS = 256 << 10, 32 << 10
# Triton's aio client accepts gzip unasked, but refuses what inflates to more than 32 MiB.
_LEAST_TO_COMPRESS, _MOST_TO_COMPRESS = 1024, 32 << 20


class HttpCodec:
    """`encoding` is the compression of the body, and `accepted` is one for the answer."""

    # The content type and the URL, where the body may be one image or one text.
    media: tuple[bytes, bytes] | None = None

    def __init__(
        self, endpoint: Endpoint, body: Body, encoding: bytes | None, accepted: bytes | None
    ) -> None:
        self._endpoint, self._encoding, self._accepted = endpoint, encoding, accepted
        self._content, self._json_length = body.content, body.json_length
        # Binary numbers cost nothing to decode, but binary strings are read one by one.
        self.is_slow_to_decode = bool(encoding) or (
            body.size > _SLOW_BYTES
            and (body.json_size > _SLOW_BYTES or endpoint.contract.takes_strings)
        )

    def decode(self) -> Request:
        content, self._content, contract = self._content, b"", self._endpoint.contract
        if self._encoding:
            by_budget = contract.budget_bytes // 4, "a quarter of --memory-budget"
            limit = min((contract.limits.request_bytes, "--max-request"), by_budget)
            content = inflate(content, self._encoding, *limit)
        request = decode_media(content, *self.media, contract) if self.media else None
        self._request = request or decode_request(content, self._json_length, contract)
        return self._request

    def is_slow_to_encode(self, results: Sequence[Array]) -> bool:
        size = 0
        for array in results:
            size += array.size
        return size > _SLOW_ELEMENTS and bool(self._accepted or not self._request.form.is_plain)

    def encode(self, results: Sequence[Array]) -> Encoded:
        endpoint = self._endpoint
        parts, json_length = encode_response(
            endpoint.name, endpoint.version, self._request, results, endpoint.contract
        )
        if self._accepted and _LEAST_TO_COMPRESS <= sum(map(len, parts)) < _MOST_TO_COMPRESS:
            return [compress(parts, self._accepted)], json_length, self._accepted
        return parts, json_length, None
