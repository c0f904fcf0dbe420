import io
import zipfile

import numpy as np
import pytest

from engines.errors import BadOptions
from engines.inputs import samples
from engines.inputs.samples import Samples, runnable
from engines.records.signature import Default
from engines.reference.floats import BF16
from tests.cases.graphs import graph

MODEL = "(float[n,2] x, int64[n] k) => (float[n,2] y) { y = Gather(x, k) }"
X, K = np.ones((3, 2), np.float32), np.arange(3)


def load_samples(paths, model, defaults=None):
    return runnable(Samples(paths, model, defaults or {}), model, defaults or {})


def load_sample(path, model):
    (sample,) = load_samples([path], model)
    return sample


@pytest.fixture
def load(tmp_path):
    def load(text=MODEL, **arrays):
        np.savez_compressed(tmp_path / "sample.npz", **arrays)
        return load_sample(tmp_path / "sample.npz", graph(text))

    return load


def test_arrays_take_the_types_of_their_inputs(load):
    sample = load(x=np.asfortranarray(X.astype(">f8") / 3), k=K.astype(np.int32))

    np.testing.assert_array_equal(sample["x"], X / 3, strict=True)
    np.testing.assert_array_equal(sample["k"], K, strict=True)


def test_text_bf16_and_scalars_survive_numpys_format(load):
    text = "(string[2] s, bfloat16[1] h, float g) => (float y) { y = Neg(g) }"

    sample = load(text, s=np.array(["a", "é"]), h=np.array([1.5], BF16), g=2.0)

    assert (sample["s"].dtype, sample["s"].tolist()) == (object, ["a", "é"])
    assert (sample["h"].dtype, float(sample["h"][0])) == (BF16, 1.5)
    assert (sample["g"].shape, sample["g"].dtype) == ((), np.float32)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, 'must hold the inputs "x", "k", but it holds "x"'),
        ({"x": X, "k": K, "z": K}, 'but it holds "x", "k", "z"'),
        ({"x": X.T, "k": K}, r'"x" has shape \[n, 2\], but the sample\'s has \[2, 3\]'),
        ({"x": X, "k": K[:2]}, 'dim "n" is 3 in the sample\'s "x", but 2 in its "k"'),
        ({"x": X, "k": K + 0.5}, '"k" is INT64, but the sample has float64 values'),
        ({"x": X.astype(float) * 1e300, "k": K}, '"x" is FP32'),
        ({"x": X.astype(str), "k": K}, '"x" is FP32'),
        ({"x": X.astype(object), "k": K}, "would have to be unpickled"),
    ],
)
def test_a_mismatch_is_named(load, arrays, message):
    with pytest.raises(BadOptions, match=message):
        load(**arrays)


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (2**40, 2)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("k.npy", b"")

    with pytest.raises(BadOptions, match="may hold 1,073,741,824 bytes"):
        load_sample(tmp_path / "huge.npz", graph(MODEL))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_loads_or_gets_a_clear_error(tmp_path, save):
    path, model, refused = tmp_path / "sample.npz", graph(MODEL), 0
    save(path, x=X, k=K)
    data = path.read_bytes()
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x0C]) + data[place + 1 :])
        try:
            load_sample(path, model)
        except BadOptions:
            refused += 1

    assert refused > len(data) / 2


@pytest.mark.parametrize("header", [b"{'descr': (", b"{[]: 1}", b"\x00", b"{'shape': -1}"])
def test_a_malformed_header_gets_a_clear_error(tmp_path, header):
    with zipfile.ZipFile(tmp_path / "bad.npz", "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header)
        archive.writestr("k.npy", b"")

    with pytest.raises(BadOptions, match="cannot be read"):
        load_sample(tmp_path / "bad.npz", graph(MODEL))


def test_an_npy_file_is_told_by_its_content_and_feeds_a_lone_input(tmp_path):
    with (tmp_path / "0a1b").open("wb") as file:
        np.save(file, X.astype(np.float64))

    sample = load_sample(
        tmp_path / "0a1b", graph("(float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
    )

    np.testing.assert_array_equal(sample["x"], X, strict=True)
    with pytest.raises(BadOptions, match=r'Sample "0a1b": An \.npy file holds one array'):
        load_sample(tmp_path / "0a1b", graph(MODEL))


def test_a_fixed_batch_gets_every_row_and_the_last_is_filled_up(tmp_path):
    model = graph("(float[2,1] x, float[1] g) => (float[2,1] y) { y = Mul(x, g) }")
    np.savez(tmp_path / "s.npz", x=np.arange(5)[:, None], g=[7])

    runs = load_samples([tmp_path / "s.npz"], model)

    assert [run["x"].ravel().tolist() for run in runs] == [[0, 1], [2, 3], [4, 4]]
    assert all(run["g"].tolist() == [7] for run in runs)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("(float[3,2] x) => (float[2] y) { y = ReduceSum<keepdims=0>(x) }", (4, 2)),
        ("(float[3] x) => (float[3] y) { y = Neg(x) }", (4,)),
        ("(float[1,2] x) => (float[1,2] y) { y = Neg(x) }", (0, 2)),
    ],
    ids=["channels", "vector", "no-rows"],
)
def test_a_fixed_axis_that_holds_no_rows_must_fit(load, text, shape):
    with pytest.raises(BadOptions, match="but the sample's has"):
        load(text, x=np.ones(shape))


def test_a_sample_may_leave_out_an_input_with_a_default(tmp_path):
    np.save(tmp_path / "x.npy", X)
    default = Default(shape=[3], hex=K.tobytes().hex())

    (sample,) = load_samples([tmp_path / "x.npy"], graph(MODEL), {"k": default})

    assert (sample["x"].shape, sample["k"].tolist()) == ((3, 2), [0, 1, 2])


def test_the_limit_on_bytes_holds_for_all_files_together(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLE_BYTES", 2 * (X.nbytes + K.nbytes))
    paths = [tmp_path / f"{name}.npz" for name in "abc"]
    for path in paths:
        np.savez(path, x=X, k=K)

    assert len(load_samples(paths[:2], graph(MODEL))) == 2
    with pytest.raises(BadOptions, match=r'Sample "c\.npz": The samples may hold 96 bytes'):
        load_samples(paths, graph(MODEL))
