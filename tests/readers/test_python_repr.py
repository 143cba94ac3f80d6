"""vLLM and SGLang log values as Python prints them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forensics.readers.server_logs.python_repr import read_repr

NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text() | st.text("ab'\"\\n\n, :]})")
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
)


@given(VALUES)
def test_any_value_is_read_back_with_its_types(value):
    text = f"Params(value={value!r}, last=1)"
    found, end = read_repr(text, 0)
    assert (repr(found), end) == (repr({"value": value, "last": 1}), len(text))


def test_enums_and_values_with_a_cut_stand_beside_plain_ones():
    text = "Params(kind=<Kind.DELTA: 1>, ids=[1, 2] ... [8, 9], n=2, stop=['a',  'b'])"
    expected = {"kind": "<Kind.DELTA: 1>", "ids": None, "n": 2, "stop": ["a", "b"]}
    assert read_repr(text, 0)[0] == expected


@pytest.mark.parametrize("text", ["P(a=1, b='x", "P(a=1, ", "P(a=1", "{'a': 1]", "P(a='x' b=2)"])
def test_a_value_that_breaks_off_is_refused(text):
    with pytest.raises(ValueError, match=r"breaks off|comma"):
        read_repr(text, 0)
