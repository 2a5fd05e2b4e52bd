"""Verdicts in words. Every decimal is rounded in the direction that keeps its statement true."""

from collections.abc import Iterator
from typing import Any

from audits.results import Audit, Basin, OrbitFacts
from witnesses.display import above, below, box_radius_log2, quoted

MAX_REASON = 600  # characters, since a reason may quote the archive


def audit_line(result: Audit) -> str:
    if result.theorem is None:
        return f"{result.path}: rejected: {(result.reason or '')[:MAX_REASON]}"
    facts = [_orbit(orbit) for orbit in result.theorem.orbits]
    return f"{result.path}: {result.verdict}: {'; '.join(filter(None, [result.theorem.summary, *facts]))}"


def audits_json(results: list[Audit]) -> dict[str, Any]:
    """The keys of the first rejected archive or of the only one, and all results under `archives`."""
    rejected = [result for result in results if result.verdict == "rejected"]
    top = (
        (rejected or results)[0].json() if rejected or len(results) == 1 else {"verdict": results[0].verdict}
    )
    return top | {"archives": [result.json() for result in results]}


def basin_lines(result: Basin) -> Iterator[str]:
    theorem = result.audit.theorem
    if theorem is None:
        yield audit_line(result.audit)
        return
    yield f"{result.audit.path}: consistent (rechecked from the saved local models, not from the checkpoint)"
    for index, orbit in enumerate(theorem.orbits):
        rate = (
            f", contraction ≤ {above(orbit.contraction, 4)} per period"
            if orbit.contraction is not None
            else ""
        )
        yield f"orbit {index}: {_orbit(orbit)}{rate}"
        for phase, radius in enumerate(orbit.basin_radii):
            box = box_radius_log2(radius, orbit.dimension)
            yield f"  phase {phase}: Euclidean radius {below(radius, 4)}, which holds a box of radius 2^{box}"
    for index, place in enumerate(result.points):
        ball, ratio = f"orbit {place.orbit}, phase {place.phase}", place.distance / place.radius
        if place.inside:
            yield f"point {index}: inside the ball of {ball}, at most {above(ratio, 4)} radii from its center"
        else:
            far = f"at least {below(place.distance, 4)} ({below(ratio, 4)} radii)"
            yield f"point {index}: not proved: {far} from the center of the nearest ball, of {ball}"
    if result.reason:
        yield f"not proved: {result.reason}"


def _orbit(orbit: OrbitFacts) -> str:
    kind = {"undecided": "an orbit"}.get(orbit.stability, f"an {orbit.stability} orbit")
    words = f" that writes {quoted(orbit.text)}" if orbit.text is not None else ""
    return f"{kind} of period {orbit.period}{words}"
