"""The client's side of the inference protocol."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from engines.datatypes import NUMPY_TYPES, Array
from service.protocol.binary_tensors import from_binary, to_binary
from service.protocol.json_tensors import from_json
from service.protocol.slots import Slot

LENGTH_HEADER = "Inference-Header-Content-Length"


class Tensor(BaseModel):
    """As the protocol describes one. In metadata, -1 is a variable axis."""

    name: str
    datatype: str = Field(pattern=f"^({'|'.join(NUMPY_TYPES)})$")
    shape: list[int]
    parameters: dict[str, Any] = {}
    data: Any = None

    def slot(self) -> Slot:
        dtype, count = NUMPY_TYPES[self.datatype], math.prod(self.shape)
        return Slot(self.name, self.datatype, dtype, tuple(self.shape), count, None, self.data)


class Metadata(BaseModel):
    inputs: list[Tensor]
    outputs: list[Tensor]


class ResponseHead(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Tensor]


@dataclass(frozen=True)
class Value:
    name: str
    datatype: str
    array: Array

    def described(self) -> dict[str, Any]:
        return {"name": self.name, "datatype": self.datatype, "shape": list(self.array.shape)}


def encode(
    inputs: list[Value], classes: Mapping[str, int] | None = None
) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a request that is binary both ways.

    `classes` has each output to ask for, with its number of classes, or 0 for its values.
    """
    blocks = [to_binary(value.array, value.datatype) for value in inputs]
    tensors = [
        value.described() | {"parameters": {"binary_data_size": len(block)}}
        for value, block in zip(inputs, blocks, strict=True)
    ]
    request: dict[str, Any] = {"inputs": tensors, "parameters": {"binary_data_output": True}}
    if classes:
        request["outputs"] = [
            {"name": name, "parameters": {"classification": count}}
            for name, count in classes.items()
        ]
    head = json.dumps(request).encode()
    return b"".join([head, *blocks]), {LENGTH_HEADER: str(len(head))}


def decode(head: ResponseHead, blocks: memoryview) -> list[Value]:
    outputs, start = [], 0
    for tensor in head.outputs:
        if (size := tensor.parameters.get("binary_data_size")) is None:
            array = from_json(tensor.slot(), tensor.data)
        else:
            array = from_binary(tensor.slot(), blocks, start, start + size)
            start += size
        outputs.append(Value(tensor.name, tensor.datatype, array))
    return outputs
