"""Contracts and requests for calling the codecs directly."""

import json
import re

import pytest

from engines.records.report import Port
from engines.records.signature import Signature
from service.errors import BadRequest
from service.limits import RequestLimits
from service.model_config import ModelConfig
from service.protocol.inference import decode_request, encode_response
from service.serving.contract import Contract


def contract(datatype="FP32", shape=None, *, gives=None, config=None, limits=None, **more):
    """A model with the input x and the outputs y and z."""
    inputs = [Port(name="x", datatype=datatype, shape=shape), *more.pop("inputs", [])]
    outputs = [Port(name=name, datatype=datatype, shape=gives) for name in "yz"]
    signature = Signature(inputs=inputs, outputs=outputs, **more)
    return Contract(signature, ModelConfig(**config or {}), RequestLimits(**limits or {}))


def tensor(shape=(1,), datatype="FP32", name="x", **fields):
    return {"name": name, "datatype": datatype, "shape": list(shape), **fields}


def decode(model, *tensors, block=None, **fields):
    head = json.dumps({**fields, "inputs": list(tensors)}).encode()
    return decode_request(
        head + (block or b""), None if block is None else b"%d" % len(head), model
    )


def decode_text(datatype, text, shape=(1,), model=None):
    body = json.dumps({"inputs": [tensor(shape, datatype, data="@")]}).replace('"@"', text)
    return decode_request(body.encode(), None, model or contract(datatype)).inputs["x"]


def answer(model, request, *results, name="m", version="1"):
    """The response's JSON, and the bytes after it if it has binary outputs."""
    parts, split = encode_response(name, version, request, results, model)
    body = b"".join(parts)
    assert sum(map(len, parts)) == len(body)
    return json.loads(body[:split]), None if split is None else body[split:]


def refused(message, kind=BadRequest):
    return pytest.raises(kind, match=re.escape(message))
