"""The default ranges take what such models are really sent."""

import numpy as np
import pytest

from engines.records.signature import misfit
from tests.cases.graphs import graph
from tests.engines.profiles.test_choosing import choose, corners, errors, ones, run_at_every_corner

POSITIONS = "n = Shape<start = 1>(x)  count = Squeeze(n)  at = Range(zero, count, one)"
NUMBERS = {"zero": 0, "one": 1, "first": [0], "last": [-1]}


def takes(ranges, **shapes):
    return any(misfit(profile, shapes) is None for profile in ranges.profiles)


def test_a_signal_that_a_strided_convolution_frames_is_audio_whatever_its_names():
    text = """(float[batch, sequence] x, int64[batch, sequence] mask) => (y) {
        sound = Unsqueeze(x, axis)  y = Conv<strides = [5]>(sound, w) }"""

    ranges = choose(graph(text, axis=[1], w=ones(512, 1, 10)))

    assert corners(ranges, "x") == ([1, 10], [4, 16_000], [4, 480_000])


def test_an_image_with_attention_keeps_four_rows_and_its_trained_size():
    text = """(float[n, 3, h, w] x) => (y) { c = Conv<strides = [14, 14]>(x, k)
        r = Reshape(c, heads)  t = Transpose<perm = [0, 1, 3, 2]>(r)  y = MatMul(t, r) }"""

    ranges = choose(graph(text, k=ones(6, 3, 14, 14), heads=[0, 6, 1, -1]))

    assert corners(ranges, "x")[2] == [4, 3, 768, 768]


@pytest.mark.parametrize("rows", [448, 8192])
@pytest.mark.parametrize(
    "lookup",
    [
        "y = Gather(table, at)",
        "a = Unsqueeze(at, first)  b = Tile(a, twice)  c = Unsqueeze(b, last)"
        "  y = GatherND(table, c)",
        "a = Unsqueeze(at, last)  b = Transpose(a)  c = Transpose(b)  y = GatherElements(table, c)",
        "a = Slice(table, first, n)  b = Transpose(a)  y = Add(x, b)",
    ],
)
def test_a_sequence_ends_where_its_table_of_positions_does(lookup, rows):
    text = f"(float[1, s] x) => (y) {{ {POSITIONS}  {lookup} }}"
    model = graph(text, table=ones(rows, 1), twice=[2, 1], **NUMBERS)

    ranges = choose(model)

    assert corners(ranges, "x")[2] == [1, rows]
    run_at_every_corner(model, ranges)


def test_positions_that_count_the_tokens_end_with_the_table_as_robertas_do():
    text = """(int64[1, s] mask) => (y) {
        a = CumSum(mask, one)  b = Mul(a, mask)  c = Add(b, one)  y = Gather(table, c) }"""

    assert corners(choose(graph(text, table=ones(514, 2), one=1)), "mask")[2] == [1, 512]
    assert corners(choose(graph(text, table=ones(8, 2), one=1)), "mask")[2] == [1, 2048]


def test_a_size_that_fits_only_now_and_then_is_no_limit():
    text = """(float[1, 1, s] x) => (y) { p = Pad(x, pads)
        a = MaxPool<kernel_shape = [3], strides = [3]>(p)  b = Tile(a, thrice)
        y = Concat<axis = 1>(p, b) }"""

    ranges = choose(graph(text, pads=[0, 0, 0, 0, 0, 1], thrice=[1, 1, 3]))

    assert corners(ranges, "x")[2] == [1, 1, 2048]


def test_a_decoder_that_is_sent_its_positions_takes_any_split_of_them():
    text = """(int64[1, s] position_ids, float[1, past, 2] cache, bool[1, total] mask) => (y, z) {
        new = Gather(table, position_ids)  y = Concat<axis = 1>(cache, new)
        n = Shape<start = 1, end = 2>(y)  count = Squeeze(n)  at = Range(zero, count, one)
        column = Unsqueeze(at, last)  row = Mul(column, zero)
        pairs = Concat<axis = -1>(row, column)  z = GatherND(mask, pairs) }"""
    model = graph(text, table=ones(1024, 2), **NUMBERS)

    (profile,) = choose(model).profiles

    assert [each.max[1] for each in profile.values()] == [1024, 1023, 2047]
    (error,) = errors(choose(model, dim=["s:8", "past:8", "total:15"]))
    assert "needs total >= past + s" in error.message


def test_a_past_and_new_tokens_that_share_a_limit_can_each_have_all_of_it():
    text = f"""(float[1, s] new, float[1, past] cache) => (y) {{
        x = Concat<axis = 1>(cache, new)  {POSITIONS}  y = Gather(table, at) }}"""
    model = graph(text, table=ones(1024), **NUMBERS)

    ranges = choose(model)

    assert errors(ranges) == []
    for past, new in (0, 1024), (1023, 1), (512, 512):
        assert takes(ranges, cache=(1, past), new=(1, new))
    assert all(each["cache"].max[1] + each["new"].max[1] <= 1024 for each in ranges.profiles)
    assert len(choose(model, dim="s:1").profiles) == 1


@pytest.mark.parametrize("body", ["y = Add(x, state)", "y = Concat<axis = 0>(x, state)"])
def test_an_unnamed_axis_of_a_state_is_the_batch_that_it_is_tied_to(body):
    model = graph(f"(float[2, batch, 4] x, float[2, ?, 4] state) => (y) {{ {body} }}")

    assert corners(choose(model), "state") == ([2, 1, 4], [2, 8, 4], [2, 32, 4])
    assert corners(choose(model, "orin-10", placement="dla-only"), "state") == ([2, 1, 4],) * 3


def test_a_recurrence_tells_which_unnamed_axis_is_the_batch():
    text = """(float[?, ?, 4] x, float[1, ?, 2] state) => (y) {
        y = RNN<hidden_size = 2>(x, w, r, , , state) }"""

    ranges = choose(graph(text, w=ones(1, 2, 4), r=ones(1, 2, 2)))

    assert [corners(ranges, name)[2] for name in ("x", "state")] == [[2048, 32, 4], [1, 32, 2]]


def branching(then, condition="c = Not(flag)", **weights):
    text = f"""(float[1, 2, s] x, bool flag) => (y) {{ {condition}
        y = If<then_branch = a () => (t) {{ [inner] k = {then}  t = ReduceMax(k) }},
               else_branch = b () => (e) {{ e = ReduceMax(x) }}>(c) }}"""
    return graph(text, **weights)


def test_what_a_branch_needs_bounds_the_defaults_and_a_range_that_is_given():
    model = branching("Conv(x, w)", w=ones(1, 2, 200))

    assert corners(choose(model), "x") == ([1, 2, 200], [1, 2, 200], [1, 2, 2048])
    (error,) = errors(choose(model, dim="s:1:256:512"))
    assert (error.node, "s = 200" in error.fix) == ("inner", True)
    assert errors(choose(model, "cpu", dim="s:1:256:512")) == []


def test_a_branch_that_is_chosen_for_one_size_leaves_the_others_in_range():
    condition = "n = Shape<start = 2>(x)  c = Equal(n, trained)"

    ranges = choose(branching("Add(x, w)", condition, w=ones(16), trained=[16]))

    assert corners(ranges, "x") == ([1, 2, 1], [1, 2, 16], [1, 2, 2048])


def test_what_the_body_of_a_loop_needs_bounds_the_defaults():
    text = """(float[1, 2, s] x, int64 trips) => (y) {
        y = Loop<body = b (int64 i, bool go) => (more, each) {
            more = Identity(go)  each = Conv(x, w) }>(trips, yes) }"""

    assert corners(choose(graph(text, w=ones(1, 2, 20), yes=True)), "x")[0] == [1, 2, 20]


def sampled(model, *shapes, **options):
    samples = [{"x": np.broadcast_to(np.float32(0), shape)} for shape in shapes]
    return choose(model, samples=samples, **options)


IMAGES = "(float[n, 3, h, w] x) => (y) { y = Abs(x) }"


def test_the_range_grows_to_every_sample_and_the_batch_pays():
    ranges = sampled(IMAGES, (1, 3, 8, 64), (2, 3, 3000, 4000))

    assert corners(ranges, "x") == ([1, 3, 8, 32], [4, 3, 224, 224], [4, 3, 3000, 4000])
    assert ranges.given == {}


def test_samples_that_no_one_range_can_afford_get_a_profile_each():
    shapes = (1, 3, 40, 20_000), (1, 3, 20_000, 40), (1, 3, 224, 224)

    ranges = sampled(IMAGES, *shapes)

    assert len(ranges.profiles) == 3
    assert all(takes(ranges, x=shape) for shape in shapes)


def test_a_sample_moves_no_bound_of_the_users_or_of_the_graphs():
    product = graph("(float[n, k] x) => (y) { y = MatMul(x, w) }", w=ones(4, 2))

    assert sampled(product, (1, 5)).profiles == choose(product).profiles
    bounded = sampled(IMAGES, (1, 3, 3000, 3000), dim="h:64")
    assert bounded.profiles == choose(IMAGES, dim="h:64").profiles


def test_axis_0_grows_to_a_long_list_but_not_to_a_set_of_images():
    boxes = sampled("(float[n, 4] x) => (y) { y = Softmax<axis = 0>(x) }", (5000, 4))

    assert corners(boxes, "x") == ([1, 4], [8, 4], [5000, 4])
    assert sampled(IMAGES, (264, 3, 224, 224)).profiles == choose(IMAGES).profiles
