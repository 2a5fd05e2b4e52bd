from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from witnesses.numbers import Array, Dyadic
from witnesses.statements.display import above, below, box_radius_log2, quoted

floats = st.floats(allow_nan=False, allow_infinity=False)


def test_the_example_of_the_specification():
    assert Array.of(np.array([1, -2, 300]), 0).data.hex(" ") == "02 03 58 00 00 02"


@given(st.lists(st.integers(-(2**70), 2**70) | st.sampled_from([2**55 - 1, -(2**55), 2**55, 2**63])))
def test_integers_round_trip(integers):
    assert Array.of(np.array(integers, object), 0).integers().tolist() == integers


@given(st.lists(floats, min_size=1))
def test_floats_round_trip(numbers):
    assert Array.of_floats(np.array(numbers)).floats().tolist() == numbers
    assert Dyadic.of(numbers[0]).fraction == Fraction(numbers[0])


@given(st.fractions(), st.integers(-1100, 900))
def test_printed_decimals_keep_a_statement_true(fraction, exponent):
    number = fraction * Fraction(2) ** exponent
    for convert in (Fraction, lambda x: Fraction(repr(x))):
        assert convert(below(number)) <= number <= convert(above(number))


@given(st.fractions(min_value=Fraction(1, 10**30)), st.integers(1, 2000))
def test_the_box_is_the_largest_in_the_ball(radius, dimension):
    side = Fraction(2) ** box_radius_log2(radius, dimension)
    assert dimension * side**2 <= radius**2 < dimension * (2 * side) ** 2


@given(st.text())
def test_quoted_text_is_printable(text):
    assert quoted(text).isprintable()
