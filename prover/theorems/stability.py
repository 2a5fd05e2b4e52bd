"""Multipliers, basins and instability of a located orbit (Lemmas 12, 13 and 15)."""

import math
from collections.abc import Sequence

import numpy as np
from flint import arb

from prover.arithmetic.balls import ceiling, floor, require, shown
from prover.runtime.errors import NotProved
from prover.theorems import choices
from prover.theorems.frames import Frame, Passage, invariant_cone
from prover.theorems.norms import CycleNorms, lipschitz
from prover.theorems.orbits import Located
from prover.theorems.steps import with_next
from witnesses.numbers import Dyadic
from witnesses.records.claims import Attracting, Unstable


def _factors(orbit: Located, norms: CycleNorms, radii: Sequence[float]) -> list[arb]:
    return [
        lipschitz(norms.rates[t], norms.gain(t + 1), step.error(arb(r)))
        for t, (step, r) in enumerate(zip(orbit.steps, radii, strict=True))
    ]


def multiplier_bound(orbit: Located, norms: CycleNorms) -> float:
    """Lemma 12: an upper bound on the spectral radius of the monodromy."""
    return ceiling(math.prod(_factors(orbit, norms, [orbit.offset] * len(orbit.steps))))


def basin(orbit: Located, norms: CycleNorms) -> Attracting:
    """Lemma 13, on nearly the largest sizes with q_t·s_t + κ·gap_t ≤ s_(t+1) at every phase."""
    gaps = [norms.gain(t + 1) * a.gap(b) for t, (a, b) in enumerate(with_next(orbit.steps))]
    gains = [norms.gain(t) for t in range(len(gaps))]
    sizes = choices.basin_sizes(norms.rates, [floor(step.radius) for step in orbit.steps])
    while all(
        size > 0 and gain * orbit.offset <= size for gain, size in zip(gains, sizes.tolist(), strict=True)
    ):
        here, there = sizes.tolist(), np.roll(sizes, -1).tolist()
        factors = _factors(orbit, norms, here)
        contraction = ceiling(math.prod(factors))
        if contraction < 1 and all(
            q * a + gap <= b for q, gap, a, b in zip(factors, gaps, here, there, strict=True)
        ):
            radii = [Dyadic.of(floor(size / gain)) for size, gain in zip(here, gains, strict=True)]
            return Attracting(norms.record, list(map(Dyadic.of, here)), Dyadic.of(contraction), radii, None)
        sizes *= 7 / 8
    raise NotProved("no ball about the orbit is proved to contract: q·s + κ·gap ≤ s′ fails for every s")


def cycle_passages(norms: CycleNorms) -> list[Passage]:
    frames = norms.frames
    return [
        Passage.of(norms.steps[t], frames[t], frames[(t + 1) % len(frames)], form)
        for t, form in norms.arrivals()
    ][::-1]


def instability(orbit: Located, frames: Sequence[Frame], norms: CycleNorms) -> Unstable:
    """Lemma 15: a cone that the monodromy keeps and stretches."""
    passages = cycle_passages(norms)

    def image(t: int, aperture: float) -> tuple[arb, arb]:
        """g_t, and the left side of the inequality for a_(t+1)."""
        p, a = passages[t], arb(aperture)
        blur = orbit.steps[t].error(arb(orbit.offset)) * (p.exit + a)
        g = p.stretch - p.leak * a - p.reader * blur
        require(g > 0, f"the cone's growth g = {shown(g)} is not positive")
        return g, p.tilt + norms.rates[t] * a + p.gain * blur

    def following(t: int, aperture: float) -> float:
        g, across = image(t, aperture)
        return ceiling(across / g)

    if not (apertures := invariant_cone(following, len(passages), 2.0**-40)):
        raise NotProved("no cone about the exit directions is proved invariant")
    stretch = math.prod(image(t, a)[0] for t, a in enumerate(apertures))
    require(stretch > 1 + 2.0**-40, f"the cone is stretched by {shown(stretch)}, not by more than 1")
    sizes = list(map(Dyadic.of, apertures))
    return Unstable([frame.record for frame in frames], norms.record, sizes, Dyadic.of(floor(stretch)))
