import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import to_builtins

from gpudoctor.binaries.onnx import Model, Tensor
from gpudoctor.core.errors import InputError
from gpudoctor.models.feeds import format_shape, make_plan, parse_shape
from gpudoctor.workers.inference.inputs import make_feed


def model(*inputs):
    empty = {"ops": {}, "external_data": {}, "weight_types": frozenset(), "outputs": ()}
    return Model(path=Path("m.onnx"), inputs=inputs, opset=17, weight_bytes=0, has_conv1d=False, **empty)


IMAGE = model(Tensor("image", "float32", ("N", 3, "height", "width")))
TEXT = model(
    Tensor("input_ids", "int64", ("batch_size", "sequence"), 50),
    Tensor("attention_mask", "int32", ("batch_size", "sequence")),
    Tensor("token_type_ids", "int64", ("batch_size", "sequence"), 1),
)


def shapes(model, *texts, **more):
    return list(make_plan(model, map(parse_shape, texts), **more).shapes.values())


@pytest.mark.parametrize(
    "text", ["image=2x3x8x9", "image:2,3,8,9", "2x3x8x9", "image=[2, 3, 8, 9]", "2×3×8×9"]
)
def test_ways_to_write_a_shape(text):
    assert shapes(IMAGE, text) == [(2, 3, 8, 9)]


def test_dynamic_dimensions_have_usual_sizes_or_those_given():
    assert shapes(IMAGE) == [(1, 3, 224, 224)]
    assert shapes(IMAGE, "height=32", "N=4") == [(4, 3, 32, 224)]
    assert shapes(TEXT, batch=5) == [(5, 128)] * 3
    assert shapes(TEXT, "input_ids=2x7") == [(2, 7)] * 3
    assert shapes(model(Tensor("x:0", "float32", (None, None, None, 3))), batch=2) == [(2, 224, 224, 3)]
    assert shapes(model(Tensor("x:0", "float32", (None, 4))), "x:0=6x4") == [(6, 4)]


def test_the_batch_need_not_come_first():
    recurrent = model(Tensor("x", "float32", ("time", "batch", 8)), Tensor("h", "float32", (2, "batch", 8)))
    assert shapes(recurrent, batch=3) == [(128, 3, 8), (2, 3, 8)]


def test_a_decoder_s_mask_covers_its_past():
    decoder = model(
        Tensor("input_ids", "int64", ("batch_size", "sequence_length")),
        Tensor("attention_mask", "int64", ("batch_size", "past_sequence_length + 1")),
        Tensor("past.0.key", "float32", ("batch_size", 12, "past_sequence_length", 64)),
    )
    assert shapes(decoder, "sequence_length=4", "past_sequence_length=0") == [(1, 4), (1, 4), (1, 12, 0, 64)]


@pytest.mark.parametrize(
    ("of", "texts", "more", "message"),
    [
        (IMAGE, ["imag=1x3x8x8"], {}, "did you mean 'image'"),
        (IMAGE, ["1x4x8x8"], {}, "is N×3×height×width, not 1×4×8×8"),
        (IMAGE, ["image=3x8x8"], {}, "not 3×8×8"),
        (IMAGE, ["99999x3x9999x9999"], {}, "RAM"),
        (IMAGE, ["N=0"], {}, "the batch is empty"),
        (TEXT, ["2x7"], {}, "needs an input's name"),
        (model(Tensor("x", "float32", (1, 4))), [], {"batch": 2}, r"fixed batch dimension \(x is 1×4\)"),
        (model(Tensor("x", "float32", (1, "length"))), [], {"batch": 2}, "fixed batch dimension"),
        (model(Tensor("x", "string", (1,))), [], {}, "of type string"),
        (model(Tensor("x", "float32", None)), [], {}, "declares no shape"),
    ],
)
def test_what_cannot_be_fed_is_refused(of, texts, more, message):
    with pytest.raises(InputError, match=message):
        shapes(of, *texts, **more)


def test_generated_values_suit_the_input_and_differ_between_variants():
    plan = to_builtins(make_plan(TEXT, batch=4))
    first, second = make_feed(plan, 0), make_feed(plan, 1)
    assert [array.dtype.name for array in first.values()] == ["int64", "int32", "int64"]
    assert (first["input_ids"].min(), first["input_ids"].max()) == (0, 49)
    assert not first["token_type_ids"].any()
    assert first["attention_mask"].all()
    assert second["attention_mask"][:, :64].all() and not second["attention_mask"].all()
    assert (first["input_ids"] != second["input_ids"]).any()


def test_real_inputs_are_cast_repeated_and_varied(tmp_path):
    image = np.arange(2 * 3 * 4 * 6, dtype="float64").reshape(2, 3, 4, 6)
    np.savez(tmp_path / "in.npz", image)
    plan = to_builtins(make_plan(IMAGE, batch=3, file=tmp_path / "in.npz"))
    given, varied = make_feed(plan, 0)["image"], make_feed(plan, 1)["image"]
    assert given.dtype == "float32" and np.array_equal(given, image[[0, 1, 0]])
    assert not np.array_equal(given, varied) and given.sum() == varied.sum()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"picture": np.zeros((1, 3, 2, 2))}, "no array for the input 'image'"),
        ({"image": np.zeros((3, 2, 2))}, "not 3×2×2"),
        ({"image": np.array(["a"])}, "the model takes float32"),
        ({"image": np.array([None])}, "cannot read"),
    ],
)
def test_bad_input_files(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=message):
        make_plan(IMAGE, file=tmp_path / "in.npz")


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=6), st.text(max_size=30))
def test_shapes_round_trip_and_other_text_is_refused_cleanly(sizes, text):
    assert parse_shape(f"a={format_shape(sizes)}") == ("a", tuple(sizes))
    with contextlib.suppress(InputError):
        parse_shape(text)
