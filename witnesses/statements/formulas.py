"""A formula as equations that a reader can compare with their own."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from witnesses.records.subjects import BINARY, Applied, Formula
from witnesses.statements.display import quoted

LONGEST = 72  # characters of a part that gets no name of its own
SUM, QUOTIENT, PRODUCT, POWER, ATOM = range(5)  # how tightly a text binds
# The sign, and how tightly the result and each operand bind.
INFIX = {
    "add": ("+", SUM, SUM, QUOTIENT),
    "subtract": ("−", SUM, SUM, QUOTIENT),
    "multiply": ("·", PRODUCT, PRODUCT, POWER),
    "divide": ("/", QUOTIENT, PRODUCT, POWER),
}
FUNCTIONS = {"log": "ln", "sqrt": "√"}
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
PARAMETERS = [[], ["Here λ is the parameter."], ["Here λ₁ and λ₂ stand for parameter and parameter2."]]
DECIMALS = "Each decimal fraction stands for its nearest binary64."


class _Part(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _numbered(letter: str, number: int) -> str:
    return letter + str(number).translate(SUBSCRIPTS)


def _constant(number: Fraction) -> _Part:
    """A decimal stands for its nearest binary64, so an integer is written in full and no other is rounded."""
    size = abs(number)
    if size.denominator == 1:
        part = _Part(str(size))
    elif size < 2**53 and float(size) == size:
        part = _Part(repr(float(size)), PRODUCT if "e" in repr(float(size)) else ATOM)
    else:
        part = _Part(f"{size.numerator} / {size.denominator}", QUOTIENT)
    return _Part(f"−{part.text}", SUM) if number < 0 else part


def _applied(step: Applied, parts: list[_Part]) -> _Part:
    operation, first, second = step
    if second is None:
        if operation == "negate":
            return _Part(f"−{parts[first].within(PRODUCT)}", SUM)
        return _Part(f"{FUNCTIONS.get(operation, operation)}({parts[first].text})", POWER)
    if operation == "power":
        return _Part(f"{parts[first].within(ATOM)}^{second}", POWER)
    sign, binding, left, right = INFIX[operation]
    return _Part(f"{parts[first].within(left)} {sign} {parts[second].within(right)}", binding)


def formula_lines(formula: Formula) -> list[str]:
    """F first. A part that is long, or used twice, is defined after it, so the text grows like the steps."""
    size = len(formula.outputs)
    coordinates = list("xyz"[:size]) if size <= 3 else [_numbered("x", i + 1) for i in range(size)]
    parts = list(map(_Part, [*([], ["λ"], ["λ₁", "λ₂"])[formula.parameters], *coordinates]))
    uses, named = Counter[int | None](formula.outputs), list[str]()
    for step in formula.steps:
        if not isinstance(step, str):
            uses.update(step[1:] if step[0] in BINARY else step[1:2])
    for number, step in enumerate(formula.steps, formula.inputs):
        part = _constant(Fraction(step)) if isinstance(step, str) else _applied(step, parts)
        if len(part.text) > LONGEST or (uses[number] > 1 and not isinstance(step, str)):
            name = _numbered("u", len(named) + 1)
            named.append(f"{name} = {part.text}")
            part = _Part(name)
        parts.append(part)
    image = ", ".join(parts[number].text for number in formula.outputs)
    head = f"F({', '.join(coordinates)}) = {image if size == 1 else f'({image})'}"
    return [head, *named]


def formula_words(formula: Formula) -> list[str]:
    constants = (abs(Fraction(step)) for step in formula.steps if isinstance(step, str))
    return [
        f"F is the exact real-number map of this formula. It is called {quoted(formula.name)}.",
        *(f"  {line}" for line in formula_lines(formula)),
        *PARAMETERS[formula.parameters],
        *[DECIMALS] * any(Fraction(_constant(x).text.replace(" ", "")) != x for x in constants),
    ]
