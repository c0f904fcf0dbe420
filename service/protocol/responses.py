"""Writes responses. The text around the outputs' values is kept until their shapes change."""

from collections.abc import Sequence

import msgspec
import orjson

from engines.datatypes import Array
from service.model_config import TensorConfig
from service.protocol.binary_tensors import to_binary
from service.protocol.classification import classify
from service.protocol.json_tensors import to_json
from service.serving.contract import Contract
from service.serving.sizes import outputs_too_large

Parts = list[bytes | memoryview]
_Shape = tuple[int, ...]


class Output(msgspec.Struct, gc=False):
    name: str
    datatype: str  # As it is sent, so BYTES for a classification.
    binary: bool
    classes: int
    reshaping: TensorConfig | None

    def present(self, array: Array, room: int, contract: Contract) -> tuple[Array, int]:
        """A result as the client gets it, and the bytes that are then left for other outputs."""
        room -= array.nbytes
        if self.datatype == "BYTES" and not self.classes:
            room -= sum(map(len, array.flat))
        if room < 0:
            most_bytes = contract.limits.output_bytes
            raise outputs_too_large(most_bytes - room, most_bytes)
        if self.reshaping:
            array = array.reshape(self.reshaping.to_client(array.shape))
        if self.classes:
            array = classify(self.name, array, self.classes, contract)
        return array, room


class ResponseForm:
    """How the requests with one head are answered."""

    __slots__ = ("_last", "as_text", "is_plain", "outputs")

    def __init__(self, outputs: list[Output]) -> None:
        self.outputs = outputs
        # Whether every output is sent as the bytes that it already is.
        self.is_plain = all(each.binary and each.datatype != "BYTES" for each in outputs)
        self.as_text = [each.name for each in outputs if not (each.binary or each.classes)]
        self._last: tuple[object, bytes] = None, b""

    def fill(
        self,
        model: str,
        version: str,
        request_id: str | None,
        results: Sequence[Array],
        contract: Contract,
    ) -> tuple[Parts, int | None]:
        room = contract.limits.output_bytes
        parts: Parts = [b""]
        blanks: list[bytes | int] = [b"" if request_id is None else _id_field(request_id)]
        shapes = []
        for index, output in enumerate(self.outputs):
            array, room = output.present(results[index], room, contract)
            shapes.append(array.shape)
            if output.binary:
                parts.append(block := to_binary(array, output.datatype))
                blanks.append(len(block))
            else:
                blanks.append(to_json(array, output.datatype))

        subject, template = self._last
        if subject != (model, version, shapes):
            template = self._template(model, version, shapes)
            self._last = (model, version, shapes), template
        parts[0] = head = template % tuple(blanks)
        return parts, len(head) if len(parts) > 1 else None

    def _template(self, model: str, version: str, shapes: list[_Shape]) -> bytes:
        """It has a blank for the id, and one for each output's data or the size of its block."""
        outputs = [
            b'{"name":%b,"datatype":%b,"shape":%b,%b}'
            % (
                _literal(output.name),
                _literal(output.datatype),
                _literal(shape),
                b'"parameters":{"binary_data_size":%d}' if output.binary else b'"data":%b',
            )
            for output, shape in zip(self.outputs, shapes, strict=True)
        ]
        fields = _literal(model), _literal(version), b",".join(outputs)
        return b'{"model_name":%b,"model_version":%b,%%b"outputs":[%b]}' % fields


def _literal(value: object) -> bytes:
    return orjson.dumps(value).replace(b"%", b"%%")


def _id_field(request_id: str) -> bytes:
    return b'"id":%b,' % orjson.dumps(request_id)
