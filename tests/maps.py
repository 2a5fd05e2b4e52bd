"""Small maps whose dynamics are known."""

from prover import FormulaMap


def henon(a):
    return FormulaMap(lambda x, y: [1 - a * x**2 + y, 0.3 * x], [0.1, 0.1], "Hénon")


def logistic(r):
    return FormulaMap(lambda x: [r * x * (1 - x)], [0.3], "logistic")
