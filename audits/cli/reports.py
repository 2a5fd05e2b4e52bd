"""Verdicts in words. Every decimal is rounded in the direction that keeps its statement true."""

from collections.abc import Iterator
from typing import Any

from audits.outcomes.results import Audit, Basin
from witnesses.statements.display import above, below, box_radius_log2

MAX_REASON = 600  # characters, since a reason may quote the archive


def audit_lines(result: Audit) -> Iterator[str]:
    """The verdict on one line. After a pass, the theorem, its hypotheses and its limits, all indented."""
    if not (result.theorem and result.hypotheses):
        yield f"{result.path}: rejected: {(result.reason or '')[:MAX_REASON]}"
        return
    facts, given = (
        result.theorem.facts,
        "" if result.verdict == "verified" else ", if the saved bounds are true",
    )
    yield f"{result.path}: {result.verdict}: {facts.title(result.quote)}"
    for heading, lines in (
        (f"Theorem{given}", facts.words(result.quote)),
        ("Hypotheses", result.hypotheses.words(result.quote)),
        ("Not checked", result.not_checked),
    ):
        yield f"  {heading}:"
        yield from (f"    {line}" for line in lines)


def audits_json(results: list[Audit]) -> dict[str, Any]:
    """The keys of the first rejected archive or of the only one, and all results under `archives`."""
    rejected = [result for result in results if result.verdict == "rejected"]
    top = (
        (rejected or results)[0].json() if rejected or len(results) == 1 else {"verdict": results[0].verdict}
    )
    return top | {"archives": [result.json() for result in results]}


def basin_lines(result: Basin) -> Iterator[str]:
    yield from audit_lines(result.audit)
    for index, orbit in enumerate(result.audit.theorem.orbits if result.audit.theorem else []):
        if orbit.contraction is not None:
            yield (
                f"orbit {index}: contraction ≤ {above(orbit.contraction, 4)} per period in an adapted norm "
                "near the orbit; the Euclidean distance may grow at first"
            )
        for phase, radius in enumerate(orbit.basin_radii):
            box = box_radius_log2(radius, orbit.dimension)
            yield f"  phase {phase}: Euclidean radius {below(radius, 4)}, which holds a box of radius 2^{box}"
        if orbit.tube:
            yield "  It also has a tube, whose ellipsoids only a full audit confirms."
    for index, place in enumerate(result.points):
        ball, ratio = f"orbit {place.orbit}, phase {place.phase}", place.distance / place.radius
        if place.inside:
            distance = f"at most {above(ratio, 4)} radii from its center"
            yield f"point {index}: inside the {place.region} of {ball}, {distance}"
        else:
            far = f"at least {below(place.distance, 4)} ({below(ratio, 4)} radii)"
            yield f"point {index}: not proved: {far} from the center of the nearest ball, of {ball}"
    if result.verdict == "not proved":
        yield f"not proved: {result.reason}"
