import pytest

from engines.records.targets import TARGETS


@pytest.mark.parametrize(
    ("name", "version", "title", "release"),
    [
        ("tensorrt-10", "10.9.0.34", "TensorRT 10.9", (10, 9, 0)),
        ("tensorrt-10", "10.10", "TensorRT 10.10", (10, 10, 0)),
        ("tensorrt-10", "10.14.1.48.post1", "TensorRT 10.14.1", (10, 14, 1)),
        ("tensorrt-11", "11.0.0.114", "TensorRT 11.0", (11, 0, 0)),
        ("orin-10", "10.7.0", "TensorRT 10.7 on Jetson Orin", (10, 7, 0)),
    ],
)
def test_a_target_at_a_release_keeps_its_name_and_says_the_release(name, version, title, release):
    target = TARGETS[name].at("10.4").at(version)

    assert (target.name, target.title, target.release) == (name, title, release)


@pytest.mark.parametrize("name", ["tensorrt-rtx", "cpu"])
def test_a_target_with_one_table_has_no_releases(name):
    assert TARGETS[name].at("1.7.0.12") == TARGETS[name]


def test_what_is_no_version_is_refused():
    with pytest.raises(ValueError, match="'ten' is not a version"):
        TARGETS["tensorrt-10"].at("ten")
