"""The critical multiplier at the ends of a flip or a fold: Lemma 26."""

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, down, entries, exact, less, power, up
from audits.first_level.curves import Curved, end_of
from audits.first_level.evidence import Step, counted, positive
from audits.first_level.frames import Crossing, Frame
from audits.first_level.norms import around, lipschitz
from audits.outcomes.failures import require, within
from witnesses.records.intervals import End


class Frozen(Step):
    """One matrix of a curve model, which DF is within `error` + L r of."""

    def __init__(self, left: Matrix, right: Matrix, model: Curved, error: mpq) -> None:
        super().__init__(left.shape[0], model.radius, error, model.growth)
        self.left, self.right = left, right

    def factors(self) -> tuple[Matrix, Matrix]:
        return self.left, self.right


def check_end(end: End, cycle: Sequence[Curved], side: int, offset: mpq) -> None:
    """At s = side, a cycle within `offset` ≤ R of the centers has the stated multipliers."""
    period, steps = len(cycle), [_at_end(model, side) for model in cycle]
    frames = [Frame(frame, cycle[0].dimension, 1) for frame in counted(end.frames, period, "frames")]
    apertures = positive(end.apertures, period, "apertures")
    rates, norms = around(end.norms, steps, frames)
    sign, least, most, rest = 1, mpq(1), mpq(1), mpq(1)
    for t, (model, step) in enumerate(zip(cycle, steps, strict=True)):
        with within(f"phase {t}"):
            following, a = (t + 1) % period, apertures[t]
            after, norm = frames[following], norms[following]
            crossing, delta = Crossing(step, frames[t], after, norm), model.deviation(offset)
            if model.probe and model.probe.direction:
                along = end_of(model.probe.direction, side)
                require(bool((entries(end.frames[t].exits)[:, 0] == along).all()), "the exits are not v(s)")
                image = Matrix.of(end_of(model.probe.image, side)).T
                error = exact(model.probe.error) + model.growth * offset
            else:
                left, right = (factor.at(FINE) for factor in step.factors())
                image, error = left @ (right.T @ frames[t].exits), delta * crossing.eta
            stretch = after.readers.T @ image
            middle = int(stretch.mid[0, 0]) * power(stretch.exponent)
            chi = crossing.chi + crossing.phi * delta
            width = stretch.radius + crossing.phi * error + chi * a
            less(width, abs(middle), "0 ∉ J (Lemma 26)")
            q = lipschitz(rates[t], norm.kappa, delta)
            across = norm.kappa * ((image - after.exits * stretch).norm + error) + q * a
            inequality = "κ′ (‖w − ΛE′‖ + δ′) + q a ≤ a′ min |J| (Lemma 26)"
            at_most(across, apertures[following] * (abs(middle) - width), inequality)
            sign = sign if middle > 0 else -sign
            least, most = down(least * (abs(middle) - width)), up(most * (abs(middle) + width))
            rest = up(rest * (q + apertures[following] * chi))
    low, high = sorted((sign * least, sign * most))
    at_most(exact(end.low), low, "low ≤ ∏ J (Lemma 26)")
    at_most(high, exact(end.high), "∏ J ≤ high (Lemma 26)")
    at_most(rest, exact(end.rest), "∏ (q + a′χ̃) ≤ rest (Lemma 26)")


def _at_end(model: Curved, side: int) -> Frozen:
    rows, (left, right) = model.core(), model.factors()
    (core,) = model.terms(Matrix(side ** np.arange(rows.shape[0])[None], 0) @ rows)
    return Frozen(left @ core, right, model, model.jacobian_error)
