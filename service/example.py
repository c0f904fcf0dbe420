"""A small CNN to try the server with: it tells which way a line in a 5x5 image runs."""

import asyncio
import json
from pathlib import Path

from engines.records.files import sha256_of
from engines.records.options import Options
from service.lifecycle.parts import Lifecycle
from service.lifecycle.upload import ReceivedFile, Upload

NAME = "example"

# Each filter rewards a line in one direction, and punishes whatever lies beside it.
_MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
lines (float[batch, 1, 5, 5] image) => (float[batch, 4] direction)
<float[4, 1, 3, 3] filters = {
    -1,  2, -1,   -1,  2, -1,   -1,  2, -1,
    -1, -1, -1,    2,  2,  2,   -1, -1, -1,
     2, -1, -1,   -1,  2, -1,   -1, -1,  2,
    -1, -1,  2,   -1,  2, -1,    2, -1, -1
}>
{
    [detect] responses = Conv(image, filters)
    [rectify] matches = Relu(responses)
    [strongest] best = GlobalMaxPool(matches)
    [flatten] scores = Flatten(best)
    [normalize] direction = Softmax(scores)
}
"""


async def add(lifecycle: Lifecycle) -> None:
    """Upload the example like any other model, unless its name is taken."""
    await lifecycle.stored.read()
    if NAME not in lifecycle.models.names():
        with lifecycle.store.storage.scratch() as scratch:
            path = scratch / "example.onnx"
            await asyncio.to_thread(_write, path)
            await lifecycle.registry.add(
                NAME, Upload(ReceivedFile(path, sha256_of(path)), {}, None, Options())
            )


def instructions(url: str) -> str:
    image = {"name": "image", "datatype": "FP32", "shape": [1, 1, 5, 5]}
    rows = json.dumps([[0, 0, 1, 0, 0]] * 5, separators=(",", ":"))
    return (
        f"\nThe example scores a line as vertical, horizontal, falling or rising. Try it:\n\n"
        f'curl {url}/v2/models/{NAME}/infer -d \'{{"inputs": [{json.dumps(image)[:-1]},\n'
        f'  "data": {rows}}}]}}\'\n'
    )


def _write(path: Path) -> None:
    import onnx  # Otherwise the serving process has no need of it.

    path.write_bytes(onnx.parser.parse_model(_MODEL).SerializeToString())
