"""`follow`."""

from prover.errors import BadInput, NotProved
from prover.model.forward import fixed_start
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.scan.branch import Branch, Orbit
from prover.search.continuation import MAX_POINTS, Tracer
from prover.search.devices import Device
from prover.search.family import Family, check_parameter, problem_at, value_of
from prover.search.given import MAX_GIVEN_PERIOD, Points, check_period, given_states
from prover.search.labels import coordinates
from prover.search.orbits import find_cycle, refine_cycle, shortest, trajectory
from prover.workers import Workers

MAX_DOUBLINGS = MAX_GIVEN_PERIOD.bit_length() - 1
MULTIPLIERS = 3  # kept of each orbit


def follow_orbit(
    problem: Problem,
    vary: str,
    to: float,
    *,
    period: int | None = None,
    centers: Points | None = None,
    doublings: int = 0,
    strides: int = 8,
    first_event: bool = False,
    device: str | None = None,
    progress: bool = False,
) -> Branch:
    """Follow an orbit numerically from the problem's value of `vary` towards `to`, locating flips and folds.

    The orbit is the one that `certify_orbit` would take. The branch is followed round folds, in steps
    of at most 1 / `strides` of the interval, until it leaves the interval, or up to its
    `first_event`. With `doublings` it turns onto the doubled orbit at that many flips, and stops at the
    next. Raises BadInput, or NotProved if there is no orbit to begin with; a branch that is lost
    later is returned with its `ending`.
    """
    check_parameter(problem := problem.checked(), vary)
    problem_at(problem, {vary: to})
    if to == (first := value_of(problem, vary)):
        raise BadInput(f"`{vary}` is already {to}; give another value to go to")
    if not (0 <= doublings <= MAX_DOUBLINGS and 0 < strides <= MAX_POINTS // 4):
        raise BadInput(f"give from 0 to {MAX_DOUBLINGS} doublings and from 1 to {MAX_POINTS // 4} strides")
    (where := Device(device)).check()
    setting, workers = resolve(problem), Workers(None, progress)
    given = [] if centers is None else [given_states(setting, centers, "centers")]
    check_period(period, given)

    family, start = Family(setting, [vary], where, 4), fixed_start(setting.network, setting.subject)
    step = family.at((first,))
    if given:
        cycle = shortest(refine_cycle(step, given[0]))
    else:
        cycle = find_cycle(step, workers.track("Searching", trajectory(step, start)), period)
    points = Tracer(lambda value: family.at((value,)), cycle, first, to, strides).points(doublings)
    orbits = []
    try:
        for point, event in workers.track("Following the branch", points):
            ids = family.step([(point.value,)] * len(point.states), point.states).tokens.tolist()
            multipliers, samples = point.multipliers[:MULTIPLIERS].tolist(), coordinates(point.states, start)
            orbits.append(
                Orbit(point.value, event, ids, setting.decode(ids), multipliers, point.states, samples)
            )
            if event and first_event:
                break
    except NotProved as ending:
        if not orbits:
            raise
        return Branch(vary, orbits, str(ending))
    return Branch(vary, orbits, None)
