"""The lemmas about claims once more, slow and obvious: dense float64 matrices and no error bounds.

`excess` is the most by which one of an archive's inequalities fails, relative to its two sides. It is
negative if all hold. The auditor must agree wherever it is not close to 0.
"""

import math
from fractions import Fraction
from itertools import combinations
from types import SimpleNamespace

import numpy as np
from numpy.linalg import norm

from witnesses.records.claims import Attracting, Chaos, Fate, Unstable


def excess(archive):
    try:
        with np.errstate(all="ignore"):
            pairs = _claim(archive.claim, [_model(saved) for saved in archive.models])
            ratios = [(a - b) / (abs(a) + abs(b)) if a != b else 0 for a, b in pairs]
    except (AssertionError, AttributeError, IndexError, ValueError, ArithmeticError):
        return math.inf
    return max(ratio if math.isfinite(ratio) else math.inf for ratio in ratios)


def _model(saved):
    size, carry = saved.center.shape[0], float(saved.carry)
    assert saved.center.shape == saved.value.shape == (size,) and len(saved.left.shape) == 2
    c, y = (x.integers().astype(object) * Fraction(2) ** x.exponent for x in (saved.center, saved.value))
    shift = np.eye(size, k=saved.shift) if saved.shift else 0
    a = carry * np.eye(size) + (1 - carry) * shift + saved.left.floats() @ saved.right.floats().T
    e, rho, growth = map(float, (saved.value_error, saved.jacobian_error, saved.growth))
    assert min(e, rho, growth) >= 0 and a.shape == (size, size) and saved.shift < size
    return SimpleNamespace(c=c, y=y, A=a, R=float(saved.radius), e=e, rho=rho, L=growth)


def _positive(numbers, count):
    assert len(numbers) == count and all(number.mantissa > 0 for number in numbers)
    return [float(number) for number in numbers]


def _distance(x, y):
    return norm((x - y).astype(float))


def _frame(saved):
    e, readers = saved.exits.floats(), saved.readers.floats()
    assert e.shape == readers.shape and e.ndim == 2
    f = readers @ np.linalg.inv(e.T @ readers)
    return SimpleNamespace(E=e, F=f, P=np.eye(len(e)) - e @ f.T)


def _sweep(models, rates, last, frames=None):
    """Q_0, …, Q_n, each with its κ."""
    norms = [last]
    for t in reversed(range(len(models))):
        rest = models[t].A.T @ norms[0].Q @ models[t].A / rates[t] ** 2
        p, size = (frames[t].P, norm(frames[t].E) * norm(frames[t].F)) if frames else (np.eye(len(rest)), 1)
        norms.insert(
            0, SimpleNamespace(Q=p.T @ p + p.T @ rest @ p, k=math.sqrt(size**2 + norm(p.T @ rest @ p)))
        )
    return norms


def _euclidean(scale, model):
    return SimpleNamespace(Q=scale**2 * np.eye(len(model.A)), k=scale)


def _around(saved, cycle, frames=None):
    rates, (ceiling,), m = _positive(saved.rates, len(cycle)), _positive([saved.ceiling], 1), saved.sweeps
    norms = _sweep(cycle * m, rates * m, _euclidean(ceiling, cycle[0]), frames and frames * m)
    yield norms[0].k, ceiling
    return rates, [*norms[: len(cycle)], norms[0]]


def _q(model, rate, following, r):
    return math.hypot(rate, following.k * (model.rho + model.L * r))


def _crossing(model, frame, after, following):
    image = model.A @ frame.E
    gram = image.T @ after.F @ after.F.T @ image
    mu = math.sqrt(max(0, min(2 * gram.diagonal() - abs(gram).sum(1))))
    psi = math.sqrt(norm(image.T @ following.Q @ image))
    return mu, norm(after.F.T @ model.A @ frame.P), psi, norm(after.F), norm(frame.E)


def _orbit(orbit, models):
    cycle = [models[index] for index in orbit.models]
    p, (r, r0), claim = len(cycle), _positive([orbit.radius, orbit.offset], 2), orbit.stability
    gaps = [_distance(m.y, cycle[(t + 1) % p].c) + m.e for t, m in enumerate(cycle)]
    norms = _sweep(cycle, [1] * p, _euclidean(0, cycle[0]))
    one = monodromy = np.eye(len(cycle[0].A))
    for model in cycle:
        monodromy = model.A @ monodromy
    b, y, z = np.linalg.inv(one - monodromy), 0, 0
    for j in reversed(range(p)):
        g = math.sqrt(norm(b.T @ norms[0].Q @ b)) + norms[j + 1].k
        b, y, z = b @ cycle[j].A, y + g * gaps[j], z + g * (cycle[j].rho + cycle[j].L * r)
    yield from [(r0, r), (y + z * r, r), (y, (1 - z) * r0), *((r, model.R) for model in cycle)]
    yield from ((2 * r0, _distance(cycle[0].c, cycle[p // q].c)) for q in range(2, p + 1) if p % q == 0)
    rates, norms = yield from _around(orbit.norms, cycle)
    yield (
        math.prod(_q(m, rates[t], norms[t + 1], r0) for t, m in enumerate(cycle)),
        float(orbit.multiplier_bound),
    )
    if isinstance(claim, Attracting):
        rates, norms = yield from _around(claim.norms, cycle)
        s = _positive(claim.sizes, p)
        qs = [_q(m, rates[t], norms[t + 1], s[t]) for t, m in enumerate(cycle)]
        for t, radius in enumerate(_positive(claim.radii, p)):
            yield from [
                (s[t], cycle[t].R),
                (qs[t] * s[t] + norms[t + 1].k * gaps[t], s[(t + 1) % p]),
                (norms[t].k * max(r0, radius), s[t]),
            ]
        yield from [(math.prod(qs), float(claim.contraction)), (float(claim.contraction), 1)]
    if isinstance(claim, Unstable):
        frames, a, product = [_frame(frame) for frame in claim.frames], _positive(claim.apertures, p), 1
        assert len(frames) == p
        rates, norms = yield from _around(claim.norms, cycle, frames)
        for t, model in enumerate(cycle):
            mu, chi, psi, phi, eta = _crossing(model, frames[t], frames[(t + 1) % p], norms[t + 1])
            error = (model.rho + model.L * r0) * (eta + a[t])
            g = mu - chi * a[t] - phi * error
            yield psi + rates[t] * a[t] + norms[t + 1].k * error, a[(t + 1) % p] * g
            product *= g
        yield from [(float(claim.multiplier_floor), product), (1, float(claim.multiplier_floor))]
    return cycle, norms


def _claim(claim, models):
    if isinstance(claim, Fate):
        yield from _fate(claim, models)
    elif isinstance(claim, Chaos):
        yield from _chaos(claim, models)
    else:
        for orbit in claim.orbits:
            yield from _orbit(orbit, models)
        for one, other in combinations(claim.orbits, 2):
            if len(one.models) == len(other.models):
                apart = min(_distance(models[one.models[0]].c, models[j].c) for j in other.models)
                yield float(one.offset) + float(other.offset), apart


def _fate(claim, models):
    cycle, _ = yield from _orbit(claim.orbit, models)
    chain, s = [models[index] for index in claim.models], 0
    rates = _positive(claim.rates, len(chain))
    norms = _sweep(chain, rates, _euclidean(1, chain[0]))
    for t, (model, following) in enumerate(zip(chain, [*chain[1:], cycle[claim.phase]], strict=True)):
        yield s, model.R
        s = _q(model, rates[t], norms[t + 1], s) * s + norms[t + 1].k * (
            _distance(model.y, following.c) + model.e
        )
    yield s, float(claim.orbit.stability.radii[claim.phase])


def _chaos(claim, models):
    cycle, cones = yield from _orbit(claim.orbit, models)

    def sets(*lists):
        for model, saved, sizes in zip(*lists, strict=True):
            frame, (a, b) = _frame(saved), _positive([sizes.exit, sizes.entry], 2)
            yield SimpleNamespace(model=model, frame=frame, a=a, b=b, r=norm(frame.E) * a + b)

    def covers(source, target, following, rate):
        model, v = source.model, (source.model.y - target.model.c).astype(float)
        mu, chi, psi, phi, _ = _crossing(model, source.frame, target.frame, following)
        n = model.e + model.rho * source.r + model.L * source.r**2 / 2
        yield source.r, model.R
        yield target.a, mu * source.a - chi * source.b - phi * n - norm(target.frame.F.T @ v)
        yield (
            psi * source.a + rate * source.b + following.k * n + math.sqrt(abs(v @ following.Q @ v)),
            target.b,
        )

    saddle = claim.orbit.stability
    short = list(sets(cycle, saddle.frames, claim.orbit_sets))
    away = list(sets([models[index] for index in claim.models], claim.frames, claim.sets))
    for t, source in enumerate(short):
        yield from covers(source, short[(t + 1) % len(short)], cones[t + 1], float(saddle.norms.rates[t]))
    loop, rates = [short[0], *away], _positive(claim.rates, len(away) + 1)
    norms = _sweep([x.model for x in loop], rates, cones[0], [x.frame for x in loop])
    for t, source in enumerate(loop):
        yield from covers(
            source, loop[(t + 1) % len(loop)], norms[t + 1], rates[t] * (1 if t else norms[0].k)
        )
    apart = away[claim.separator]
    yield from ((apart.r + x.r, _distance(apart.model.c, x.model.c)) for x in short + away if x is not apart)
    (h,) = _positive([claim.entropy], 1)
    yield 1, math.exp(-h * len(short)) + math.exp(-h * len(loop))
