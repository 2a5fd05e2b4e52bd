"""Rough estimates of an audit's processor time, in seconds, so that an excessive one is refused at once.

The constants are fitted to the shipped certificates. No verdict of "consistent" or "verified" rests on them.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from audits.failures import require
from audits.network.forward import Network
from witnesses.archive import Archive
from witnesses.numbers import Array
from witnesses.records import claims, intervals
from witnesses.records.base import MAX_SWEPT
from witnesses.records.forecasts import Reach, Tipping

MAX_HOURS = 48.0


def allow(seconds: float, share: float, hours: float) -> None:
    """Reject work that may take more than its share of `hours`."""
    needed = seconds / share / 3600
    require(
        needed <= hours,
        f"the check may take {seconds / 60:.0f} minutes, which is too long for this archive; "
        f"--max-hours {math.ceil(needed)} would allow it",
    )


def gate(archive: Archive, size: int, hours: float) -> Callable[[], None]:
    """What rejects a first level that would take too long, for a file of `size` bytes."""
    return functools.cache(lambda: allow(first_level(archive), first_share(size), hours))


def first_share(size: int) -> float:
    """The first level's share for a file of `size` bytes, since an honest archive grows with its work."""
    return min(1, (size + 30_000) / 1e6) / 100


def _step(size: int, rank: int, arrays: Iterable[Array]) -> float:
    """One pass over a model: its norms in D dimensions, and unpacking it."""
    unpacking = sum(len(array.data) * (1e-7 if array.width > 7 else 2e-8) for array in arrays)
    return 2e-3 + size**2 * (2e-10 * size + 1.4e-9 * rank) + unpacking


def _sweeps(norms: claims.Norms, ranks: Sequence[int], terms: int = 1) -> float:
    count = min(norms.sweeps * len(ranks), MAX_SWEPT)  # a longer sweep is rejected anyway
    return count * terms * (3e-4 + 3e-10 * max(ranks, default=0) ** 3)


def _points(archive: Archive, claim: claims.Orbits | claims.Fate | claims.Chaos) -> float:
    size = archive.models[0].center.shape[0] if archive.models else 0
    ranks = [size if m.carry.mantissa or m.shift else m.left.shape[-1] for m in archive.models]
    steps = [
        _step(size, r, (m.center, m.value, m.left, m.right))
        for m, r in zip(archive.models, ranks, strict=True)
    ]
    orbits = claim.orbits if isinstance(claim, claims.Orbits) else [claim.orbit]
    chain = [] if isinstance(claim, claims.Orbits) else claim.models
    seconds = sum(steps[index] for index in chain if index < len(steps))
    for orbit in orbits:
        cycle = [index for index in orbit.models if index < len(steps)]
        seconds += sum(steps[index] for index in cycle) + len(orbits) * len(cycle) * size * 2e-6
        for norms in orbit.norms, getattr(orbit.stability, "norms", None):
            seconds += _sweeps(norms, [ranks[index] for index in cycle]) if norms else 0
    return seconds


def _curves(
    phases: Sequence[intervals.CurveModel], passes: int, cells: int, norms: Iterable[claims.Norms]
) -> float:
    size, ranks = phases[0].center.shape[-1], [phase.left.shape[-1] for phase in phases]
    terms = max(max(phase.center.shape[0], phase.core.shape[0]) for phase in phases)
    cores = max(phase.core.shape[0] for phase in phases)
    steps = sum(_step(size, p.left.shape[-1], (p.center, p.left, p.core, p.right)) for p in phases)
    restrictions = 2e-6 * terms**2 + len(phases) * cores * (1e-4 + 1e-9 * cores * max(ranks) ** 2)
    return passes * steps + cells * restrictions + sum(_sweeps(each, ranks, cores) for each in norms)


def first_level(archive: Archive) -> float:
    claim = archive.claim
    if isinstance(claim, intervals.Window):
        return sum(_curves(p.phases, 1, len(p.cells), (cell.norms for cell in p.cells)) for p in claim.pieces)
    if isinstance(claim, intervals.Bifurcation):
        return _curves(
            claim.phases, len(claim.cells) + 2, len(claim.cells), (end.norms for end in claim.ends)
        )
    if isinstance(claim, Reach):
        bits = max(0, *(-array.exponent for array in (claim.floors, claim.misses, claim.lower, claim.upper)))
        return claim.steps * len(claim.states) ** 2 * (1e-7 + 1e-12 * bits**2)
    if isinstance(claim, Tipping):
        return 0  # the limits of its format keep it short
    return _points(archive, claim)


def second_level(archive: Archive, network: Network) -> float:
    claim, subject, d, layers = archive.claim, network.subject, network.hidden, len(network.blocks) / 2
    weights = d * (layers * (4 * d + 3 * network.widest) + network.vocabulary)
    models, lengths = 2.5 * len(archive.models), [len(subject.token_ids)]
    if isinstance(claim, intervals.Window | intervals.Bifurcation):
        parts = claim.pieces if isinstance(claim, intervals.Window) else [claim]
        models += sum(4 + phase.center.shape[0] / 2 for part in parts for phase in part.phases)
    elif isinstance(claim, Tipping):
        lengths += [len(phrase.token_ids) for phrase in claim.desirable.phrases + claim.undesirable.phrases]
        lengths.append(max(len(turn.token_ids) for turn in claim.turns))
    elif isinstance(claim, Reach):
        lengths += [1] * len(claim.states)
    model = 0.02 * layers + 2.5e-10 * d * weights * subject.window**2
    return models * model + sum(n * (1.8e-8 * weights + 5e-8 * n * layers * d) for n in lengths)
