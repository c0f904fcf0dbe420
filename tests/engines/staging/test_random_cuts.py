"""However a graph is cut, its stages give what the whole gives, within the ranges that they get."""

import random
from collections import Counter

import numpy as np
import onnx

from tests.engines.batching.random_graphs import random_graph
from tests.engines.staging.staging import check, run_stages, unoptimised


def try_random_cut(seed, folder):
    """Return how many stages were compared."""
    model, shape = random_graph(seed)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    refused = choose.sample([node.name for node in model.graph.node], choose.randint(1, 3))
    feeds = [{"x": rng.standard_normal((rows, *shape), np.float32)} for rows in (2, 3, 5)]
    try:
        session = unoptimised(model)
        expected = [session.run(None, feed) for feed in feeds]
    except Exception:  # Many of these graphs take only one batch size.
        return 0

    checked = check(folder, model, refused, dim="n:2:3:5")

    listed = [name for stage in checked.report.stages for name in stage.nodes]
    assert sorted(listed) == sorted(node.name for node in model.graph.node), seed
    for part in checked.graphs.staged.parts:
        assert not part.on_target or {n.name for n in part.model.graph}.isdisjoint(refused), seed
    for (got,), (wanted,) in zip(run_stages(folder, checked, feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4, strict=True, err_msg=f"seed {seed}")
    return len(checked.report.stages)


def test_stages_give_what_the_whole_graph_gives(tmp_path):
    counts = Counter(min(try_random_cut(seed, tmp_path), 3) for seed in range(100))

    assert min(counts[2], counts[3]) >= 8, counts
