"""Exact numbers and untrusted text, made fit to print."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

Bounds = tuple[float, float]


def printable(text: str) -> str:
    """The text with every control, formatting and line-breaking character escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str) -> str:
    """The text in double quotes, on one line."""
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def below(number: Fraction, digits: int = 8) -> float:
    """A float that is at most `number`, both as stored and as Python prints it."""
    return _directed(number, Context(digits, ROUND_FLOOR), -1)


def above(number: Fraction, digits: int = 8) -> float:
    """A float that is at least `number`, both as stored and as Python prints it."""
    return _directed(number, Context(digits, ROUND_CEILING), 1)


def outward(low: Fraction, high: Fraction, digits: int = 12) -> Bounds:
    return below(low, digits), above(high, digits)


def _directed(number: Fraction, context: Context, side: int) -> float:
    top, bottom = number.as_integer_ratio()
    if abs(order := top.bit_length() - bottom.bit_length()) > 1100:  # as far beyond binary64, in fewer digits
        top, bottom = (1 if top > 0 else -1) << max(0, min(order, 1100)), 1 << max(0, min(-order, 1100))

    def wrong(x: float | Decimal) -> bool:
        numerator, denominator = x.as_integer_ratio()
        return side * (numerator * bottom - top * denominator) < 0

    result = float(context.divide(top, bottom))
    while math.isfinite(result) and (wrong(result) or wrong(Decimal(repr(result)))):
        result = math.nextafter(result, side * math.inf)
    return result if math.isfinite(result) or result * side > 0 else math.nextafter(result, 0)


def box_radius_log2(radius: Fraction, dimension: int) -> int:
    """The largest k such that the box of coordinate radius 2^k lies in the Euclidean ball of `radius`."""
    square = radius * radius / dimension
    power = square.numerator.bit_length() - square.denominator.bit_length()
    return (power - (Fraction(2) ** power > square)) // 2
