"""What is stored of batching, for the scheduler and in the report."""

import json

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server

pytestmark = pytest.mark.slow
GAIN = "(float[n, 2] x, float gain) => (float[n, 2] y) { y = Mul(x, gain) }"
MIXER = "(float[n, 2] x) => (float[n, 2] y) { [mix] y = Softmax<axis=0>(x) }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--backend", "onnxruntime") as server:
        yield server


@pytest.mark.parametrize(
    ("model", "options", "safe", "inputs", "words"),
    [
        (scaler(), {}, True, ["x"], "A run of 3 rows on onnxruntime agrees"),
        (proto(GAIN, gain=np.float32(3)), {}, True, ["x"], "agrees"),
        (scaler(), {"batching": "off"}, True, [], "Batching is turned off"),
        (scaler(), {"verify": "off"}, True, [], "Verification is turned off"),
        (proto(MIXER), {}, False, [], 'Softmax "mix" works across axis 0'),
    ],
    ids=["proved", "default", "batching-off", "verify-off", "refused"],
)
def test_inputs_are_batched_only_once_proved_confirmed_and_wanted(
    server, request, model, options, safe, inputs, words
):
    name, before = request.node.callspec.id, set(server.store.glob("outcomes/*/*.json"))

    server.deploy(name, model, **options)

    batching = server.report(name)["batching"]
    assert (batching["safe"], batching["confirmed"]) == (safe, bool(inputs))
    assert words in batching["reason"]
    (outcome,) = set(server.store.glob("outcomes/*/*.json")) - before
    assert json.loads(outcome.read_text())["signature"]["batched_inputs"] == inputs
