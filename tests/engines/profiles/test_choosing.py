import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

from engines.errors import BadOptions
from engines.graph import intake
from engines.profiles import choose_ranges, declare_ranks
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.targets import TARGETS
from engines.rules import infer
from tests.cases.field import CASES
from tests.cases.graphs import graph

PAIR = "(float[n, s] a, float[n, s] b, float[3] c) => (float[n, s] y) { y = Add(a, b) }"
PREFIX = """(float[2, 4] x, int64[1] length) => (float[2, ?] y) {
    [prefix] y = Slice(x, start, length, axis) }"""
RESHAPE = "(float[n, 4] x, int64[2] shape) => (float[?, ?] y) { [fold] y = Reshape(x, shape) }"


def choose(model, target="tensorrt-rtx", samples=(), **options):
    model = graph(model) if isinstance(model, str) else model
    return choose_ranges(model, infer(model), Options.parse(options), TARGETS[target], samples)


def corners(ranges, name, profile=0):
    found = ranges.profiles[profile][name]
    return found.min, found.opt, found.max


def errors(ranges):
    return [finding for finding in ranges.findings if finding.severity == "error"]


def run_at_every_corner(model, ranges):
    session = ort.InferenceSession(ir.to_proto(model).SerializeToString())
    for corner in "min", "opt", "max":
        shapes = {name: getattr(each, corner) for name, each in ranges.profiles[0].items()}
        session.run(None, {name: np.zeros(shape, np.float32) for name, shape in shapes.items()})


def values(low, usual, high):
    return {"values": {"min": low, "opt": usual, "max": high}}


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[n, 3] x", ([1, 3], [8, 3], [32, 3])),
        ("float[?, ?] x", ([1, 1], [8, 128], [32, 2048])),
        ("float[time, batch] x", ([1, 1], [128, 8], [2048, 32])),
        ("float[1, 3, ?, ?] x", ([1, 3, 32, 32], [1, 3, 224, 224], [1, 3, 2048, 2048])),
        ("float[1, ?, ?, 3] x", ([1, 32, 32, 3], [1, 224, 224, 3], [1, 2048, 2048, 3])),
        ("float[1, past, 8] x", ([1, 0, 8], [1, 128, 8], [1, 2048, 8])),
        ("float[1, sequence_length] input_values", ([1, 1], [1, 16_000], [1, 480_000])),
        ("float[?] waveform", ([1], [16_000], [480_000])),
        ("float[1, 80, time] audio_signal", ([1, 80, 1], [1, 80, 128], [1, 80, 3072])),
        ("int64[1, length] audio_codes", ([1, 1], [1, 128], [1, 2048])),
        ("float[2, 3] x", ([2, 3],) * 3),
        ("float x", ([],) * 3),
    ],
)
def test_defaults_suit_what_an_axis_is_for(declared, expected):
    name = declared.split()[-1]

    ranges = choose(f"({declared}) => (y) {{ y = Abs({name}) }}")

    assert corners(ranges, name) == expected
    assert ranges.given == {}


def test_a_note_says_which_defaults_were_taken_and_how_to_set_them():
    (note,) = choose(PAIR, dim="n:4").findings

    assert (note.severity, note.code) == ("note", "default-profile")
    assert '"s:1:128:2048"' in note.message
    assert '"n:' not in note.message
    assert 'dim="s:1:128:2048"' in note.fix


def test_there_is_no_note_where_no_default_binds():
    assert choose(PAIR, dim=["n:4", "s:1:2:3"]).findings == []
    assert choose(PAIR, "cpu").findings == []


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("text", "weights", "expected"),
    [
        pytest.param(
            "(float[n, k] x) => (float[] y) { y = MatMul(x, w) }",
            {"w": ones(5000, 2)},
            {"x": ([1, 5000], [8, 5000], [32, 5000])},
            id="a size that weights fix",
        ),
        pytest.param(
            "(float[n] x) => (float[] y) { y = Add(x, w) }",
            {"w": ones(5)},
            {"x": ([1], [5], [5])},
            id="a broadcast with a constant",
        ),
        pytest.param(
            "(float[n, 2] x, float[2, m] z) => (float[] y) { y = MatMul(z, x) }",
            {},
            {"x": ([1, 2], [8, 2], [32, 2]), "z": ([2, 1], [2, 8], [2, 32])},
            id="two symbols that must be equal",
        ),
        pytest.param(
            "(float[1, 1, h, 50] x) => (float[] y) { y = Conv(x, w) }",
            {"w": ones(1, 1, 41, 1)},
            {"x": ([1, 1, 41, 50], [1, 1, 224, 50], [1, 1, 2048, 50])},
            id="a kernel that must fit",
        ),
        pytest.param(
            "(float[1, s] x) => (float[] y) { y = Reshape(x, shape) }",
            {"shape": np.array([-1, 100])},
            {"x": ([1, 100], [1, 100], [1, 2000])},
            id="a size that must divide",
        ),
        pytest.param(
            """(float[1, mask_length] mask, float[1, s] x, float[1, p] earlier) => (float[] y) {
                all = Concat<axis = 1>(earlier, x)  y = Concat<axis = 0>(all, mask) }""",
            {},
            {"earlier": ([1, 0], [1, 128], [1, 2048]), "mask": ([1, 1], [1, 256], [1, 4096])},
            id="a mask over history and sequence",
        ),
    ],
)
def test_defaults_bend_to_what_the_graph_takes(text, weights, expected):
    model = graph(text, **weights)

    ranges = choose(model)

    assert {name: corners(ranges, name) for name in expected} == expected
    assert errors(ranges) == []
    run_at_every_corner(model, ranges)


def test_an_image_gets_sizes_at_which_the_skip_connections_of_a_u_net_line_up():
    text = """(float[1, 1, h, w] x) => (float[] y) {
        small = MaxPool<kernel_shape = [3, 3], strides = [48, 48], pads = [1, 1, 1, 1]>(x)
        large = Resize(small, , scales)  y = Concat<axis = 1>(x, large) }"""
    model = graph(text, scales=np.float32([1, 1, 48, 48]))

    ranges = choose(model)

    assert [shape[2:] for shape in corners(ranges, "x")] == [[48] * 2, [240] * 2, [2064] * 2]
    run_at_every_corner(model, ranges)


def test_history_starts_at_one_where_the_graph_cannot_take_none():
    text = "(float[1, 1, past] x) => (float[] y) { y = MaxPool<kernel_shape = [1]>(x) }"

    assert corners(choose(text), "x")[0] == [1, 1, 1]


def test_the_batch_gives_way_first_to_the_bound_on_bytes():
    text = "(float[n, s, 1] x) => (float[] y) { y = Expand(x, wide) }"

    def largest(width):
        return corners(choose(graph(text, wide=np.array([1, 1, width]))), "x")[2]

    assert largest(2**12) == [32, 2048, 1]
    assert largest(2**14) == [8, 2048, 1]
    assert largest(40_000) == [4, 1536, 1]
    assert largest(2**16) == [2, 1536, 1]
    assert largest(2**18) == [1, 1024, 1]
    assert largest(2**22) == [1, 64, 1]


@pytest.mark.download
def test_the_default_sequence_of_minilm_stops_at_its_position_table(minilm_path):
    model = intake.load(ModelFiles(minilm_path)).model

    assert corners(choose(model), "input_ids") == ([1, 1], [8, 128], [32, 512])
    (error,) = errors(choose(model, dim="sequence_length:1:128:513"))
    assert error.node == "/embeddings/Add_1"
    assert "sequence_length = 512" in error.fix


def test_a_dim_sets_every_input_that_has_it():
    ranges = choose(PAIR, dim=["n:2:3:4", "s:7"])

    assert corners(ranges, "a") == corners(ranges, "b") == ([2, 7], [3, 7], [4, 7])
    assert corners(ranges, "c") == ([3],) * 3
    assert ranges.given == {"a": [0, 1], "b": [0, 1]}


def test_a_dim_goes_by_the_name_in_the_file_or_by_its_alias():
    model = graph('(float["rows: all", 2] x) => (float[] y) { y = Abs(x) }')
    (alias,) = infer(model).symbols

    for name in "rows: all", alias:
        assert corners(choose(model, dim=f"{name}:1:2:3"), "x") == ([1, 2], [2, 2], [3, 2])


@pytest.mark.parametrize(
    ("options", "expected", "given"),
    [
        ({"max_shapes": "a:4x-1"}, ([1, 1], [4, 128], [4, 2048]), [0]),
        ({"max_shapes": "a:4x1000"}, ([1, 1], [4, 128], [4, 1000]), [0, 1]),
        ({"min_shapes": "a:64x2"}, ([64, 2], [64, 128], [64, 2048]), [0, 1]),
        ({"opt_shapes": "a:64x2"}, ([1, 1], [64, 2], [64, 2048]), None),
        ({"min_shapes": "a:0x2", "max_shapes": "b:2x2"}, ([0, 2], [2, 2], [2, 2]), [0, 1]),
        ({"max_shapes": "a:4x9", "dim": "n:2:3:4"}, ([2, 1], [3, 9], [4, 9]), [0, 1]),
    ],
)
def test_shapes_that_are_left_out_follow_from_those_given(options, expected, given):
    ranges = choose(PAIR, **options)

    assert corners(ranges, "a") == corners(ranges, "b") == expected
    assert ranges.given.get("b") == given


def test_a_given_size_carries_over_to_a_symbol_that_the_graph_ties_to_it():
    text = "(float[m, 2] a, float[n, 2] b) => (float[] y) { y = Concat<axis = 1>(a, b) }"

    ranges = choose(text, dim="n:40:50:60")

    assert corners(ranges, "a") == ([40, 2], [50, 2], [60, 2])
    assert ranges.given == {"b": [0]}


def test_several_profiles_are_each_filled_in():
    small = {"a": {"min": [1, 1], "opt": [1, 8], "max": [2, 16]}}

    ranges = choose(PAIR, profiles=[small, {"b": {"min": [3, 17], "max": [4, 64]}}])

    assert corners(ranges, "b", 0) == ([1, 1], [1, 8], [2, 16])
    assert corners(ranges, "a", 1) == ([3, 17], [4, 64], [4, 64])


def test_an_axis_is_bounded_only_if_every_profile_bounds_it():
    assert choose(PAIR, profiles=[{"a": {"max": [2, 2]}}, {}]).given == {}


def test_the_profiles_of_a_report_can_be_sent_back():
    first = choose(PAIR).profiles
    sent = [{name: each.model_dump() for name, each in first[0].items()}]

    assert choose(PAIR, profiles=sent).profiles == first


def test_shapes_give_a_rank_to_an_input_that_has_none():
    text = "(float[] x) => (float[] y) { y = Abs(x) }"

    assert choose(text).profiles == [{}]
    assert corners(choose(text, max_shapes="x:4x6"), "x") == ([1, 1], [4, 6], [4, 6])


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, None),
        ({"min_shapes": "x:1x6", "max_shapes": "x:4x6"}, [None, 6]),
        ({"max_shapes": "x:4x6"}, [None, None]),
        ({"dim": "x_0:1:2:4"}, [None, None]),
    ],
)
def test_the_graph_is_given_the_rank_that_the_ranges_rest_on(options, shape):
    model = graph("(float[] x) => (float[] y) { y = Transpose<perm = [1, 0]>(x) }")

    declare_ranks(model, Options.parse(options))

    assert model.graph.inputs[0].shape == (shape and ir.Shape(shape))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": "batch:1"}, 'names "batch", but the dynamic dims are "n", "s"'),
        ({"max_shapes": "x:1x1"}, 'given for "x", but the inputs are "a", "b", "c"'),
        ({"profiles": [{"x": {}}]}, 'the inputs are "a", "b", "c"'),
        ({"max_shapes": "a:1"}, "expected 2 axes, and got 1"),
        ({"opt_shapes": "c:4"}, "axis 0 is fixed at 3"),
        ({"max_shapes": "a:2x2,b:3x2"}, '2 for axis 0 of "a" and 3 for axis 0 of "b"'),
        ({"max_shapes": "a:2x2", "dim": "n:3"}, '3 for dim "n" and 2 for axis 0 of "a"'),
        ({"min_shapes": "a:5x1", "max_shapes": "b:4x1"}, "has min 5 and .* has max 4"),
        ({"profiles": [{"c": values([1] * 3, [1] * 3, [1] * 3)}]}, "only an INT32 or INT64"),
    ],
)
def test_an_option_that_does_not_match_the_model_is_refused_with_what_exists(options, message):
    with pytest.raises(BadOptions, match=message):
        choose(PAIR, **options)


@pytest.mark.parametrize("target", ["tensorrt-rtx", "cpu"])
def test_a_range_that_the_graph_cannot_take_is_one_error_on_the_first_node_at_fault(target):
    text = """(float[n, k] x) => (float[] y, float[] z) {
        [first] y = MatMul(x, w)  [second] z = MatMul(x, w) }"""

    ranges = choose(graph(text, w=ones(4, 2)), target, dim="k:4:4:6")

    (error,) = errors(ranges)
    assert (error.code, error.node, error.op) == ("profile-does-not-fit", "first", "MatMul")
    assert "k = 6" in error.message
    assert "k = 4" in error.fix
    assert corners(ranges, "x") == ([1, 4], [8, 4], [32, 6])


def test_a_default_that_no_constraint_rules_out_is_still_tried_out():
    text = "(float[3, 3] x, int64[n, k] i) => (float[] y) { [pick] y = GatherND(x, i) }"

    assert [error.node for error in errors(choose(text))] == ["pick"]
    assert errors(choose(text, dim="k:2")) == []


def test_many_sizes_that_depend_on_each_other_are_all_found():
    text = """(float[?, ?, ?] x, float[?, ?, ?] w, float[?, ?, ?] r) => (float[] y) {
        y = LSTM<hidden_size = 7>(x, w, r) }"""

    ranges = choose(text)

    assert errors(ranges) == []
    assert corners(ranges, "r") == ([1, 28, 7],) * 3


def prefix():
    return graph(PREFIX, start=np.array([0]), axis=np.array([1]))


def test_a_shape_tensor_needs_values_for_tensorrt_but_not_for_the_cpu():
    ranges = choose(prefix())

    (error,) = errors(ranges)
    assert (error.code, error.node) == ("shape-tensor-without-values", "prefix")
    assert set(ranges.profiles[0]) == {"x", "length"}
    assert choose(prefix(), "cpu").findings == []


def test_the_values_of_a_shape_tensor_reach_the_profile():
    ranges = choose(prefix(), profiles=[{"length": values([1], [2], [4])}])

    assert ranges.findings == []
    assert ranges.profiles[0]["length"].values.max == [4]


@pytest.mark.parametrize(
    ("given", "message"),
    [(values([1, 1], [2], [4]), "expected 1 in min, but got 2"), (values([3], [2], [4]), "3, 2")],
)
def test_malformed_values_are_refused(given, message):
    with pytest.raises(BadOptions, match=message):
        choose(prefix(), profiles=[{"length": given}])


def test_default_shapes_follow_the_values_of_a_shape_tensor():
    ranges = choose(RESHAPE, profiles=[{"shape": values([2, 2], [4, 3], [10, 4])}])

    assert errors(ranges) == []
    assert corners(ranges, "x") == ([1, 4], [3, 4], [10, 4])


@pytest.mark.parametrize("rows", ["n", "2"])
def test_values_that_the_graph_cannot_take_are_an_error(rows):
    profile = {"shape": values([2, 4], [2, 4], [3, 4]), "x": {"min": [2, 4], "max": [2, 4]}}

    (error,) = errors(choose(RESHAPE.replace("[n,", f"[{rows},"), profiles=[profile]))

    assert (error.code, error.node) == ("profile-does-not-fit", "fold")


def test_for_the_dla_the_batch_defaults_to_one_where_that_makes_the_model_static():
    def batches(target="orin-10", **options):
        return [shape[0] for shape in corners(choose(PAIR, target, **options), "a")]

    assert batches(placement="dla-only", dim="s:4") == [1, 1, 1]
    assert batches(placement="dla-only", dim="s:4", opt_shapes="a:2x4") == [2, 2, 2]
    assert batches(placement="dla-only", dim=["s:4", "n:1:2:3"]) == [1, 2, 3]
    assert batches(placement="dla-prefer") == [1, 8, 32]
    assert batches("tensorrt-11", placement="dla-prefer", dim="s:4") == [1, 8, 32]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_default_ranges_take_the_requests_of_the_field_cases(case):
    (profile,) = choose(intake.from_proto(case.model()).model).profiles

    for inputs, _ in case.requests:
        for name, array in inputs.items():
            low, high = profile[name].min, profile[name].max
            if array.shape[:1] != (0,):  # No default range has an empty batch.
                assert all(np.less_equal(low, array.shape) & np.less_equal(array.shape, high))


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("head", "weights", "side"),
    [
        ("r = Reshape(c, rows)  y = Add(r, positions)", {"positions": ones(37 * 37)}, 518),
        ("r = Reshape(c, rows)  y = Add(r, positions)", {"positions": ones(24 * 24)}, 336),
        ("r = Flatten(c)  y = MatMul(r, fc)", {"fc": ones(4 * 4, 2)}, 69),
    ],
)
def test_an_image_with_a_fixed_number_of_patches_is_square(head, weights, side):
    text = f"(float[1, 1, h, w] x) => (y) {{ c = Conv<strides = [14, 14]>(x, k)  {head} }}"
    model = graph(text, k=ones(1, 1, 14, 14), rows=np.array([1, -1]), **weights)

    ranges = choose(model)

    assert (errors(ranges), corners(ranges, "x")[1]) == ([], [1, 1, side, side])


def test_unnamed_axes_that_meet_through_a_broadcast_get_one_size():
    model = graph("""(float[2, ?] a, float[2, ?] b, float[?, 4] c) => (float[] y) {
        s = Add(a, b)  y = MatMul(s, c) }""")

    ranges = choose(model)

    assert errors(ranges) == []
    run_at_every_corner(model, ranges)


@pytest.mark.parametrize(
    ("body", "least"),
    [
        ('y = Pad<mode = "reflect">(x, pads)', 201),
        ("a = Slice(x, one, end, one)  i = ArgMax<axis = 1>(a)  y = Cast<to = 1>(i)", 2),
    ],
)
def test_defaults_meet_what_runtimes_demand_beyond_onnx(body, least):
    constants = {"pads": [0, 200, 0, 200], "one": [1], "end": [2**62]}
    model = graph(f"(float[2, t] x) => (float[] y) {{ {body} }}", **constants)

    ranges = choose(model)

    assert corners(ranges, "x")[0] == [2, least]
    run_at_every_corner(model, ranges)
