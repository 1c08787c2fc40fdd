"""Requests in each of TensorFlow Serving's forms, and the faults that name their input."""

import json

import numpy as np
import pytest
from starlette.exceptions import HTTPException

from hparam import HparamError
from hparam.exporting.signature import InputTensor, OutputTensor, Signature
from hparam.serving.protocol import MAX_ANSWER_VALUES, read_request, response
from hparam.serving.values import SentValues

GRID = InputTensor(name="grid", dtype="float32", shape=[None, 2], array="grid")
TOWN = InputTensor(
    name="town",
    dtype="string",
    shape=[None],
    array="table",
    column="town",
    categories=["", "a", "Å"],
)
OUTPUTS = [OutputTensor(name=name, shape=[None], head=name, kind="regression") for name in "yz"]


def read(request, inputs=(GRID, TOWN), outputs=OUTPUTS):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    signature = Signature(inputs=list(inputs), outputs=outputs)
    return read_request(body, signature, SentValues(signature, {}))


@pytest.mark.parametrize(
    "sent",
    [
        {"inputs": {"grid": [[1, None], [True, 2.5]], "town": ["Å", None], "id": [7, 8]}},
        {
            "signature_name": "serving_default",
            "instances": [
                {"grid": [1, float("nan")], "town": {"b64": "w4U="}},
                {"town": "", "grid": [1, 2.5]},
            ],
        },
    ],
)
def test_rows_and_columns_give_the_same_inputs(sent):
    inputs, is_by_row = read(sent)

    np.testing.assert_array_equal(inputs["grid"], [[1, np.nan], [1, 2.5]])
    assert (inputs["town"].tolist(), is_by_row) == (["Å", ""], "instances" in sent)


@pytest.mark.parametrize("key", ["inputs", "instances"])
def test_a_models_only_input_needs_no_name(key):
    assert read({key: [[1, 2]]}, [GRID])[0]["grid"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": [[1, "2"]]}, "'grid' takes finite numbers.*'2'"),
        ({"grid": [[1, 1e39]]}, "'grid' takes finite numbers"),
        ({"grid": [[1, 10**400]]}, "'grid' takes finite numbers"),
        ({"grid": [[1, float("inf")]]}, "'grid' takes finite numbers"),
        ({"grid": [1, 2]}, r"'grid' has the shape \[2\], but it must have \[rows, 2\]"),
        ({"grid": [[1, 2], [3]]}, "'grid' has the shape"),
        ({"grid": [[1, [2]]]}, "'grid' takes finite numbers"),
        ({"grid": []}, "at least one row"),
        ({"town": [{"a": 1}]}, "'town' takes numbers or strings"),
        ({"town": ["\ud800"]}, "'town' takes numbers or strings"),
        ({"town": ["a", "b"]}, "'town' has 2 rows, but 'grid' has 1"),
    ],
)
def test_a_bad_input_is_named(changes, message):
    with pytest.raises(HparamError, match=message):
        read({"inputs": {"grid": [[1, 2]], "town": ["a"]} | changes})


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (b"grid=1", "not JSON"),
        (b"[" * 10**5, "not JSON"),
        ({"rows": []}, 'either "instances" or "inputs"'),
        ({"instances": [{"town": "a"}]}, r"instances\[0\] lacks the input 'grid'.* send NaN"),
        ({"instances": [{"town": "a", "grid": [1, 2], "id": 7}]}, "'id', which is not an input"),
        ({"inputs": {"grid": [[1, 2]], "twon": ["a"]}}, "lacks the input 'town', and has 'twon'"),
        ({"inputs": [[1, 2]]}, "an object with the inputs grid, town"),
        ({"inputs": {}, "signature_name": "other"}, "only signature_name"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_a_bad_request_is_explained(sent, message):
    with pytest.raises(HparamError, match=message):
        read(sent)


@pytest.mark.parametrize(
    "changes", [{"x" * 10**6: 1}, {"grid": ["x" * 10**6, 1]}], ids=["name", "value"]
)
def test_a_refusal_is_short_however_long_its_cause(changes):
    with pytest.raises(HparamError) as refusal:
        read({"instances": [{"grid": [1, 2], "town": "a"} | changes]})
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("key", ["inputs", "instances"])
def test_the_rows_of_a_request_are_limited_by_the_size_of_its_answer(key):
    wide = [OutputTensor(name="y", shape=[None, MAX_ANSWER_VALUES // 3], head="y", kind="classes")]

    assert len(read({key: [[1, 2]] * 3}, [GRID], wide)[0]["grid"]) == 3
    with pytest.raises(HTTPException, match=r"413.* at most 3 rows"):
        read({key: [[1, 2]] * 4}, [GRID], wide)


@pytest.mark.parametrize(
    ("n_outputs", "is_by_row", "expected"),
    [
        (1, True, {"predictions": [1, 2]}),
        (1, False, {"outputs": [1, 2]}),
        (2, True, {"predictions": [{"y": 1, "z": 3}, {"y": 2, "z": 4}]}),
        (2, False, {"outputs": {"y": [1, 2], "z": [3, 4]}}),
    ],
)
def test_the_answer_has_the_form_of_the_request(n_outputs, is_by_row, expected):
    outputs = {"y": np.array([1, 2]), "z": np.array([3, 4])}
    signature = Signature(inputs=[GRID], outputs=OUTPUTS[:n_outputs])
    assert response(outputs, signature, is_by_row=is_by_row) == expected


def test_sparse_ids_need_a_value_each():
    ids = InputTensor(name="ids", dtype="int64", shape=[None, None], array="i", values="v")
    values = InputTensor(name="values", dtype="float32", shape=[None, None], array="v")

    inputs, _ = read({"inputs": {"ids": [[3, 4]], "values": [[1, 2]]}}, [ids, values])
    assert inputs["ids"].tolist() == [[3, 4]]
    with pytest.raises(HparamError, match="'values' must have one value for each of 'ids'"):
        read({"inputs": {"ids": [[3, 4]], "values": [[1]]}}, [ids, values])


def test_an_arrays_marker_of_a_missing_value_is_read_as_in_training():
    x = InputTensor(name="x", dtype="float32", shape=[None, 2], array="x")
    reader = SentValues(Signature(inputs=[x], outputs=[], missing_words=["-99.9"]), {})

    np.testing.assert_array_equal(reader.array(x, np.float32([[1, -99.9]])), [[1, np.nan]])
