"""Which models and files a folder is found to hold."""

import pytest

from service.errors import BadRequest
from service.triton.layout import find_models
from service.triton.schema import from_text
from tests.service.triton.repositories import write


def found(root, names, lone_name=None, config=""):
    write(root, dict.fromkeys(names, ""))
    return {
        f"{name}/{number}": str(file.relative_to(root))
        for name, place in find_models(root, lone_name).items()
        for number, file in place.model_files(from_text(config.encode())).items()
    }


@pytest.mark.parametrize(
    ("names", "lone_name", "expected"),
    [
        (["a.onnx", "b.ONNX", "notes.txt", "data/w"], "x", {"a/1": "a.onnx", "b/1": "b.ONNX"}),
        (["model.onnx", "._model.onnx"], "x", {"x/1": "model.onnx"}),
        (["model.onnx"], None, {"model/1": "model.onnx"}),
        (["model.onnx", "config.pbtxt"], "x", {"x/1": "model.onnx"}),
        (["4/model.onnx"], "x", {"x/4": "4/model.onnx"}),
        (["4/model.onnx"], None, {"root/4": "4/model.onnx"}),
        (
            ["m/2/model.onnx", "m/10/model.onnx", "m/011/a", "m/v12/a"],
            "x",
            {"m/10": "m/10/model.onnx"},
        ),
        (["7/1/model.onnx"], None, {"7/1": "7/1/model.onnx"}),
        (["m/1/model.onnx/model.onnx"], None, {"m/1": "m/1/model.onnx/model.onnx"}),
        (["m/1/model.onnx", "m/1/old.onnx", "m/1/model.plan"], None, {"m/1": "m/1/model.onnx"}),
        (["m/net.onnx", ".git/1/x"], None, {"m/1": "m/net.onnx"}),
    ],
)
def test_each_layout_is_recognised(tmp_path, names, lone_name, expected):
    assert found(tmp_path / "root", names, lone_name) == expected


@pytest.mark.parametrize(
    ("policy", "numbers"),
    [
        ("", [9]),
        ("latest { num_versions: 2 }", [3, 9]),
        ("all { }", [1, 3, 9]),
        ("specific { versions: [3, 1, 5] }", [1, 3]),
    ],
)
def test_the_version_policy_chooses(tmp_path, policy, numbers):
    names = [f"m/{number}/model.onnx" for number in (1, 3, 9)]

    chosen = found(tmp_path, names, config=f"version_policy {{ {policy} }}")

    assert list(chosen) == [f"m/{number}" for number in numbers]


def test_the_config_may_name_the_model_file(tmp_path):
    names, config = ["m/1/model.onnx", "m/1/small.bin"], 'default_model_filename: "small.bin"'

    assert found(tmp_path, names, config=config) == {"m/1": "m/1/small.bin"}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", 'Expected the file "model.onnx" in version 1, but found: "a.onnx", "b.onnx"'),
        ('default_model_filename: "../1/a.onnx"', "must be in the model's folder"),
        ("version_policy { specific { versions: 2 } }", "matches no version; the versions are 1"),
    ],
)
def test_a_missing_model_file_is_named(tmp_path, config, cause):
    with pytest.raises(BadRequest, match=cause):
        found(tmp_path, ["m/1/a.onnx", "m/1/b.onnx"], config=config)
