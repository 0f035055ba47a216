import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.binaries.onnx import MAX_NESTING, Tensor, read_model, require_external_data
from gpudoctor.binaries.protobuf import Message
from gpudoctor.core.errors import InputError
from gpudoctor.workers.onnx_writer import field
from support import onnx_models as models


def test_inputs_outputs_ops_and_weights(tmp_path):
    model = read_model(models.conv(tmp_path / "模型 1.onnx", dtype="float16"))
    assert model.inputs == (Tensor("image", "float16", ("batch", 3, 16, 16)),)
    assert model.outputs == (Tensor("features", "float16", ("batch", 32, 14, 14)),)
    assert (model.ops, model.opset) == ({"Conv": 1, "Relu": 1}, 17)
    assert (model.weight_bytes, model.has_conv1d) == (32 * 27 * 2, False)


def test_token_ids_are_limited_by_their_table(tmp_path):
    ids, mask = read_model(models.embedding(tmp_path / "m.onnx")).inputs
    assert (ids.index_limit, mask.index_limit) == (50, None)


def test_subgraphs_are_counted(tmp_path):
    model = read_model(models.branching(tmp_path / "m.onnx", depth=3))
    assert model.ops == {"If": 3, "Abs": 3, "Neg": 1}
    assert model.control_flow == ("If",)
    assert [tensor.shape for tensor in model.inputs] == [(None, 4), ()]


def test_a_weight_listed_as_an_input_need_not_be_fed(tmp_path):
    inputs = [models.value("x", "float32", [1, 2, 9]), models.value("w", "float32", [4, 2, 3])]
    conv, output = models.node("Conv", ["x", "w"], ["y"]), models.value("y", "float32", None)
    model = read_model(
        models.save(tmp_path / "m.onnx", [conv], inputs, [output], [models.weight("w", (4, 2, 3))])
    )
    assert [tensor.name for tensor in model.inputs] == ["x"]
    assert model.has_conv1d
    assert model.outputs[0].shape is None


def test_external_data_must_be_there_and_whole(tmp_path):
    model = read_model(models.conv(tmp_path / "m.onnx", save_as_external_data=True, location="w.bin"))
    assert model.external_data == {"w.bin": 32 * 27 * 4}
    require_external_data(model)
    (tmp_path / "w.bin").write_bytes(b"short")
    with pytest.raises(InputError, match="cut short: it has 5 bytes"):
        require_external_data(model)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(InputError, match=r"'w\.bin', which is missing"):
        require_external_data(model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04data", "PyTorch checkpoint"),
        (b"<!DOCTYPE html>", "failed download"),
        (b"\x08\x08", "no graph"),
        (b"just some text", "damaged or in another format"),
    ],
)
def test_other_files_are_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path / "m.onnx")


def test_nesting_is_limited(tmp_path):
    graph = b""
    for _ in range(MAX_NESTING + 2):
        graph = field(1, field(5, field(6, graph)))
    (tmp_path / "m.onnx").write_bytes(field(7, graph + field(12, b"")) + field(8, b""))
    with pytest.raises(InputError, match="nest deeper"):
        read_model(tmp_path / "m.onnx")


@given(st.data())
def test_a_cut_file_is_refused_and_a_damaged_one_never_crashes(tmp_path_factory, data):
    path = models.branching(tmp_path_factory.getbasetemp() / "damaged.onnx")
    content = path.read_bytes()
    at = data.draw(st.integers(0, len(content) - 1))
    path.write_bytes(content[:at])
    with pytest.raises(InputError):
        read_model(path)
    path.write_bytes(content[:at] + data.draw(st.binary(min_size=1, max_size=1)) + content[at + 1 :])
    with contextlib.suppress(InputError):
        read_model(path)


@given(st.lists(st.integers(-(2**63), 2**63 - 1)), st.lists(st.text()))
def test_fields_round_trip(numbers, texts):
    data = field(1, *numbers) + field(300, *texts)
    message = Message(data, 0, len(data))
    assert (message.integers(1), message.texts(300)) == (numbers, texts)
