"""Run by KServe's own Python: calls the model `m` over gRPC, and prints what came back."""

import asyncio
import json
import sys

import grpc
import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest


async def infer(client, name, raw):
    tensor = InferInput("x", [1, 2], "FP32")
    tensor.set_data_from_numpy(np.float32([[1, 2]]), binary_data=raw)
    try:
        response = await client.infer(InferRequest(name, [tensor], "mine"))
    except grpc.RpcError as error:
        return error.details()
    return [response.id, response.outputs[0].as_numpy().tolist()]


async def main(address):
    async with InferenceGRPCClient(address, timeout=300) as client:
        answers = {
            "health": [await client.is_server_live(), await client.is_server_ready()],
            "ready": [await client.is_model_ready(name) for name in ("m", "absent")],
            "typed": await infer(client, "m", False),
            "raw": await infer(client, "m", True),
            "error": await infer(client, "absent", False),
        }
    print(json.dumps(answers))


asyncio.run(main(sys.argv[1]))
