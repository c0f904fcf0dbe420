"""Run by KServe's own Python: calls the model `m` at a URL, and prints what came back."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def infer(client, url, name, binary):
    tensor = InferInput("x", [1, 2], "FP32")
    tensor.set_data_from_numpy(np.float32([[1, 2]]), binary_data=binary)
    request = InferRequest(name, [tensor], "mine", parameters={"binary_data_output": binary})
    try:
        response = await client.infer(url, request, model_name=name)
    except httpx.HTTPStatusError as error:
        return str(error)
    return [response.id, response.outputs[0].as_numpy().tolist()]


async def main(url):
    client = InferenceRESTClient(RESTConfig(protocol="v2", timeout=300))
    answers = {
        "health": [await client.is_server_live(url), await client.is_server_ready(url)],
        "ready": [await client.is_model_ready(url, name) for name in ("m", "absent")],
        "json": await infer(client, url, "m", False),
        "binary": await infer(client, url, "m", True),
        "error": await infer(client, url, "absent", False),
    }
    await client.close()
    print(json.dumps(answers))


asyncio.run(main(sys.argv[1]))
