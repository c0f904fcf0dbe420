"""A sample of `benchmarks/batching_soundness.py`."""

import pytest

from tests.cases.node_tests import small_sample
from tests.engines.batching.node_variants import try_node_test
from tests.engines.batching.random_graphs import try_random_graph
from tests.engines.batching.trying import Tally

pytestmark = pytest.mark.slow


def test_no_proof_of_a_node_test_is_wrong_on_numbers():
    tally = Tally()
    for test in small_sample(80):
        try_node_test(test, tally)

    assert tally.false == []
    assert min(tally.counts[True, True], tally.counts[False, False]) > 30


def test_no_proof_of_a_random_graph_is_wrong_on_numbers():
    tally = Tally()
    for seed in range(100):
        try_random_graph(seed, tally)

    assert tally.false == []
    assert min(tally.counts[True, True], tally.counts[False, False]) > 5
