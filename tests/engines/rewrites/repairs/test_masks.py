"""`x[mask] = value`, in the forms that PyTorch's two exporters give it."""

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.exports import assert_left_alone, assert_rescued, feeds

PORTS = """(float[n,3,4] x, float[n,3,4] y) => (float[] z) <float nil={0}, float nine={9},
    float[4] row={1,2,3,4}, int64 i0={0}, int64 i1={1}, int64[1] v0={0},
    int64[1] v1={1}, int64[1] v2={2}, int64[1] v3={3}, int64[1] last={-1}, int64[2] upright={-1,1},
    int64[3] ones={1,1,1}>"""
FIND = "m = Less(x, nil)  nz = NonZero(m)  at = Transpose(nz) "
COUNT = "f = Reshape(m, last)  c = Cast<to=7>(f)  k = ReduceSum(c) "
ROWS = f"""g = Gather<axis=2>(x, i0)  m = Less(g, nil)  u = Unsqueeze(m, last)  s = Shape(x)
    e = Expand(u, s)  nz = NonZero(e)  at = Transpose(nz)  {COUNT}
    tail = Slice(s, v2, v3)  size = Concat<axis=0>(k, tail) """
CUT = "flat = Reshape(v, last)  k = Shape<end=1>(at)  w = Slice(flat, v0, k) "
STRETCH = "long = Expand(v, {})  w = Reshape(long, last) "
PUT = "z = ScatterND(x, at, w)"
COLUMNS = """a, b, c = Split<axis=1>(at, ones)  s = Squeeze(b, v1)  again = Unsqueeze(s, last)
    joined = Concat<axis=-1>({})  k = Shape(s)  w = Expand(nine, k)  z = ScatterND(x, joined, w)"""
ACROSS = """p = Gather(y, i0)  g = Gather<axis=1>(p, i0)  m = Less(g, nil)  nz = NonZero(m)
    s = Shape(x)  n = Gather(s, i0)  all = Range({}, n, i1)  up = Reshape(all, upright)
    both = Add(up, nz)  grid = Shape(both)  a = Expand(up, grid)  b = Expand(nz, grid)
    a1 = Unsqueeze(a, last)  b1 = Unsqueeze(b, last)  at = Concat<axis=-1>(a1, b1)
    tail = Slice(s, v2, v3)  size = Concat<axis=0>(grid, tail)  w = Expand(nine, size) """

ASSIGNMENTS = {
    "x[m] = 9": FIND + COUNT + "v = Identity(nine) " + STRETCH.format("k") + PUT,
    "accumulate": FIND + COUNT + 'w = Expand(nine, k)  z = ScatterND<reduction="add">(x, at, w)',
    "x[m] = log(-x[m]) * y[m]": FIND
    + "a = GatherND(x, at)  b = Neg(a)  l = Log(b)  c = GatherND(y, at)  v = Mul(l, c) "
    + CUT
    + PUT,
    "x[rows] = row": ROWS + "v = Identity(row) " + STRETCH.format("size") + PUT,
    "x[rows] = y[rows]": ROWS
    + "some = NonZero(m)  there = Transpose(some)  v = GatherND(y, there) "
    + STRETCH.format("size")
    + PUT,
    "masked_scatter": FIND + "v = Identity(y) " + CUT + PUT,
    "masked_scatter of a repeated row": FIND + "s = Shape(x)  v = Expand(row, s) " + CUT + PUT,
    "x[torch.where(m)] = 9": FIND + COLUMNS.format("a, again, c"),
    "x[:, m] = 9": ACROSS.format("i0") + PUT,
}
OTHERS = {
    "values from the places of another mask": FIND
    + "turned = Neg(x)  o = Greater(turned, nil)  onz = NonZero(o)  there = Transpose(onz) "
    + f"w = GatherND(y, there) {PUT}",
    "values that depend on each other": f"{FIND} a = GatherND(x, at)  w = CumSum(a, i0) {PUT}",
    "coordinates in another order": FIND + COLUMNS.format("a, a, c"),
    "a range that starts at 1": ACROSS.format("i1") + PUT,
    "an integer division, which the mask may guard": FIND
    + f"a = GatherND(x, at)  i = Cast<to=7>(a)  d = Div(i1, i)  w = Cast<to=1>(d) {PUT}",
}


@pytest.mark.rtx
@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_an_assignment_becomes_a_where(name):
    model = proto(f"{PORTS} {{ {ASSIGNMENTS[name]} }}")
    some, more = feeds(model)
    none, every = ({k: sign * np.abs(v) for k, v in more.items()} for sign in (1, -1))

    assert_rescued(model, "masked-with-where", [some, more, none, every])


def test_values_of_a_dynamic_length_are_dealt_out_or_else_repeated():
    ports = PORTS.replace("float[n,3,4] y", "float[k] v")
    model = proto(f"{ports} {{ {FIND} {COUNT} {STRETCH.format('k')} {PUT} }}")
    x = np.float32([1, -1, -1, 1] * 3).reshape(1, 3, 4)
    inputs = [{"x": x, "v": np.arange(size, dtype="f") + 5} for size in (1, 6)]

    assert_rescued(model, "masked-with-where", inputs, build=False)


@pytest.mark.parametrize("name", OTHERS)
def test_what_only_looks_like_one_stays(name):
    assert_left_alone(proto(f"{PORTS} {{ {OTHERS[name]} }}"))
