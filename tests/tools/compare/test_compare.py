import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gradmatrix.worker.case import accuracy, returned
from gradmatrix.worker.case.returned import CaseError

TOLERANCE = {"float64": 1e-6, "float32": 1e-4, "float16": 2e-2, "complex64": 1e-4}
shapes = arrays.array_shapes(min_dims=0, max_dims=3, max_side=4)
references = arrays.arrays(np.float64, shapes, elements=st.floats(-100, 100))
anything = arrays.arrays(st.sampled_from(list(TOLERANCE)), shapes)
bad_numbers = st.sampled_from([np.nan, np.inf, -np.inf])


def tensors(got, expected, rtol=None):
    """Allowing for no rounding beyond the tolerance."""
    trees = (returned.values(got), returned.reference(expected))
    return accuracy.compare(*trees, rtol, accuracy.Rounding())["tensors"]


def check(got, expected, rtol=None):
    (record,) = tensors({"g": got}, {"g": expected}, rtol)
    return record


def right(got, expected, rtol=None):
    return accuracy.is_right(check(got, expected, rtol))


def with_one(array, data, change):
    spoiled = np.array(array)
    at = data.draw(st.integers(0, array.size - 1))
    spoiled.flat[at] = change(spoiled.flat[at])
    return spoiled, at


@given(references, st.sampled_from(list(TOLERANCE)))
def test_rounding_to_the_gradients_dtype_is_right(expected, dtype):
    expected = np.where(np.abs(expected) > 1e-3, expected, 0)
    record = check(expected.astype(dtype), expected)
    assert accuracy.is_right(record)
    assert record["tolerance"] == TOLERANCE[dtype]


@given(references, st.sampled_from(list(TOLERANCE)), st.data())
def test_one_element_past_the_tolerance_is_wrong_and_shown(expected, dtype, data):
    largest = np.abs(expected).max()
    assume(largest > 1e-2)
    got, at = with_one(expected, data, lambda x: x + 2 * TOLERANCE[dtype] * largest)
    record = check(got.astype(dtype), expected)
    assert not accuracy.is_right(record)
    assert at in record["at"]


@given(references, st.integers(-9, 30))
def test_one_percent_is_wrong_at_any_scale(expected, exponent):
    assume(np.abs(expected).max() > 0.1)
    expected = expected * 10.0**exponent
    assert check(expected * 1.01, expected)["error"] == pytest.approx(0.01)


@given(references, bad_numbers, st.data())
def test_nan_or_infinity_is_wrong_under_any_tolerance(expected, bad, data):
    got, at = with_one(expected, data, lambda _: bad)
    record = check(got, expected, rtol=0.99)
    assert record["fault"] == "not-finite"
    assert record["got"][record["at"].index(at)] == str(bad)
    assert not accuracy.is_right(record)


@given(references, bad_numbers, st.data())
def test_a_reference_must_be_finite(expected, bad, data):
    expected, _ = with_one(expected, data, lambda _: bad)
    with pytest.raises(CaseError, match="NaN or infinity"):
        check(expected, expected)


@given(references, st.data())
def test_no_element_is_too_small_to_be_wrong(expected, data):
    expected, at = with_one(expected, data, lambda _: 1e-20)
    got = np.array(expected)
    got.flat[at] *= 1.01
    assert not right(got, expected)


@pytest.mark.parametrize(
    ("got", "expected", "settled"),
    [
        ([1, 2], [1, 2], True),
        ([1, 4], [1, 2], True),
        ([1e-9], [0], False),
        ([1e6, 2], [1e6, 1], False),
    ],
)
def test_rounding_is_measured_only_where_it_could_decide(got, expected, settled):
    trees = map(returned.values, (got, expected))
    assert accuracy.at_first_sight(*trees, None)[1] is not settled


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ((np.ones(2),), np.ones(2)),
        ({"x": np.ones(2)}, [1, 1]),
        ((np.ones(2), np.zeros(2)), [[1, 1], [0, 0]]),
        ([np.ones(2)], np.ones((1, 2))),
        ({"a": {"b": (np.ones(1), None)}}, {"a": {"b": [[1], None]}}),
    ],
)
def test_the_two_sides_need_not_be_packed_alike(got, expected):
    assert all(map(accuracy.is_right, tensors(got, expected)))


@given(shapes, shapes)
def test_shapes_never_broadcast(one, other):
    assume(one != other)
    with pytest.raises(CaseError, match="shape"):
        check(np.ones(one), np.ones(other))


@given(anything)
def test_any_record_is_strict_json(got):
    record = check(got, np.ones(got.shape))
    assert json.loads(json.dumps(record, allow_nan=False)) == record


@given(st.floats(1e-7, 1e-1), st.floats(0.99, 1.01))
def test_rounding_the_error_never_changes_the_verdict(rtol, factor):
    got = 1 + rtol * factor
    assert right(got, 1.0, rtol) == (got - 1 <= rtol)


def test_none_is_right_only_against_none():
    assert right(None, None)
    assert check(None, 0.0)["fault"] == "missing"
    assert check(0.0, None)["fault"] == "unexpected"


def test_a_large_tensor_does_not_hide_a_small_one():
    got, expected = {"big": 1e6, "small": 2e-6}, {"big": 1e6, "small": 1e-6}
    records = tensors(got, expected)
    assert [accuracy.is_right(record) for record in records] == [True, False]


def test_empty_tensors_numbers_and_conjugates():
    assert right(np.zeros((0, 3)), np.zeros((0, 3)))
    assert right(np.array([2.0]), 2)
    assert not right(np.array([1 + 2j]), np.array([1 - 2j]))


@pytest.mark.parametrize("answer", [None, [], {}, {"g": "text"}, [object()]])
def test_what_is_not_gradients_is_the_cases_fault(answer):
    with pytest.raises(CaseError):
        returned.values(answer)
