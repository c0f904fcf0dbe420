"""Takes a graph through the whole check, and compares the result with the original."""

import numpy as np
import onnx_ir as ir

from benchmarks.support_agreement import build_checked, check
from tests.engines.rewrites.repairs.running import assert_same
from tests.engines.staging.staging import unoptimised


def answers(model, inputs):
    session = unoptimised(model)
    return dict(
        zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def feeds(model, rows=(1, 3)):
    """Normal floats, with each of these sizes on the dynamic axes."""
    for size in rows:
        rng = np.random.default_rng(size)
        shapes = {v.name: v.type.tensor_type.shape.dim for v in model.graph.input}
        yield {
            name: rng.standard_normal([dim.dim_value or size for dim in dims]).astype(np.float32)
            for name, dims in shapes.items()
        }


def assert_rescued(model, code, inputs=None, *, build=True, tolerance=1e-5):
    """Returns the graph that a builder gets."""
    checked = check(model.SerializeToString())

    assert checked.report.verdict == "supported", checked.report.blockers
    assert code in {rewrite.code for rewrite in checked.report.rewrites}
    final = checked.graphs.final.model
    for feed in inputs or feeds(model):
        assert_same(answers(ir.to_proto(final), feed), answers(model, feed), tolerance)
    assert not build or build_checked(checked).built
    return final


def assert_left_alone(model):
    report = check(model.SerializeToString()).report

    assert (report.verdict, report.rewrites) == ("unsupported", []), report.rewrites
