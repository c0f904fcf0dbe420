"""What `--sample` takes, and what is said of accuracy."""

import pytest

from engines.errors import BadOptions
from engines.records.accuracy import Accuracy, OutputAccuracy
from engines.records.verification import Omission, Verification
from service.cli import samples
from service.cli.accuracy import accuracy_facts
from service.cli.samples import sample_files


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_gives_its_arrays_by_name_and_each_once(tmp_path):
    touch(tmp_path, "b.NPZ", "a.npy", "cats/c.npy", "README.md", "d.npy/notes.txt")
    touch(tmp_path, ".DS_Store", "._a.npy", ".ipynb_checkpoints/a.npy")

    found = sample_files([tmp_path / "b.NPZ", tmp_path])

    assert found == [tmp_path / name for name in ("b.NPZ", "a.npy", "cats/c.npy")]


def test_a_folder_without_samples_is_an_error(tmp_path):
    touch(tmp_path, "cat.jpg")

    with pytest.raises(BadOptions, match="holds no sample"):
        sample_files([tmp_path])


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "gone.npy").symlink_to(tmp_path / "nowhere")

    with pytest.raises(BadOptions, match=r'gone\.npy" is not a file'):
        sample_files([tmp_path])


def test_the_file_that_is_one_too_many_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLES", 2)
    touch(tmp_path, "a.npy", "b.npy", "c.npy")

    with pytest.raises(BadOptions, match=r'"c\.npy" is one more'):
        sample_files([tmp_path])


def test_too_many_bytes_are_refused_before_they_are_read(tmp_path):
    for name in "a.npy", "b.npy":
        with (tmp_path / name).open("wb") as file:
            file.truncate(600 << 20)

    with pytest.raises(BadOptions, match=r'"b\.npy" takes them beyond that'):
        sample_files([tmp_path])


def test_the_lines_never_round_up_and_say_what_is_missing():
    outputs = {
        "a": OutputAccuracy(measure="cosine", agreement=1),
        "b": OutputAccuracy(measure="cosine", agreement=0.999999),
    }
    accuracy = Accuracy(
        against="live",
        rows=1,
        measure="cosine",
        agreement=0.999999,
        outputs=outputs,
        inputs="generated",
    )
    unreached = Omission(what='output "c"', reason="No kernel.")
    verification = Verification(passed=True, backend="onnxruntime", not_compared=[unreached])

    lines = accuracy_facts([accuracy], [Omission(what="the form", reason="None.")], verification)

    assert lines == [
        (
            "Accuracy",
            "99.99% agreement (cosine) with the live version, on 1 row of generated inputs, lowest "
            'for "b". That says little about real ones; give --sample.',
        ),
        ("Not compared", 'output "c": No kernel.'),
        ("Not compared", "the form: None."),
    ]
