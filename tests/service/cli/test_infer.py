import io
import json
from pathlib import Path

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.service.cli.running import call

MODELS = {
    "twice": scaler(),
    "pair": proto("""(float[n, s] a, int64[n, s] b) => (float[n, s] file, int64[n, s] same) {
        c = Cast<to = 1>(b) file = Add(a, c) same = Identity(b)
    }"""),
    "kinds": proto("""(string[n] s, bfloat16[n] h, bool f) => (string[n] t, bfloat16[n] i, bool g) {
        t = Identity(s) i = Identity(h) g = Not(f)
    }"""),
    "window": proto(
        "(float[1, 1, t] x) => (float[1, 1, u] y) { y = Conv(x, w) }", w=np.ones((1, 1, 9), "f")
    ),
}
REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}


@pytest.fixture(scope="module")
def url(server):
    for name, model in MODELS.items():
        server.deploy(name, model, target="cpu")
    return server.url


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.array([[1, 2]], ">f8")
    np.save("x.npy", x)
    np.save("a=b.npy", x)
    np.save("half.npy", x / 2)
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    np.savez("x.npz", x=x)
    np.savez("nameless.npz", x)
    Path("cut.npz").write_bytes(Path("x.npz").read_bytes()[:100])
    Path("request.json").write_text(json.dumps(REQUEST))
    Path("named.json").write_text('{"x": [[1, 2]]}')


def outputs(result):
    assert result.exit_code == 0, result.output
    return {each["name"]: each for each in json.loads(result.stdout)["outputs"]}


@pytest.mark.parametrize(
    "source",
    [
        "x.npy",
        "x=x.npy",
        "a=b.npy",
        "x.npz",
        "nameless.npz",
        "request.json",
        "named.json",
        "[[1, 2]]",
        "x=[[1, 2]]",
        "-",
    ],
)
def test_each_kind_of_source_gives_the_same_answer(url, source):
    result = call(url, "infer", "twice", source, "--json", stdin=Path("x.npy").read_bytes())

    assert outputs(result) == {
        "y": {"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [2, 4]}
    }


def test_small_outputs_are_shown_whole_and_large_ones_with_their_range(url):
    rows = np.zeros((50, 2), "f", order="F")
    rows[7, 1], rows[8, 0] = 99, np.nan
    np.save("rows.npy", rows)

    small, large = (
        call(url, "infer", "twice", "[[1, 2.5]]"),
        call(url, "infer", "twice", "rows.npy"),
    )

    assert small.stdout.endswith("Outputs\n  y  FP32  [1, 2]\n    [[2, 5]]\n")
    assert "min 0, mean 2, max 198 at [7, 1]; 1 are NaN or infinite" in large.stdout
    assert len(large.stdout.splitlines()) < 15


def test_outputs_are_saved_exactly_in_each_format(url):
    big = 2**62 + 1
    call(url, "infer", "pair", "a=x.npy", f"b=[[{big}, 0]]", "-o", "out.npz")
    call(url, "infer", "twice", "x.npy", "-o", "out.npy")
    call(url, "infer", "twice", "x.npy", "-o", "out.json")

    with np.load("out.npz") as saved:
        assert (saved["same"].tolist(), saved["file"][0, 1]) == ([[big, 0]], 2)
    assert np.load("out.npy").tolist() == [[2, 4]]
    assert json.loads(Path("out.json").read_text())["outputs"][0]["data"] == [2, 4]


def test_strings_bf16_and_scalars_go_there_and_back(url):
    file = io.BytesIO()
    np.savez(file, s=["é", "\x1b[2J"], h=[1.5, -2], f=True)

    result = call(url, "infer", "kinds", "-", "-o", "out.npz", stdin=file.getvalue())
    literal = call(url, "infer", "kinds", 's=["a=b"]', "h=[3]", "f=false", "--json")

    assert '["é", "\\u001b[2J"]' in result.stdout
    with np.load("out.npz") as saved:
        assert [saved[key].tolist() for key in "tig"] == [["é", "\x1b[2J"], [1.5, -2], False]
    assert [each["data"] for each in outputs(literal).values()] == [["a=b"], [3], [True]]


@pytest.mark.parametrize("name", MODELS)
def test_generated_inputs_fit_the_model(url, name):
    result = call(url, "infer", name)

    assert result.exit_code == 0, result.output
    assert "Generated inputs" in result.stdout


def test_generated_inputs_follow_the_seed_and_share_the_sizes_given(url):
    first, again, other = (
        outputs(call(url, "infer", "pair", "--shapes", "a:2x3", "--seed", seed, "--json"))
        for seed in (1, 1, 2)
    )

    assert first["same"]["shape"] == [2, 3]
    assert first == again != other


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["twice", "absent.npy"], '"absent.npy": No such file or directory.'),
        (["twice", "."], "Is a directory"),
        (["twice", "z=x.npy"], 'no input "z"; its inputs are "x"'),
        (["twice", "x.npy", "x.npz"], "given twice"),
        (["twice", "x=x.npz"], "names its own arrays"),
        (["twice", "objects.npy"], "cannot be read"),
        (["twice", "cut.npz"], "cannot be read"),
        (["twice", "[[1, 2"], "cannot be read"),
        (["twice", "[[1, 2], [3]]"], '"x"'),
        (["twice", '[["a", 2]]'], '"x"'),
        (["twice", "null"], '"x"'),
        (["twice", "[1, 2, 3]"], "[3]"),
        (["twice", "request.json", "x.npy"], "a whole request"),
        (["twice", "--version", 7], "7"),
        (["twice", "--shapes", "x"], "expected NAME:"),
        (["twice", "--shapes", "z:1"], '--shapes names "z"'),
        (["twice", "--shapes", "x:9999999999x9999999999"], "too large"),
        (["twice", "x.npy", "--shapes", "x:1x2"], "for generated inputs"),
        (["twice", "-o", "out.txt"], ".npz, .npy or .json"),
        (["twice", "-o", "absent/out.npy"], 'no folder "absent"'),
        (["pair", "x.npy"], "Say which input"),
        (["pair", "a=x.npy"], '"b"'),
        (["pair", "a=x.npy", "b=half.npy"], "INT64, but got float64 values"),
        (["pair", "-o", "out.npy"], "Use .npz"),
    ],
)
def test_a_wrong_input_is_named(url, arguments, words):
    result = call(url, "infer", *arguments)

    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
