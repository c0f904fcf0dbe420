"""Whole inference requests and responses."""

from collections.abc import Container, Sequence
from typing import Any

import msgspec
import orjson

from engines.datatypes import NUMPY_TYPES, Array
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest
from service.protocol.binary_tensors import from_binary, to_binary
from service.protocol.contract import Contract
from service.protocol.json_tensors import from_json, to_json
from service.protocol.messages import InputTensor, RequestedOutput, parse_request

_NO_SHARED_MEMORY = "Shared memory is not supported; send and receive tensors in the body."


class Request(msgspec.Struct, gc=False):
    """A request that has been checked against a model's contract."""

    id: str | None
    inputs: dict[str, Array]
    outputs: Sequence[str]
    binary_outputs: Container[str]
    timeout: float | None = None  # The seconds that it may wait in the queue.


def decode_request(
    body: bytes | memoryview, json_length: bytes | None, contract: Contract
) -> Request:
    """`json_length` is the header Inference-Header-Content-Length, where there is one."""
    offset = len(body) if json_length is None else _json_length(json_length, len(body))
    message = parse_request(bytes(body[:offset]))
    inputs = _decode_inputs(message.inputs, body, offset, contract)
    if len(inputs) < len(contract.inputs):
        contract.fill_defaults(inputs)
    if contract.relates_inputs:
        contract.check_relations(inputs)

    binary, timeout = False, None
    if parameters := message.parameters:
        binary, timeout = parameters.binary_data_output, parameters.timeout / 1e6 or None
        if parameters.sequence_id:
            raise BadRequest("Sequences are not supported: no state is kept between requests.")
    if message.outputs:
        return Request(
            message.id, inputs, *_choose_outputs(message.outputs, binary, contract), timeout
        )
    names = contract.output_names
    return Request(message.id, inputs, names, names if binary else (), timeout)


def encode_response(
    model: str, version: str, request: Request, results: Sequence[Array], contract: Contract
) -> tuple[list[bytes | memoryview], int | None]:
    """Return the body in parts, and the length of its JSON part if binary tensors follow it."""
    outputs: list[dict[str, Any]] = []
    blocks = []
    for index, name in enumerate(request.outputs):
        array, datatype = results[index], contract.output_types[name]
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if name in request.binary_outputs:
            blocks.append(block := to_binary(array, datatype))
            output["parameters"] = {"binary_data_size": len(block)}
        else:
            output["data"] = to_json(array, datatype)
        outputs.append(output)
    message = {"model_name": model, "model_version": version, "outputs": outputs}
    if request.id is not None:
        message["id"] = request.id
    head = orjson.dumps(message)
    return [head, *blocks], len(head) if blocks else None


def _json_length(header: bytes, body_length: int) -> int:
    if header.isdigit() and len(header) < 20 and 0 < (length := int(header)) <= body_length:
        return length
    raise BadRequest(
        f"Expected Inference-Header-Content-Length to be from 1 to the body's {body_length:,} "
        f"bytes, but got {quote(header.decode('latin-1'))}."
    )


def _decode_inputs(
    tensors: list[InputTensor], body: bytes | memoryview, offset: int, contract: Contract
) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    for tensor in tensors:
        name, datatype, shape = tensor.name, tensor.datatype, tensor.shape
        expected = contract.inputs.get(name)
        if expected is None or datatype != expected.datatype or name in inputs:
            raise _wrong_input(tensor, contract)
        if shape != expected.static_shape:
            expected.check_shape(shape)

        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            raise _wrong_source(tensor)
        if size is None:
            flat = from_json(name, datatype, shape, tensor.data)
        elif offset + size <= len(body):
            flat = from_binary(name, datatype, shape, body, offset, size)
            offset += size
        else:
            raise BadRequest(
                f"The binary data is cut off: input {quote(name)} needs {size:,} bytes, but "
                f"{len(body) - offset:,} are left."
            )
        try:
            inputs[name] = flat.reshape(shape)
        except ValueError:  # It has no elements, but its other axes multiply past any address.
            raise BadRequest(f"The shape {format_shape(shape)} is too large.") from None
    if offset < len(body):
        raise BadRequest(f"Expected a body of {offset:,} bytes, but got {len(body):,}.")
    return inputs


def _wrong_input(tensor: InputTensor, contract: Contract) -> BadRequest:
    name, expected = quote(tensor.name), contract.inputs.get(tensor.name)
    if expected is None:
        return BadRequest(f"Unknown input {name}; the model takes {quote_all(contract.inputs)}.")
    if tensor.datatype == expected.datatype:
        return BadRequest(f"Input {name} is given twice.")
    got = tensor.datatype
    if got not in NUMPY_TYPES:
        got = f"{quote(got)}, which is no datatype"
    return BadRequest(f"Input {name} must be {expected.datatype}, but got {got}.")


def _wrong_source(tensor: InputTensor) -> BadRequest:
    if tensor.parameters and tensor.parameters.shared_memory_region is not None:
        return BadRequest(_NO_SHARED_MEMORY)
    got = "neither" if tensor.data is None else "both"
    return BadRequest(
        f"Input {quote(tensor.name)} needs either data or a binary_data_size, but has {got}."
    )


def _choose_outputs(
    requested: list[RequestedOutput], binary_by_default: bool, contract: Contract
) -> tuple[list[str], list[str]]:
    names: list[str] = []
    binary_names = []
    for output in requested:
        if output.name not in contract.output_types:
            raise BadRequest(
                f"Unknown output {quote(output.name)}; the model gives "
                f"{quote_all(contract.output_names)}."
            )
        if output.name in names:
            raise BadRequest(f"Output {quote(output.name)} is requested twice.")
        names.append(output.name)
        binary = None
        if parameters := output.parameters:
            binary = parameters.binary_data
            if parameters.shared_memory_region is not None:
                raise BadRequest(_NO_SHARED_MEMORY)
            if parameters.classification:
                raise BadRequest("Classification is not supported; ask for the plain output.")
        if binary or (binary is None and binary_by_default):
            binary_names.append(output.name)
    return names, binary_names
