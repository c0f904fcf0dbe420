import re

import pytest

from engines.errors import BadOptions
from engines.records.options import Options, parse_dim, parse_shapes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("batch:1:8:32", ("batch", (1, 8, 32))),
        ("batch:4", ("batch", (4, 4, 4))),
        ("onnx::dim:0:0:1:2", ("onnx::dim:0", (0, 1, 2))),
        ("past + 1:7", ("past + 1", (7, 7, 7))),
    ],
)
def test_a_dim_is_read_from_the_right(text, expected):
    assert parse_dim(text) == expected


def test_shapes_take_trtexecs_syntax_with_colons_in_names():
    shapes = parse_shapes("serving/image:0:1x3x8, 'a:1':4,gain:scalar")

    assert shapes == {"serving/image:0": [1, 3, 8], "a:1": [4], "gain": []}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"precison": "fp16"}, 'Unknown option "precison"; the options are target,'),
        ({"precision": "int4"}, "'fp32', 'fp16', 'bf16' or 'int8', but got \"int4\""),
        ({"target": "orin"}, 'orin-10, orin-11, cpu, but got "orin"'),
        ({"dim": "batch"}, 'expected NAME:MIN:OPT:MAX or NAME:N, but got "batch"'),
        ({"dim": "n:8:4:2"}, "expected MIN <= OPT <= MAX"),
        ({"dim": ["n:1", "n:2"]}, '"n" is given twice'),
        ({"min_shapes": "x:1,3"}, 'but got "3"'),
        ({"rtol": -1}, "greater than or equal to 0"),
        ({"dla_core": 0}, "dla_core needs placement"),
        ({"dim": "n:1", "profiles": [{}]}, "profiles cannot be combined"),
        ({"profiles": [{"x": {"max": [1.5]}}]}, "profiles.0.x.max.0"),
    ],
)
def test_a_bad_option_is_named_with_what_was_expected(given, message):
    with pytest.raises(BadOptions, match=re.escape(message)):
        Options.parse(given)


def test_options_that_mean_the_same_are_stored_the_same():
    spelled_out = Options.parse({"repair": "true", "target": "auto", "dim": ["n:1", "m:2"]})

    assert spelled_out.given() == Options.parse({"dim": ["m:2", "n:1"]}).given()
    assert Options.parse(spelled_out.given()) == spelled_out


def test_a_word_is_taken_in_any_case():
    typed = {"precision": "FP16", "target": "CPU", "verify": "Off ", "repair": " False"}

    assert Options.parse(typed | {"keep_fp32": "FP16"}).given() == {
        "precision": "fp16",
        "target": "cpu",
        "verify": "off",
        "repair": False,
        "keep_fp32": ["FP16"],
    }
    assert parse_shapes("X:1X3X224X224, gain: Scalar") == {"X": [1, 3, 224, 224], "gain": []}
