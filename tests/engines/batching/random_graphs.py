"""Small graphs that shuffle, merge and split the batch axis, and work along axes by chance.

Every fixed size is 1, 2 or 3, as is the batch, so that wrong axes still fit together.
"""

import random

import numpy as np

from engines.graph import intake
from engines.records.report import has_errors
from engines.rules import infer
from tests.cases.graphs import proto

# {a} is the last tensor and {b} any; {k} is an axis of {a}, and {w} a weight of any shape.
STEPS = [
    *["{y} = Transpose<perm={perm}>({a})"] * 4,
    *["{y}s = Concat<axis=0>({sizes})  {y} = Reshape({a}, {y}s)"] * 8,
    "{y} = Flatten<axis={k}>({a})",
    "{y} = Unsqueeze({a}, v{k})",
    "{y} = Squeeze({a}, v{k})",
    "{y} = Squeeze({a})",
    *["{y} = Add({a}, {b})", "{y} = Mul({a}, {w})", "{y} = Softmax<axis={k}>({a})"] * 2,
    "{y} = CumSum({a}, s{k})",
    "{y} = ReduceSum<keepdims={flag}>({a}, v{k})",
    "{y}m = ReduceMax({a}, v{k})  {y} = Sub({a}, {y}m)",
    "{y}i = ArgMax<axis={k}>({a})  {y} = GatherElements<axis={j}>({a}, {y}i)",
    "{y}i = ArgMax<axis={k}, keepdims=0>({a})  {y} = Gather<axis={flag}>({w}, {y}i)",
    "{y}, {y}i = TopK<axis={k}>({a}, v1)",
    "{y} = LayerNormalization<axis={k}>({a}, {w})",
    "{y} = MatMul({a}, {w})",
    "{y} = MatMul({w}, {a})",
    "{y} = MatMul({a}, {b})",
    "{y} = Gemm<transA={flag}>({a}, {w}, {b})",
    '{y} = Einsum<equation="{equation}">({a}, {b})',
    "{y} = Conv({a}, {w})",
    "{y} = GlobalMaxPool({a})",
    "{y} = Concat<axis={k}>({a}, {b})",
    "{y}, {y}r = Split<axis={k}, num_outputs=2>({a})",
    "{y} = Gather<axis={k}>({a}, {index})",
    "{y} = Slice({a}, {start}, {end}, v{k})",
    "{y} = Slice({a}, last, never, v{k}, last)",
    "{y} = Pad({a}, {pads}, , v{k})",
    "{y} = Trilu({a})",
    "{y}s = Concat<axis=0>({each})  {y} = Tile({a}, {y}s)",
    "{y}s = Concat<axis=0>({each})  {y} = Expand({a}, {y}s)",
    "{y}s = Shape({a})  {y}e = Expand({w}, {y}s)  {y} = Concat<axis={k}>({a}, {y}e)",
    "{y}s = Shape({a})  {y}d = Gather({y}s, s{k})  {y}f = Cast<to=1>({y}d)  {y} = Div({a}, {y}f)",
    "{y}r = Range(s0, count, s1)  {y} = Gather<axis={k}>({a}, {y}r)",
    "{y}r = Range(s0, count, s1)  {y}f = Cast<to=1>({y}r)  {y} = Add({a}, {y}f)",
    "{y}r = Range(s0, count, s1)  {y}m = Mul({y}r, s{j})  {y}i = Add({y}m, {index})"
    "  {y}f = Reshape({a}, last)  {y} = Gather({y}f, {y}i)",
    "{y}c = Greater({size}, v1)  {y} = If({y}c)"
    " <then_branch = t () => ({y}t) {{ {y}t = Neg({a}) }},"
    " else_branch = e () => ({y}e) {{ {y}e = Abs({b}) }}>",
    "{y} = Loop(s2, , {a}) <body = b (int64 {y}i, bool {y}c, {y}h) => (bool {y}d, {y}n) {{"
    " {y}d = Identity({y}c)  {y}t = Transpose<perm={perm}>({y}h)  {y}n = Add({y}t, {b}) }}>",
    "{y} = Scan({a}) <num_scan_inputs=1, scan_input_axes=[{k}], scan_output_axes=[{j}], body ="
    " b ({y}e) => ({y}o) {{ {y}o = Softmax<axis={flag}>({y}e) }}>",
]
_EQUATIONS = [
    "ij,ij->i",
    "ij,kj->ik",
    "...i,...i",
    "ijk,ikl->ijl",
    "ijk,jik->ik",
    "i...,i...->...",
    "ij,jk",
]
_CONSTANTS = {
    **{f"s{i}": np.int64(i) for i in range(7)},
    **{f"v{i}": np.int64([i]) for i in range(7)},
    "last": np.int64([-1]),
    "never": np.int64([-(2**40)]),
    "all": np.int64([2**62]),
    "none": np.int64([0, 0]),
    "shift": np.int64([1, -1]),
    "grow": np.int64([1, 0]),
}
_START = "size = Shape<end=1>(x)  count = Squeeze(size, v0)  twice = Mul(size, v2)"
# Whatever came of it is handed back as rows, so that only the numbers can tell.
_END = "rows = Concat<axis=0>(size, last)  y = Reshape({}, rows)"


def try_random_graph(seed, tally):
    model, shape = random_graph(seed)
    rng = np.random.default_rng(seed)
    feeds = [{"x": rng.standard_normal((rows, *shape), np.float32)} for rows in (2, 3)]
    tally.add(f"seed {seed}", model, feeds, ["x"])


def random_graph(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    shape = choose.choices((1, 2, 2, 3), k=choose.randint(1, 3))
    ranks, lines, weights = {"x": len(shape) + 1}, [_START], dict(_CONSTANTS)

    def build(*more):
        text = "\n".join([*lines, *more])
        used = {name: value for name, value in weights.items() if name in text}
        return proto(f"(float[n,{str(shape)[1:-1]}] x) => (y) {{ {text} }}", **used)

    wanted = choose.randint(2, 7)
    for index in range(4 * wanted):
        y, w = f"t{index}_", f"w{index}_"
        weights[w] = rng.standard_normal(choose.choices((1, 2, 3), k=choose.randint(1, 3)), "f")
        line = choose.choice(STEPS).format(y=y, w=w, **_choices(choose, ranks))
        if rank := _rank(build(line, f"y = Identity({y})")):
            ranks[y] = rank
            lines.append(line)
        if len(ranks) > wanted:
            break
    last = list(ranks)[-1]
    if choose.random() < 0.5:
        lines.append(f"turned = Transpose<perm={_choices(choose, ranks)['perm']}>({last})")
        last = "turned"
    return build(_END.format(last)), shape


def _choices(choose, ranks):
    *_, (last, rank) = ranks.items()
    sizes = choose.choices(("v1", "v2", "v2", "v3"), k=choose.randint(0, 2))
    sizes += ["last", *choose.choice([[], ["size"], ["size"], ["twice"]])]
    return {
        "a": last,
        "b": choose.choice(list(ranks)),
        "k": choose.randrange(rank),
        "j": choose.randrange(rank),
        "flag": choose.randrange(2),
        "perm": choose.sample(range(rank), rank),
        "sizes": ", ".join(choose.sample(sizes, len(sizes))),
        "each": ", ".join(choose.choices(("v1", "v1", "v2", "size"), k=rank)),
        "index": choose.choice(("s0", "s1", "last", "shift")),
        "start": choose.choice(("v0", "v0", "v1", "last")),
        "end": choose.choice(("all", "size", "v2")),
        "size": choose.choice(("size", "v1", "v2")),
        "pads": choose.choice(("none", "shift", "grow")),
        "equation": choose.choice(_EQUATIONS),
    }


def _rank(model):
    """Of the output, if the graph is valid and that is of a size to go on with."""
    graph = intake.from_proto(model).model
    facts = infer(graph)
    shape = facts[graph.graph.outputs[0]].shape or ()
    return len(shape) if not has_errors(facts.findings) and len(shape) < 6 and 0 not in shape else 0
