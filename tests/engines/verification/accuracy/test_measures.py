"""Which measure an output gets, and what each makes of answers whose difference is known."""

import numpy as np
import pytest

from engines.describing import describe_ports
from engines.inputs.rows import Piece
from engines.records.signature import Signature
from engines.rules import infer
from engines.verification.accuracy.kinds import Kind, kinds_of
from engines.verification.accuracy.measures import Tally
from tests.cases.graphs import graph

RNG = np.random.default_rng(0)
WEIGHTS = {"w": np.ones((4, 4), "f"), "b": np.ones(4, "f"), "k": np.ones((4, 4, 1, 1), "f")}
WEIGHTS["line"] = np.ones((4, 4, 1), "f")
GUESS = Kind("top-1", rivals=(Kind("closeness", has_units=True),))


def kind(text):
    model = graph(text, **WEIGHTS)
    facts = infer(model)
    inputs, outputs = (
        describe_ports(each, facts) for each in (model.graph.inputs, model.graph.outputs)
    )
    (found,) = kinds_of(model, Signature(inputs=inputs, outputs=outputs)).values()
    return found


def measured(kind, expected, actual, **inputs):
    tally = Tally({"y": kind})
    tally.add(Piece(inputs, len(expected)), {"y": np.array(expected)}, {"y": np.array(actual)})
    return tally.record("live", "sample", "test")


@pytest.mark.parametrize(
    ("name", "nodes", "expected"),
    [
        ("logits", "Neg(x)", Kind("top-1")),
        ("embedding", "MatMul(x, w)", Kind("cosine")),
        ("pred_boxes", "Sigmoid(x)", Kind("iou")),
        ("scores", "Sigmoid(x)", Kind("closeness")),
        ("y", "Softmax<axis=1>(x)", Kind("top-1", 1)),
        ("y", "Add(b, product)", GUESS),
        ("direction_probs", "Softmax(x)", Kind("top-1")),
        ("direction_logits", "Neg(x)", Kind("top-1")),
        ("box_logits", "Neg(x)", Kind("iou", rivals=(Kind("top-1"),))),
        ("y", "Add(x, product)", Kind("closeness")),
        ("y", "LayerNormalization(x, b)", Kind("cosine")),
        ("y", "Div(x, length)", Kind("cosine")),
        ("y", "Relu(x)", Kind("closeness")),
    ],
)
def test_an_output_is_known_by_its_name_or_its_last_layer(name, nodes, expected):
    nodes = f"product = MatMul(x, w) length = ReduceL2(x) {name} = {nodes}"

    assert kind(f"(float[n, 4] x) => (float[n, 4] {name}) {{ {nodes} }}") == expected


def test_the_classes_of_a_map_are_its_channels():
    text = "(float[n, 4, h, h] x) => (float[n, 4, h, h] logits) { logits = Conv(x, k) }"

    assert kind(text) == Kind("top-1", 1)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("logits = MatMul(x, w)", Kind("top-1")),
        ("h = MatMul(x, w) g = Add(h, b) logits = Transpose<perm=[0,2,1]>(g)", Kind("top-1", 1)),
        ("h = Conv(x, line) logits = Relu(h)", Kind("top-1", 1)),
        ("h = Conv(x, line) logits = Transpose<perm=[0,2,1]>(h)", Kind("top-1")),
        ("logits = Add(x, x)", Kind("top-1", rivals=(Kind("top-1", 1),))),
    ],
)
def test_the_classes_are_where_their_layer_puts_them(nodes, expected):
    assert kind(f"(float[n, 4, 4] x) => (float[n, 4, 4] logits) {{ {nodes} }}") == expected


def test_labels_must_be_equal():
    found = kind("(float[n, 4] x) => (int64[n, 1] y) { y = ArgMax<axis=1>(x) }")

    assert measured(found, [1, 2, 3, 4], [1, 2, 3, 5]).agreement == 0.75


def test_padding_is_left_out_of_token_scores():
    inputs = "float[n, t, 4] x, int64[n, t] attention_mask"
    found = kind(f"({inputs}) => (float[n, t, 4] logits) {{ logits = Neg(x) }}")
    tokens = np.eye(4)[[[0, 1, 2, 3]]], np.eye(4)[[[0, 3, 0, 0]]]

    assert measured(found, *tokens, attention_mask=np.array([[1, 1, 0, 0]])).agreement == 0.5


def test_a_row_of_nan_agrees_with_nothing():
    expected, actual = [[1.0, 0], [1, 0]], [[1.0, 0], [np.nan, np.nan]]

    for measure in "top-1", "cosine", "closeness":
        assert measured(Kind(measure), expected, actual).agreement == 0.5
        assert measured(Kind(measure), actual, actual).agreement == 1


def test_a_cosine_is_taken_for_each_vector():
    found = measured(Kind("cosine"), [[100.0, 0], [1, 0]], [[100.0, 0], [0.6, 0.8]])

    assert found.agreement == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [([0.0, 0, 2, 2], [1.0, 0, 3, 2]), ([5.0, 5, 2, 2], [6.0, 5, 2, 2])],
    ids=["corners", "centre-and-size"],
)
def test_boxes_are_measured_by_their_overlap(expected, actual):
    assert measured(Kind("iou"), [expected], [actual]).agreement == pytest.approx(1 / 3)


def test_detections_may_come_in_any_order_and_number():
    a, b, c = [10.5, 20.5, 0.9, 1], [90.5, 60.5, 0.8, 0], [40.5, 40.5, 0.3, 1]
    nudged, relabelled = [10.6, 20.4, 0.9, 1], [90.5, 60.5, 0.8, 1]
    found = Kind("matched", is_unordered=True)

    assert measured(found, [a, b], [b, nudged]).agreement == 1
    assert measured(found, [a, b], [b, a, c]).agreement == 0.8
    assert measured(found, [a, b], [a, relabelled]).agreement == 0.5
    assert measured(found, [a, b], np.zeros((0, 4))).agreement == 0


def test_what_only_one_side_has_counts_as_wrong():
    assert measured(Kind("equal"), [1, 2, 3, 4], [1, 2, 3]).agreement == 0.75


@pytest.mark.parametrize(("scale", "offset"), [(1.2, 0), (1, 0.2)])
def test_a_regression_that_looks_like_scores_is_not_flattered(scale, offset):
    values = RNG.normal(size=(500, 3))

    found = measured(GUESS, values, values * scale + offset)

    assert (found.measure, found.agreement) == ("closeness", pytest.approx(0.8, abs=0.02))


def test_a_regressions_large_column_does_not_hide_the_others():
    expected = RNG.normal(size=(50, 4)) + np.array([1000, 0, 0, 0])

    assert measured(GUESS, expected, expected * [1, -1, -1, -1]).agreement == 0.25


def test_what_may_be_scores_or_a_regression_gets_the_lower_figure():
    assert measured(GUESS, [[4.0, 3, 0]], [[4.0, 0, 0]]).agreement == pytest.approx(0.4)
    assert measured(GUESS, [[4.0, 3.9]], [[3.9, 4.0]]).agreement == 0
