import contextlib
import re

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UnreadableModel
from engines.graph import intake
from engines.graph.reading import read_proto
from engines.graph.saving import save_by_hash
from engines.records.files import GraphLimits, ModelFiles
from tests.cases.mistakes import LFS_POINTER, MISTAKES
from tests.cases.small import counter, dense, scaler, with_external_data


def written(folder, model):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def weights_of(files):
    return intake.load(files).model.graph.initializers["w"].const_value


def test_large_weights_stay_on_disk_until_they_are_asked_for(tmp_path):
    model, weights = dense()
    files = ModelFiles(written(tmp_path, model))

    assert read_proto(files).ByteSize() < 1000
    assert isinstance(weights_of(files), ir.ExternalTensor)
    np.testing.assert_array_equal(weights_of(files).numpy(), weights)


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=MISTAKES)
def test_what_is_not_onnx_is_named(tmp_path, content, message):
    with pytest.raises(UnreadableModel, match=re.escape(message)):
        read_proto(ModelFiles(written(tmp_path, content)))


def test_a_model_in_ort_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(scaler().SerializeToString(), options)

    with pytest.raises(UnreadableModel, match="ORT format"):
        read_proto(ModelFiles(tmp_path / "model.ort"))


def test_a_file_that_is_cut_anywhere_in_its_graph_is_called_cut_off(tmp_path):
    model = counter()
    del model.opset_import[:]
    content = model.SerializeToString()
    for length in range(1, len(content)):
        with pytest.raises(UnreadableModel, match="cut off"):
            read_proto(ModelFiles(written(tmp_path, content[:length])))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(LFS_POINTER, "a Git LFS pointer"), (b"<html>", "an HTML"), (bytes(99), "cut off")],
    ids=["lfs", "html", "short"],
)
def test_a_data_file_that_is_too_short_is_told_why(tmp_path, data, cause):
    (tmp_path / "weights.bin").write_bytes(data)

    with pytest.raises(UnreadableModel, match=rf'"weights\.bin", but .* It is {cause}'):
        read_proto(ModelFiles(written(tmp_path, with_external_data()[0])))


@pytest.mark.parametrize("location", ["../secret", "/secret", "a/../../secret", "..\\x", "C:x", ""])
@pytest.mark.parametrize("uploaded", [False, True])
def test_external_data_cannot_point_outside(tmp_path, location, uploaded):
    model, data = with_external_data(location.replace("/secret", f"/{tmp_path}/secret", 1))
    (tmp_path / "secret").write_bytes(data)
    sent = {"secret": tmp_path / "secret"} if uploaded else None

    with pytest.raises(UnreadableModel, match="points outside"):
        read_proto(ModelFiles(written(tmp_path / "upload", model), sent))


def test_a_link_cannot_lead_external_data_outside(tmp_path):
    model, data = with_external_data()
    path = written(tmp_path / "upload", model)
    (tmp_path / "secret").write_bytes(data)
    path.with_name("weights.bin").symlink_to(tmp_path / "secret")

    with pytest.raises(UnreadableModel, match="is a link that leads outside"):
        read_proto(ModelFiles(path))


def in_a_subgraph(model):
    return model.graph.node[2].attribute[0].g.node[0].attribute[0].t


def in_a_function(model):
    return model.functions.add().node.add().attribute.add().tensors.add()


def in_a_sparse_tensor(model):
    return model.graph.sparse_initializer.add().indices


def in_training_info(model):
    return model.training_info.add().initialization.initializer.add()


@pytest.mark.parametrize(
    "place", [in_a_subgraph, in_a_function, in_a_sparse_tensor, in_training_info]
)
def test_external_data_is_checked_wherever_a_tensor_can_be(tmp_path, place):
    model = counter()
    place(model).CopyFrom(with_external_data("../secret")[0].graph.initializer[0])

    with pytest.raises(UnreadableModel, match="points outside"):
        read_proto(ModelFiles(written(tmp_path, model)))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"offset": 8}, 'takes bytes 8 to 16,392 of "weights.bin", but that file has 16,384'),
        ({"offset": -8}, "takes bytes -8"),
        ({"length": 8}, "needs 16,384 bytes, but has 8"),
        ({"offset": "one"}, "must be integers"),
    ],
)
def test_external_data_must_lie_inside_its_file(tmp_path, entries, message):
    model, data = with_external_data(**entries)
    (tmp_path / "weights.bin").write_bytes(data)

    with pytest.raises(UnreadableModel, match=re.escape(message)):
        read_proto(ModelFiles(written(tmp_path, model)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"raw_data": b"abc"}, "needs 8 bytes, but has 3"),
        ({"float_data": [1, 2, 3]}, "needs 2 values, but has 3"),
        ({}, "needs 2 values, but has 0"),
    ],
)
def test_a_small_tensor_must_fill_its_shape_too(tmp_path, content, message):
    model = scaler()
    model.graph.initializer.add(name="c", dims=[2], data_type=onnx.TensorProto.FLOAT, **content)

    with pytest.raises(UnreadableModel, match=message):
        read_proto(ModelFiles(written(tmp_path, model)))


def test_a_link_to_a_model_finds_the_data_beside_its_target(tmp_path):
    model, data = with_external_data()
    (tmp_path / "link.onnx").symlink_to(written(tmp_path / "real", model))
    (tmp_path / "real/weights.bin").write_bytes(data)

    assert weights_of(ModelFiles(tmp_path / "link.onnx")).tobytes() == data


def test_an_upload_reaches_only_the_files_that_came_with_it(tmp_path):
    model, data = with_external_data("data/weights.bin")
    path = written(tmp_path, model)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights.bin").write_bytes(data)

    with pytest.raises(UnreadableModel, match="the data files sent were: none"):
        read_proto(ModelFiles(path, {}))
    sent = ModelFiles(path, {"weights.bin": tmp_path / "data/weights.bin"})
    assert weights_of(sent).tobytes() == data


def test_one_sent_file_cannot_stand_for_two_of_the_same_name(tmp_path):
    model, data = with_external_data("encoder/weights.bin")
    model.graph.initializer.append(
        with_external_data("decoder/weights.bin")[0].graph.initializer[0]
    )
    (tmp_path / "sent").write_bytes(data)

    with pytest.raises(UnreadableModel, match="under its whole relative path"):
        read_proto(ModelFiles(written(tmp_path, model), {"weights.bin": tmp_path / "sent"}))


def test_a_saved_graph_is_named_by_its_weights_too(tmp_path):
    model, weights = dense()
    first = save_by_hash(intake.from_proto(model).model, tmp_path)
    again = save_by_hash(intake.from_proto(model).model, tmp_path)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights + 1, "w"))
    other = save_by_hash(intake.from_proto(model).model, tmp_path)

    assert first == again
    assert first.model != other.model
    np.testing.assert_array_equal(weights_of(ModelFiles(tmp_path / first.model)).numpy(), weights)


@given(st.sampled_from([scaler, counter]), st.data())
def test_a_damaged_file_is_taken_or_refused_but_never_a_crash(tmp_path_factory, make, data):
    content = bytearray(make().SerializeToString())
    changes = st.dictionaries(st.integers(0, len(content) - 1), st.integers(0, 255), max_size=3)
    for position, byte in data.draw(changes).items():
        content[position] = byte
    path = written(tmp_path_factory.getbasetemp() / "damaged", bytes(content))

    with contextlib.suppress(UnreadableModel, intake.MalformedGraph):
        assert intake.load(ModelFiles(path)).model.graph.outputs


@pytest.mark.parametrize("sent", [None, {}])
def test_every_missing_data_file_is_named_at_once(tmp_path, sent):
    model = scaler()
    for index in range(12):
        model.graph.initializer.append(
            with_external_data(f"{index:02}.bin")[0].graph.initializer[0]
        )
    names = ", ".join(f'"{index:02}.bin"' for index in range(12))

    with pytest.raises(UnreadableModel, match=names):
        read_proto(ModelFiles(written(tmp_path, model), sent))


def with_data_file(folder, size, offset=0):
    """A model on its way in, which uses 16,384 bytes of the file."""
    model, data = with_external_data(offset=offset)
    (folder / "weights.bin").write_bytes((bytes(offset) + data).ljust(size, b"\0"))
    return ModelFiles(written(folder, model), limits=GraphLimits(100, 10))


def test_a_data_file_of_which_a_model_uses_only_a_sliver_is_another_models(tmp_path):
    files = with_data_file(tmp_path, 11_000_000)
    owner = with_external_data()[0]
    owner.graph.initializer[0].dims[:] = [2750, 1000]
    (tmp_path / "owner.onnx").write_bytes(owner.SerializeToString())
    (tmp_path / "damaged.onnx").write_bytes(b"no model")

    with pytest.raises(UnreadableModel, match=r"first 16,384 bytes .* 11,000,000, .* another"):
        read_proto(files)
    assert weights_of(ModelFiles(files.model)).nbytes == 16_384  # One that is stored stays.


@pytest.mark.parametrize(
    ("size", "offset", "twin_at"),
    [
        pytest.param(2 << 20, 0, None, id="padded to a huge page"),
        pytest.param(11_000_000, 10_000_000, None, id="appended to an earlier export"),
        pytest.param(11_000_000, 4096, None, id="behind another model"),
        pytest.param(11_000_000, 0, 16_384, id="shared with a model beside it"),
    ],
)
def test_a_data_file_may_hold_more_than_one_models_weights(tmp_path, size, offset, twin_at):
    files = with_data_file(tmp_path, size, offset)
    if twin_at:
        onnx.save(with_external_data(offset=twin_at)[0], tmp_path / "decoder.onnx")

    np.testing.assert_array_equal(weights_of(files).numpy(), dense()[1])
