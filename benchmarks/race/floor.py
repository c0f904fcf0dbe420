"""The least that an ASGI app can do: no validation, no errors, no batching and no metrics.

Usage: floor.py PORT MODELS
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import orjson
import uvicorn

HEADER = b"inference-header-content-length"
options = ort.SessionOptions()
options.intra_op_num_threads = 1
sessions = {p.stem: ort.InferenceSession(p, options) for p in Path(sys.argv[2]).glob("*.onnx")}


def infer(name: str, body: bytes, split: int) -> tuple[bytes, int]:
    tensor = orjson.loads(body[:split] if split else body)["inputs"][0]
    x = np.frombuffer(body, np.float32, offset=split) if split else np.float32(tensor["data"])
    (y,) = sessions[name].run(None, {"x": x.reshape(tensor["shape"])})
    data = {"parameters": {"binary_data_size": y.nbytes}} if split else {"data": y.ravel()}
    output = {"name": "y", "datatype": "FP32", "shape": y.shape, **data}
    head = orjson.dumps({"outputs": [output]}, option=orjson.OPT_SERIALIZE_NUMPY)
    return (head + y.tobytes(), len(head)) if split else (head, 0)


async def app(scope: Any, receive: Any, send: Any) -> None:
    body, split = b"", 0
    if scope["method"] == "POST":
        chunks, more = [], True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            chunks.append(message["body"])
            more = message["more_body"]
        split = int(dict(scope["headers"]).get(HEADER, 0))
        body, split = infer(scope["path"].split("/")[3], b"".join(chunks), split)
    kind = (HEADER, b"%d" % split) if split else (b"content-type", b"application/json")
    headers = [kind, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


uvicorn.run(
    app,
    port=int(sys.argv[1]),
    loop="uvloop",
    http="httptools",
    lifespan="off",
    access_log=False,
    proxy_headers=False,
    server_header=False,
    date_header=False,
)
