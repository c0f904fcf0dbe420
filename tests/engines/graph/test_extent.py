import onnx
import pytest

from engines.errors import UnreadableModel
from engines.graph import intake
from engines.graph.reading import read_proto
from engines.records.files import GraphLimits, ModelFiles
from tests.cases.outsized import chain, nested_branches, nested_functions, passed_branches


@pytest.fixture
def files(tmp_path):
    def files(model, nodes=1_000_000, nesting=32):
        (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return ModelFiles(path, limits=GraphLimits(nodes, nesting))

    return files


@pytest.mark.parametrize(
    ("model", "calls"),
    [(chain(9), 0), (nested_branches(4), 0), (nested_functions(4, 3), 40)],
    ids=["chain", "branches", "functions"],
)
def test_the_count_is_that_of_the_inlined_graph_and_the_calls(files, model, calls):
    nodes = len(list(intake.load(files(model)).model.graph.all_nodes())) + calls

    read_proto(files(model, nodes=nodes))
    with pytest.raises(UnreadableModel, match=rf"limit of {nodes - 1} nodes \(--max-nodes\)"):
        read_proto(files(model, nodes=nodes - 1))


@pytest.mark.parametrize("nest", [nested_branches, nested_functions])
def test_the_nesting_limit_is_exact(files, nest):
    read_proto(files(nest(5), nesting=5))
    with pytest.raises(UnreadableModel, match=r"limit of 4 levels \(--max-nesting\)"):
        read_proto(files(nest(5), nesting=4))


def test_a_function_that_was_met_before_counts_at_its_deepest_call(files):
    model = nested_functions(5)
    model.graph.node.insert(0, onnx.helper.make_node("f3", ["x", "c"], ["t"], domain="local"))

    with pytest.raises(UnreadableModel, match="--max-nesting"):
        read_proto(files(model, nesting=4))


@pytest.mark.parametrize(
    ("model", "count"),
    [(nested_functions(30, 2), "1,610,612,735"), (nested_functions(30, 9), r"over 10\^18")],
    ids=["twice", "nine times"],
)
def test_a_file_that_would_inline_without_end_is_refused(files, model, count):
    with pytest.raises(UnreadableModel, match=f"inlined, the model has {count} nodes"):
        read_proto(files(model))


def test_functions_that_nothing_calls_count_too(files):
    model = nested_functions(9)
    model.graph.node[0].op_type = "f1"

    with pytest.raises(UnreadableModel, match="--max-nodes"):
        read_proto(files(model, nodes=9))


@pytest.mark.parametrize("levels", [31, 32, 33, 200])
def test_nesting_beyond_protobuf_is_named_as_that(files, levels):
    model = nested_branches(levels)

    with pytest.raises(UnreadableModel, match="limit of 30 levels"):
        read_proto(files(model, nesting=30))
    if levels > 31:
        with pytest.raises(UnreadableModel, match="protobuf cannot read it"):
            read_proto(files(model, nesting=1000))


def test_a_function_that_calls_itself_is_malformed(files):
    model = nested_functions(3)
    model.functions[1].node[0].op_type = "f3"

    with pytest.raises(intake.MalformedGraph, match="Cyclic"):
        intake.load(files(model))


def test_a_graph_cannot_be_multiplied_by_passing_it_to_functions(files):
    with pytest.raises(intake.MalformedGraph, match='takes a graph as its attribute "body"'):
        intake.load(files(passed_branches(30)))


def test_a_sparse_tensor_cannot_ask_for_terabytes(files):
    model = chain(1)
    sparse = model.graph.sparse_initializer.add(dims=[2**20, 2**20])
    sparse.values.CopyFrom(onnx.helper.make_tensor("s", onnx.TensorProto.FLOAT, [1], [1]))
    sparse.indices.CopyFrom(onnx.helper.make_tensor("", onnx.TensorProto.INT64, [1], [0]))

    with pytest.raises(intake.MalformedGraph, match="stands for 4,398,046,511,104 bytes"):
        intake.load(files(model))
