"""Calls a server over gRPC, with Triton's client or with bare messages."""

import re
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from tritonclient.utils import np_to_triton_dtype

from tests.servers import PATIENCE

FLAGS = "--grpc-port", 0, "--backend", "onnxruntime"
FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


def client(server):
    return triton.InferenceServerClient(server.grpc_address)


def channel(address, **options):
    """With a connection of its own, which gRPC would otherwise share among channels."""
    options |= {"use_local_subchannel_pool": 1, "max_receive_message_length": -1}
    return grpc.insecure_channel(address, [(f"grpc.{k}", v) for k, v in options.items()])


@contextmanager
def stub(address, **options):
    with channel(address, **options) as opened:
        yield GRPCInferenceServiceStub(opened)


def tensors(inputs):
    made = []
    for name, array in inputs.items():
        array = np.asarray(array)
        made.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array)
    return made


def request(model, inputs, *, typed=False, **fields):
    message = pb.ModelInferRequest(model_name=model, **fields)
    for tensor, array in zip(tensors(inputs), inputs.values(), strict=True):
        added = message.inputs.add(
            name=tensor.name(), datatype=tensor.datatype(), shape=tensor.shape()
        )
        if typed:
            values = np.ravel(array).tolist()
            values = [each.encode() if isinstance(each, str) else each for each in values]
            getattr(added.contents, FIELDS[added.datatype]).extend(values)
        else:
            message.raw_input_contents.append(tensor._get_content())
    return message


def outputs_of(response):
    result = triton.InferResult(response)
    return {output.name: result.as_numpy(output.name) for output in response.outputs}


def ask(server, model, inputs, *, typed=False):
    with stub(server.grpc_address) as service:
        return outputs_of(service.ModelInfer(request(model, inputs, typed=typed), PATIENCE))


@contextmanager
def refused(status, words):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == status, caught.value.details()
    assert re.search(words, caught.value.details()), caught.value.details()
