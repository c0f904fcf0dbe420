"""Checks the head of a request, which is its JSON without the values of its tensors."""

import math

import msgspec

from engines.datatypes import NUMPY_TYPES
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest, TooLarge
from service.protocol.json_text import MOST_VALUES
from service.protocol.messages import (
    InferenceRequest,
    InputTensor,
    OutputParameters,
    RequestedOutput,
    RequestParameters,
)
from service.protocol.responses import Output, ResponseForm
from service.protocol.slots import Slot
from service.serving.contract import Contract
from service.serving.sizes import in_mib

NO_SHARED_MEMORY = "Shared memory is not supported; send and receive tensors in the body."
_NUMPY_MOST_AXES, _NUMPY_MOST_BYTES = 64, 2**63 - 1


class Head(msgspec.Struct):
    """All that a head decides, once it has been checked against a contract."""

    id: str | None
    slots: list[Slot]
    block_bytes: int
    outputs: list[str]
    form: ResponseForm
    timeout: float | None
    memory: tuple[int, int, int]


def check_head(message: InferenceRequest, contract: Contract) -> Head:
    parameters = message.parameters or RequestParameters()
    if parameters.sequence_id or parameters.sequence_start or parameters.sequence_end:
        raise BadRequest("Sequences are not supported: no state is kept between requests.")

    # An unknown or repeated name ends each loop, so the model's own tensors bound the work.
    slots: dict[str, Slot] = {}
    for tensor in message.inputs:
        if tensor.name in slots:
            raise BadRequest(f"Input {quote(tensor.name)} is given twice.")
        slots[tensor.name] = _make_slot(tensor, contract)
    shapes = contract.check_shapes({name: slot.shape for name, slot in slots.items()})
    # Numbers can be four times the size of their text. A count that no body could hold gets a 400.
    possible = [slot for slot in slots.values() if slot.count <= contract.limits.request_bytes]
    size = sum(slot.count * slot.dtype.itemsize for slot in possible)
    if 2 * size > contract.budget_bytes:
        raise TooLarge(
            f"The inputs of this request take {in_mib(size)}, but the limit is half of "
            f"{in_mib(contract.budget_bytes)} (--memory-budget). Send smaller inputs."
        )
    outputs: dict[str, Output] = {}
    for requested in message.outputs or map(RequestedOutput, contract.output_names):
        if requested.name in outputs:
            raise BadRequest(f"Output {quote(requested.name)} is requested twice.")
        outputs[requested.name] = _make_output(requested, parameters.binary_data_output, contract)

    form = ResponseForm(list(outputs.values()))
    return Head(
        id=message.id,
        slots=list(slots.values()),
        block_bytes=sum(slot.block_size or 0 for slot in slots.values()),
        outputs=list(outputs),
        form=form,
        timeout=parameters.timeout / 1e6 or None,
        memory=contract.estimate(shapes, outputs, form.as_text),
    )


def _make_slot(tensor: InputTensor, contract: Contract) -> Slot:
    name, datatype, shape = tensor.name, tensor.datatype, tensor.shape
    expected = contract.inputs.get(name)
    if expected is None:
        raise BadRequest(
            f"Unknown input {quote(name)}; the model takes {quote_all(contract.inputs)}."
        )
    if datatype != expected.datatype:
        got = datatype if datatype in NUMPY_TYPES else f"{quote(datatype)}, which is no datatype"
        raise BadRequest(f"Input {quote(name)} must be {expected.datatype}, but got {got}.")
    if len(shape) > (most_axes := min(contract.limits.rank, _NUMPY_MOST_AXES)):
        raise BadRequest(
            f"Input {quote(name)} has {len(shape):,} axes, but the limit is {most_axes} "
            f"(--max-rank)."
        )
    model_shape = expected.fit(shape)

    dtype, count = NUMPY_TYPES[datatype], math.prod(shape)
    if not count and math.prod(filter(None, shape)) * dtype.itemsize > _NUMPY_MOST_BYTES:
        raise BadRequest(f"The shape {format_shape(shape)} is too large.")
    if datatype == "BYTES" and count > MOST_VALUES:
        raise BadRequest(f"Input {quote(name)} has {count:,} strings; the most is {MOST_VALUES:,}.")
    size = _block_size(tensor)
    if size is not None and datatype != "BYTES" and size != count * dtype.itemsize:
        raise BadRequest(
            f"Input {quote(name)}, {datatype} of shape {format_shape(shape)}, needs "
            f"{count * dtype.itemsize:,} bytes, but its binary_data_size is {size:,}."
        )
    return Slot(name, datatype, dtype, model_shape, count, size, tensor.data, expected.is_binary)


def _block_size(tensor: InputTensor) -> int | None:
    size = None
    if tensor.parameters:
        size = tensor.parameters.binary_data_size
        if tensor.parameters.shared_memory_region is not None:
            raise BadRequest(NO_SHARED_MEMORY)
    if (size is None) == (tensor.data is None):
        got = "neither" if size is None else "both"
        raise BadRequest(
            f"Input {quote(tensor.name)} needs either data or a binary_data_size, but has {got}."
        )
    return size


def _make_output(requested: RequestedOutput, binary_by_default: bool, contract: Contract) -> Output:
    name, parameters = requested.name, requested.parameters or OutputParameters()
    datatype = contract.output_types.get(name)
    if datatype is None:
        raise BadRequest(
            f"Unknown output {quote(name)}; the model gives {quote_all(contract.output_names)}."
        )
    if parameters.shared_memory_region is not None:
        raise BadRequest(NO_SHARED_MEMORY)
    binary = binary_by_default if parameters.binary_data is None else parameters.binary_data
    if classes := parameters.classification:
        if datatype in ("BOOL", "BYTES"):
            raise BadRequest(
                f"Classification needs numbers, but output {quote(name)} is {datatype}."
            )
        datatype = "BYTES"
    return Output(name, datatype, binary, classes, contract.reshaped_outputs.get(name))
