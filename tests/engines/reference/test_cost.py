"""The budget of work must follow the reference's time."""

import numpy as np

from engines.inputs.cases import Budget
from engines.reference.cost import estimate
from engines.rules import infer
from tests.cases.graphs import graph


def test_a_narrow_recurrence_costs_by_its_steps_and_not_by_its_products():
    weights = dict.fromkeys("wr", np.ones((1, 16, 4), np.float32))
    model = graph("(float[t, n, 4] x) => (y) { y = LSTM<hidden_size = 4>(x, w, r) }", **weights)

    def work(steps, rows):
        return estimate(model, infer(model), {"x": [steps, rows, 4]})

    assert work(1, 1_000_000) < Budget().largest < work(1_000_000, 1)
