"""Known answers for normal forms and cusps."""

import numpy as np
import pytest

from prover import FormulaFamily, NotProved
from prover.search.derivatives import OwnMaps
from prover.search.locus import nearest_cusp


def gallas(a=1.0, b=1.0, start=-1.0):
    return FormulaFamily(lambda a, b, x: [(a - x * x) ** 2 - b], [start], "Gallas", {"a": a, "b": b})


@pytest.mark.parametrize(("values", "x"), [((0.75, 0.75), -0.5), ((0.76, 0.74), -0.4), ((0.77, 0.77), -0.5)])
def test_the_cusp_next_to_a_rough_cycle(values, x):
    form = nearest_cusp(OwnMaps(gallas().step), np.array([[x]]), values)
    assert form.site.values == pytest.approx((0.75, 0.75), abs=1e-9)
    assert [form.site.states[0, 0], *form.a, form.b, form.c] == pytest.approx([-0.5, 1, -1, 0, -2], abs=1e-5)


def test_a_straight_fold_has_no_cusp():
    with pytest.raises(NotProved, match="no cusp"):
        nearest_cusp(OwnMaps(lambda x, p: x + x * x + p[:, :1] - p[:, 1:]), np.array([[-0.01]]), (0.0, 1e-4))
