"""What a configuration comes to for a given model."""

import pytest

from engines.errors import BadOptions
from engines.records.report import Port
from engines.sandbox.steps import Described
from service.errors import BadRequest
from service.triton.fitting import fit_config, fit_options
from service.triton.schema import from_text

TENSORRT = """optimization { execution_accelerators { gpu_execution_accelerator : [ {
    name : "tensorrt" parameters { key: "precision_mode" value: "%s" } } ] } }"""


def own(key, value):
    return f' parameters {{ key: "tensorgate.{key}" value {{ string_value: "{value}" }} }}'


def profile(low, usual, high):
    parameters = (
        f'parameters {{ key: "trt_profile_{corner}_shapes" value: "{text}" }}'
        for corner, text in {"min": low, "opt": usual, "max": high}.items()
    )
    return f"""optimization {{ execution_accelerators {{ gpu_execution_accelerator {{
        name: "TensorRT" {" ".join(parameters)} }} }} }}"""


RANGE = profile("x:1x3x1", "x:2X3X4,inner:4", "x:4x3x9")


def shapes(*texts):
    return {
        f"{c}_shapes": f"'x':{text}" for c, text in zip(("min", "opt", "max"), texts, strict=True)
    }


def fit(text, x=("n", 3, "h"), y=("n",)):
    model = Described(
        inputs=[Port(name="x", datatype="FP32", shape=x)],
        outputs=[Port(name="y", datatype="BYTES", shape=y)],
        data=[],
    )
    config = from_text(text.encode())
    served = fit_config(config, model, {})
    return served, fit_options(config, model, served, {}).given()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", {}),
        ("max_batch_size: 4", {"dim": ["n:1:4:4"]}),
        ('max_batch_size: 64 input { name: "x" dims: [3, 9] }', {"dim": ["h:9", "n:1:8:64"]}),
        (
            "max_batch_size: 64 dynamic_batching { preferred_batch_size: [4, 16] }",
            {"dim": ["n:1:16:64"]},
        ),
        ('input { name: "x" dims: [2, 3, -1] }', {"dim": ["n:2"]}),
        ("instance_group [ { count: 2 kind: KIND_CPU } ]" + TENSORRT % "FP16", {"target": "cpu"}),
        ("instance_group [ { kind: KIND_CPU }, { kind: KIND_GPU } ]", {}),
        (
            "instance_group { secondary_devices { kind: KIND_NVDLA device_id: 1 } }",
            {"placement": "dla-prefer", "dla_core": 1},
        ),
        (TENSORRT % "FP16", {"precision": "fp16"}),
        (TENSORRT % "FP32", {}),
        ("max_batch_size: 8 " + RANGE, shapes("1x3x1", "2x3x4", "4x3x9")),
        (RANGE + own("dim", "h:5"), shapes("1x3x-1", "2x3x-1", "4x3x-1") | {"dim": ["h:5"]}),
        (RANGE + own("max_shapes", "x:2x3x4"), {"max_shapes": "x:2x3x4"}),
        ("instance_group { kind: kind_cpu }" + RANGE, {"target": "cpu"}),
        (
            profile("", "", "x:8x3x4,x:1x3x64"),
            {"profiles": [{"x": {"max": [8, 3, 4]}}, {"x": {"max": [1, 3, 64]}}]},
        ),
        (own("profiles", "[{}]"), {"profiles": [{}]}),
        (own("Precision", "FP16"), {"precision": "fp16"}),
        (own("verify", "warn"), {"verify": "warn"}),
        (own("keep_fp32", "a /head/*"), {"keep_fp32": ["/head/*", "a"]}),
        ("max_batch_size: 4" + own("dim", "h:1:2:3 n:2"), {"dim": ["h:1:2:3", "n:2"]}),
        ("max_batch_size: 4" + own("max_shapes", "x:2x3x4"), {"max_shapes": "x:2x3x4"}),
    ],
)
def test_fields_become_options(text, options):
    assert fit(text)[1] == options


@pytest.mark.parametrize(
    ("text", "rows"),
    [("", None), ('input { name: "x" dims: [-1, 3, -1] }', 0), ("max_batch_size: 5", 5)],
)
def test_the_server_chooses_the_batch_size_only_if_the_config_does_not(text, rows):
    assert fit(text)[0].max_batch_size == rows


def test_dims_give_a_shape_to_an_input_that_has_none():
    _, options = fit('max_batch_size: 16 input { name: "x" dims: 3 }', x=None)

    assert options == {"min_shapes": "'x':1x3", "opt_shapes": "'x':8x3", "max_shapes": "'x':16x3"}


def test_the_profile_of_a_shape_tensor_gives_its_values():
    model = Described(inputs=[Port(name="size", datatype="INT64", shape=[2])], outputs=[], data=[])
    config = from_text(profile("size:1x1", "size:2x3", "size:8x9").encode())

    options = fit_options(config, model, fit_config(config, model, {}), {}).given()

    assert options == {
        "profiles": [{"size": {"values": {"min": [1, 1], "opt": [2, 3], "max": [8, 9]}}}]
    }


def test_a_model_whose_batch_is_fixed_at_one_gets_batches_of_one():
    served, options = fit('max_batch_size: 8 input { name: "x" dims: 3 }', x=[1, 3], y=[1])

    assert (served.max_batch_size, served.inputs["x"].shape, options) == (1, [1, 3], {})


@pytest.mark.parametrize(("action", "seconds"), [("REJECT", 0.25), ("DELAY", None)])
def test_the_queue_policy_is_kept(action, seconds):
    served, _ = fit(f"""dynamic_batching {{ default_queue_policy {{
        max_queue_size: 7 default_timeout_microseconds: 250000 timeout_action: {action} }} }}""")

    assert (served.max_queue_size, served.timeout_seconds) == (7, seconds)


def test_a_reshape_carries_the_variable_sizes_over():
    served, _ = fit("""max_batch_size: 4
        input { name: "x" dims: [-1, 3, 1] reshape { shape: [3, -1] } }
        output { name: "y" dims: [1] data_type: TYPE_STRING }""")

    assert served.inputs["x"].to_model([2, 7, 3, 1]) == (2, 3, 7)
    assert served.outputs["y"].to_client([2]) == (2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('input { name: "z" }', 'input "z" is not among the model\'s inputs: "x"'),
        ('output [ { name: "y" }, { name: "y" } ]', "listed twice"),
        ('input { name: "x" data_type: TYPE_INT8 }', '"TYPE_INT8", but the model\'s is TYPE_FP32'),
        ('input { name: "x" dims: [3, 4] }', "shape [3, 4], but the model's is [n, 3, h]"),
        ('max_batch_size: 2 input { name: "x" dims: [-1, 3, 4] }', "that max_batch_size adds"),
        ('input { name: "x" dims: 5 reshape { shape: [1, 3, 2] } }', "cannot be reshaped"),
        ('input { name: "x" dims: 3 reshape { shape: [1, 3, -1] } }', "cannot be reshaped"),
        (TENSORRT % "INT8", "quantize the model"),
        (own("promote", "manual"), "version_policy decides"),
        (profile("x:1,3", "", ""), "trt_profile_min_shapes: expected NAME:1x3x224x224"),
        (profile("", "", "X:1x3x4"), 'names "X", but the inputs are "x"'),
        (own("profiles", "[{"), "must be JSON"),
        (own("speed", "11"), 'Unknown option "speed"'),
    ],
)
def test_a_config_that_contradicts_its_model_is_refused(text, cause):
    with pytest.raises((BadRequest, BadOptions)) as raised:
        fit(text)
    assert cause in str(raised.value)


def test_a_model_with_no_batch_axis_cannot_have_a_batch_size():
    with pytest.raises(BadRequest, match=r'"x" is \[2, 3\] and has no batch axis'):
        fit("max_batch_size: 8", x=[2, 3])
