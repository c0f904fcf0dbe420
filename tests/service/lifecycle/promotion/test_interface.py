"""Which changes to inputs and outputs break callers."""

import itertools
import random

import numpy as np
import pytest

from engines import pipeline
from engines.needs import find_needs
from engines.records.files import ModelFiles
from engines.records.needs import Needs
from engines.records.options import Options
from engines.records.report import InputRange, Port
from engines.records.signature import Signature
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from service.errors import BadRequest
from service.lifecycle.promotion.interface import Interface, breaks, refused_size
from service.limits import RequestLimits
from service.model_config import ModelConfig, TensorConfig
from service.serving.contract import Contract
from tests.cases.graphs import proto

PLAIN = "(float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"
FREE = "(float[n, s] x) => (float[n, s] y) { y = Neg(x) }"
SUM = "(float[n, 4] x, float[4] b) => (float[n, 4] y) { y = Add(x, b) }"
TWO = "(float[n, 4] x) => (float[n, 4] z, float[n, 4] y) { y = Neg(x) z = Abs(x) }"
PAIR = "(float[n] a, float[%s] b) => (float[n] y, float[%s] z) { y = Neg(a) z = Neg(b) }"
ONES = np.ones(4, np.float32)


@pytest.fixture
def signature(tmp_path):
    def of(text, options=None, **weights):
        (path := tmp_path / "m.onnx").write_bytes(proto(text, **weights).SerializeToString())
        submission = Submission(files=ModelFiles(path), options=Options.parse(options or {}))
        graphs = pipeline.check(submission, TARGETS["cpu"]).graphs
        needs = find_needs(graphs.uploaded, graphs.facts)
        return graphs.signature.model_copy(update={"needs": needs})

    return of


def between(live, new, config=None):
    return breaks(Interface(live, config or ModelConfig()), Interface(new, ModelConfig()))


@pytest.mark.parametrize(
    ("live", "new", "expected"),
    [
        (PLAIN, PLAIN.replace("[n", "[rows"), []),
        (PLAIN, FREE, []),
        (PLAIN, TWO, []),
        (TWO, PLAIN, ['output "z" is gone']),
        (PLAIN, PLAIN.replace("x", "u"), ['input "x" is gone', 'input "u" is now required']),
        (PLAIN, SUM, ['input "b" is now required']),
        (SUM, PLAIN, ['input "b" is gone']),
        (
            PLAIN,
            PLAIN.replace("float", "double"),
            ['input "x" was FP32, and is now FP64', 'output "y" was FP32, and is now FP64'],
        ),
        (
            PLAIN,
            PLAIN.replace("4]", "4, 1]"),
            [
                'input "x" was [n, 4], and is now [n, 4, 1]',
                'output "y" was [n, 4], and is now [n, 4, 1]',
            ],
        ),
        (FREE, PLAIN, ['axis 1 of input "x" took 1 or more, and now takes only 4']),
        (PLAIN, PLAIN.replace("4", "5"), ['axis 1 of input "x" took only 4, and now takes only 5']),
        (PAIR % ("n", "n"), PAIR % ("m", "m"), []),
        (
            PAIR % ("m", "m"),
            PAIR % ("n", "n"),
            ['axis 0 of input "a" must now equal axis 0 of input "b"'],
        ),
    ],
)
def test_changes_to_the_graph(signature, live, new, expected):
    assert between(signature(live), signature(new)) == expected


def test_an_optional_input_may_come_but_neither_go_nor_become_required(signature):
    optional = signature(SUM, b=ONES)

    assert between(signature(PLAIN), optional) == between(signature(SUM), optional) == []
    assert between(optional, signature(PLAIN)) == ['input "b" is gone']
    assert between(optional, signature(SUM)) == ['input "b" is now required']


def lengths(*ranges):
    return {"profiles": [{"x": {"min": [1, low], "max": [8, high]}} for low, high in ranges]}


@pytest.mark.parametrize(
    ("live", "new", "expected"),
    [
        ({"dim": "s:1:8:64"}, {"dim": "s:1:2:128"}, None),
        ({"dim": "s:1:8:64"}, {}, None),
        ({"dim": "s:1:8:64"}, {"dim": "s:1:8:32"}, "took 1 to 64, and now takes 1 to 32"),
        ({"dim": "s:0:8:64"}, {"dim": "s:1:8:64"}, "took 0 to 64, and now takes 1 to 64"),
        ({}, {"dim": "s:1:8:4096"}, "took 1 or more, and now takes 1 to 4096"),
        (lengths((1, 64)), lengths((17, 64), (1, 16)), None),
        (lengths((1, 64)), lengths((1, 16), (32, 64)), 'takes axis 1 of input "x" at 17 to 31'),
    ],
)
def test_changes_to_the_ranges(signature, live, new, expected):
    found = between(signature(FREE, live), signature(FREE, new))

    assert [expected in clause for clause in found] == ([True] if expected else [])


def test_the_most_rows_bind_only_a_model_whose_batches_cannot_be_split(signature):
    live, new = signature(PLAIN), signature(PLAIN, {"dim": "n:1:4:8"})

    assert between(live, new) == ['axis 0 of input "x" took 1 or more, and now takes 1 to 8']
    assert between(live, new.model_copy(update={"batched_inputs": ["x"]})) == []


def test_default_ranges_count_where_nothing_answers_beyond_them(signature):
    def confined(options):
        return Interface(signature(FREE, options), ModelConfig(), is_confined=True)

    assert breaks(confined({}), confined({"dim": "s:1:8:100000"})) == []
    assert breaks(Interface(signature(FREE), ModelConfig()), confined({}))


def test_the_live_version_counts_as_its_triton_configuration_shows_it(signature):
    flat = TensorConfig(shape=[-1, 4])
    square = TensorConfig(shape=[-1, 2, 2], reshape=[-1, 4])

    assert between(signature(TWO), signature(PLAIN), ModelConfig(outputs={"y": flat})) == []
    assert between(signature(FREE), signature(PLAIN), ModelConfig(inputs={"x": flat})) == []
    assert between(signature(PLAIN), signature(PLAIN), ModelConfig(inputs={"x": square})) == [
        'input "x" was [?, 2, 2], and is now [n, 4]'
    ]


def test_a_size_is_refused_only_if_the_live_version_is_known_to_take_it(signature):
    text = "(float[n, s] x) => (float[n, ?, ?] y) { y = Reshape(x, to) }"
    twos, fours = (signature(text, to=[0, -1, size]) for size in (2, 4))

    assert "s = 2 (axis 1" in refused_size(twos, fours)
    assert refused_size(fours, twos) is refused_size(fours, fours) is None
    assert refused_size(twos.model_copy(update={"needs": Needs()}), fours) is None


def random_signature(rng):
    dims = [rng.choice([2, "n", "n", "m", "k"]) for _ in range(3)]
    shapes = {"a": dims[:2], "b": dims[2:]}
    bounded = {symbol for symbol in "nmk" if rng.random() < 0.5}

    def profile():
        spans = {2: (2, 2)} | {s: (rng.choice([1, 1, 2, 3]), rng.randint(3, 4)) for s in "nmk"}
        ends = {name: list(zip(*map(spans.get, s), strict=True)) for name, s in shapes.items()}
        return {name: InputRange(min=low, opt=low, max=high) for name, (low, high) in ends.items()}

    return Signature(
        inputs=[Port(name=name, datatype="FP32", shape=shape) for name, shape in shapes.items()],
        outputs=[],
        profiles=[profile() for _ in range(rng.randint(1, 3))],
        bounded_axes={n: [i for i, d in enumerate(s) if d in bounded] for n, s in shapes.items()},
    )


def accepted(signature):
    contract, taken = Contract(signature, ModelConfig(), RequestLimits()), set()
    for sizes in itertools.product(range(1, 6), repeat=3):
        sent = {"a": sizes[:2], "b": sizes[2:]}
        try:
            contract.check_shapes({name: contract.inputs[name].fit(sent[name]) for name in sent})
        except BadRequest:
            continue
        taken.add(sizes)
    return taken


def test_a_break_is_found_just_where_the_server_would_refuse_a_request_that_it_took():
    rng = random.Random(0)
    signatures = [random_signature(rng) for _ in range(60)]
    pairs = itertools.permutations([(each, accepted(each)) for each in signatures], 2)

    verdicts = [(not between(live, new), took <= takes) for (live, took), (new, takes) in pairs]

    assert set(verdicts) == {(True, True), (False, False)}
