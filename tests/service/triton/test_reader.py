"""The reader of config.pbtxt and of its JSON form, against Triton's own schema."""

import importlib.util
import json
from contextlib import suppress
from pathlib import Path

import pytest
import tritonclient
from google.protobuf import json_format, text_format
from hypothesis import given
from hypothesis import strategies as st

from service.errors import BadRequest
from service.triton.schema import MOST_CONFIG_BYTES, from_json, from_text

TYPED = """\
# Größe: a classifier.
name: "net"
backend: 'onnx' 'runtime'  # Adjacent strings are one.
max_batch_size : 0x10
input [
  { name: "x#1", data_type: TYPE_FP32; dims: [ 3, -1 ] format: FORMAT_NCHW },
  { name: "n" dims: 1 reshape: { shape: [ ] } }
]
output: < name: "y" dims: 2 dims: 5 label_filename: "labels.txt" >
version_policy: { specific: { versions: [1, 3,] } }
dynamic_batching {
\tmax_queue_delay_microseconds: 100
\tdefault_queue_policy { max_queue_size: 7 }
}
model_warmup [ { name: "w" inputs { key: "x" value: { dims: [3, 8] zero_data: true } } } ]
parameters { key: "threads" value: { string_value: "2" } }
of_the_future: -1.5e3f
"""
MEANT = {
    "name": "net",
    "backend": "onnxruntime",
    "max_batch_size": 16,
    "input": [
        {"name": "x#1", "data_type": "TYPE_FP32", "dims": [3, -1], "format": "FORMAT_NCHW"},
        {"name": "n", "dims": [1], "reshape": {"shape": []}},
    ],
    "output": [{"name": "y", "dims": [2, 5], "label_filename": "labels.txt"}],
    "version_policy": {"specific": {"versions": [1, 3]}},
    "dynamic_batching": {"default_queue_policy": {"max_queue_size": 7}},
    "parameters": {"threads": {"string_value": "2"}},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
def test_a_config_means_the_same_however_it_was_saved(encoding, line_end):
    assert from_text(TYPED.replace("\n", line_end).encode(encoding)).honoured() == MEANT


def test_fields_with_no_effect_are_named():
    assert sorted(from_text(TYPED.encode()).ignored()) == [
        "dynamic_batching.max_queue_delay_microseconds",
        "model_warmup",
        "of_the_future",
        "parameters.threads",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name: "a"\ninput [ { name: "x" }', "line 2, column 22: expected a comma or ]"),
        ("input {\n", "expected a field or }, but got the end of the file"),
        ("max_batch_size = 8", 'line 1, column 16: expected a colon, but got "="'),
        ('name: "a', "expected a string that is closed"),
        ("name: \u201ca\u201d", 'expected a value, but got "\u201c"'),
        ("// comment", 'expected a field, but got "/"'),
        ("max_batch_size: 1 max_batch_size: 2", "one value for max_batch_size, but got 2"),
        ("max_batch_size: -1", '"max_batch_size", expected greater than or equal to 0'),
        ("input { dims: 1 }", '"input.0.name" is missing'),
        ("input: 3", 'expected fields in braces, but got "3"'),
        ("instance_group { kind: KIND_TPU }", 'but got "KIND_TPU"'),
        ('parameters { key: "a" }', "each have a key and a value"),
        pytest.param("a { " * 5000, "at most 32 levels", id="deep"),
        pytest.param("#" * (MOST_CONFIG_BYTES + 1), "larger than the limit", id="long"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(BadRequest, match=r"^config\.pbtxt") as raised:
        from_text(text.encode())
    assert cause in str(raised.value)


@pytest.fixture(scope="module")
def triton_schema():
    """Loaded by its path, since the package that holds it imports gRPC."""
    path = Path(tritonclient.__file__).parent / "grpc" / "model_config_pb2.py"
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ModelConfig


_names = st.text(min_size=1, max_size=8)
_dims = st.lists(st.integers(-1, 2**31 - 1), min_size=1, max_size=4)
_tensors = st.lists(
    st.fixed_dictionaries(
        {"name": _names, "dims": _dims},
        optional={
            "data_type": st.sampled_from(["TYPE_STRING", "TYPE_BF16"]),
            "reshape": st.just({}) | st.fixed_dictionaries({"shape": _dims}),
        },
    ),
    min_size=1,
    max_size=3,
)
_configs = st.fixed_dictionaries(
    {},
    optional={
        "name": _names,
        "max_batch_size": st.integers(1, 2**31 - 1),
        "input": _tensors,
        "output": _tensors,
        "version_policy": st.sampled_from([{"all": {}}, {"latest": {"num_versions": 2}}]),
        "instance_group": st.just([{"kind": "KIND_GPU", "secondary_devices": [{"device_id": 1}]}]),
        "parameters": st.dictionaries(
            _names, st.fixed_dictionaries({"string_value": _names}), min_size=1, max_size=3
        ),
    },
)
_IGNORED = {"model_warmup": [{"inputs": {"x": {"zero_data": True}}}], "response_cache": {}}


@given(meant=_configs, one_line=st.booleans(), short=st.booleans(), utf8=st.booleans())
def test_whatever_protobuf_writes_is_read_back(triton_schema, meant, one_line, short, utf8):
    message = json_format.ParseDict(meant | _IGNORED, triton_schema())
    text = text_format.MessageToString(
        message, as_one_line=one_line, use_short_repeated_primitives=short, as_utf8=utf8
    )
    as_json = json_format.MessageToJson(message, preserving_proto_field_name=short)

    for config in from_text(text.encode()), from_json(as_json.encode()):
        assert config.honoured() == meant
        assert _IGNORED.keys() <= set(config.ignored())


_PIECES = [
    *"{}[]<>:,;\"'\\#-\n",
    "",
    "1e999",
    "9" * 5000,
    "\\xff",
    "\\ud800",
    "\x00",
    "dims",
    "key",
]


@given(st.lists(st.tuples(st.integers(0, len(TYPED)), st.integers(0, 9), st.sampled_from(_PIECES))))
def test_a_mangled_config_is_read_or_refused(edits):
    text = TYPED
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
        with suppress(BadRequest):
            assert json.dumps(from_text(text.encode()).honoured(), ensure_ascii=False).encode()


_keys = st.sampled_from([*MEANT, "dims", "key", "value", "reshape", "all", "sequence_batching"])
_documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "1", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner, max_size=3),
    max_leaves=8,
)


@given(st.binary(max_size=30) | _documents.map(lambda document: json.dumps(document).encode()))
def test_any_bytes_or_json_are_read_or_refused(content):
    for read in from_text, from_json:
        with suppress(BadRequest):
            assert json.dumps(read(content).honoured(), ensure_ascii=False).encode()
