"""ONNX's node tests and the field cases, through a real server, over HTTP and gRPC."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product

import numpy as np
import pytest

from tests.cases import conformance
from tests.cases.field import CASES
from tests.cases.node_tests import sample
from tests.grpc_calls import FLAGS
from tests.servers import Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *FLAGS) as server:
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def faults(server, tests):
    found = {test.name: conformance.fault_through(server, test) for test in tests}
    return {name: fault for name, fault in found.items() if fault}


def passing(tests):
    return (t for t in tests if conformance.tensors_of(t) and conformance.passes_in_process(t))


def test_a_sample_of_the_node_tests_gives_the_expected_outputs(server):
    tests = list(islice(passing(sample(300)), 40))

    assert len(tests) == 40
    assert faults(server, tests) == {}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_field_case_gives_its_answers_when_sent_at_once(server, case):
    server.deploy(case.name, case.model())
    asks = conformance.ASKS * 2

    def check(ask, request):
        inputs, expected = request
        outputs = ask(server, case.name, inputs)
        assert outputs.keys() == expected.keys()
        for name, array in expected.items():
            if array.dtype.kind == "f" and array.size:
                np.testing.assert_allclose(outputs[name], array, rtol=1e-5, strict=True)
            else:
                assert outputs[name].shape == array.shape
                assert outputs[name].tolist() == array.tolist()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda pair: check(*pair), product(asks, case.requests)))
