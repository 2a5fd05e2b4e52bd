"""`certify chaos`."""

import functools
import itertools
import math
from collections.abc import Iterable
from concurrent.futures import Executor

import numpy as np

from prover.arithmetic.balls import balls, midpoints, point, require
from prover.certify.cycles import TOLERANCES, Cycle, ProvedOrbit, coarsest, frames_of
from prover.certify.job import MapJob
from prover.certify.saving import Saver
from prover.maps.protocol import Map
from prover.model.problem import Problem
from prover.runtime.errors import NotProved
from prover.runtime.workers import counted
from prover.search.given import Points, Sought
from prover.search.homoclinic import Saddle, homoclinic_loops, loop_solver, refine_loop
from prover.search.orbits import STEPS, limit_cycle, passed_cycles, settle, trajectory
from prover.search.shooting import push
from prover.search.spectra import transport
from prover.statements.result import Result
from prover.theorems import horseshoe
from prover.theorems.horseshoe import Sizes, Station
from witnesses.numbers import Array, Dyadic
from witnesses.records import claims
from witnesses.statements.chaos import ChaosFacts

MAX_SADDLES = 4
MAX_LOOP = 1024
SHRINKINGS = (1, 2.0**-6)  # of the sets, when a loop fails at the size that the saddle suggests
MARGIN_LOSS = 2.0**-8  # of a token: wide sets make short loops
MAX_RATE = 0.7  # per step, across the exit, on the long loop


class Horseshoe:
    """The search for a horseshoe about one saddle, and its proof."""

    def __init__(self, job: MapJob, states: np.ndarray) -> None:
        self.job, self.cycle, self.period = job, Cycle(job, states, MARGIN_LOSS), len(states)
        self.split = self.cycle.splitting
        exits, readers = map(np.array, (self.split.directions.exits, self.split.directions.readers))
        require(
            self.cycle.multiplier > 1 and self.split.fastest_rest < 1 and exits.shape[2] == 1,
            f"the orbit of period {self.period} does not have exactly one unstable multiplier",
        )
        self.saddle = Saddle(states, exits[..., 0], readers[..., 0], self.cycle.multiplier)
        self.stretches = np.array(self.split.directions.stretches)
        cone = self.cycle.proved(undecided=False).cone_norms
        self.centers = np.array([balls(center) for center in self.cycle.centers])
        assert cone
        self.gain = max(map(float, cone.gains))

    def orbit_sizes(self, shrinking: float) -> list[Sizes]:
        """Sets that each step stretches alike, small enough for the curvature not to matter."""
        room = min(1 - self.split.rest_rate, 1 - 1 / self.cycle.multiplier) / self.period
        even = self.stretches / self.cycle.multiplier ** (1 / self.period)
        widths = np.cumprod([1.0, *even[:-1]])
        limits = [
            min(saver.radius / 4, room * min(stretch, 1) / (4 * self.gain * saver.model.growth + 1e-300))
            / width
            for saver, stretch, width in zip(self.cycle.savers, even, widths, strict=True)
        ]
        widths *= min(limits) * shrinking / math.sqrt(self.gain)
        return [Sizes(float(a), float(a) / math.sqrt(self.gain)) for a in widths]

    def long_centers(self, loop: np.ndarray, home: Sizes) -> list[Array]:
        """Positions 1 to L − 1 of the loop, lengthened until both its ends are well inside `home`."""
        step, saddle, period = self.job.map.step, self.saddle, self.period
        growth, decay = math.log(saddle.multiplier), -math.log(max(self.split.fastest_rest, 1e-3))
        first, last = np.linalg.norm(loop[[0, -1]] - saddle.cycle[0], axis=1) + 1e-300
        landing = home.entry / (4 * self.gain)
        before = math.ceil(max(0, math.log(4 * first / home.exit) / growth))
        # A set that the excursion has squeezed along its exit needs turns to grow back.
        regrowth = math.ceil(math.log(4 / self._narrowest(loop)) / growth)
        after = math.ceil(max(0, math.log(last / landing) / decay)) + regrowth + 1
        require(
            len(loop) + period * (before + after) <= MAX_LOOP, f"the loop needs more than {MAX_LOOP} steps"
        )
        longer = refine_loop(step, saddle, loop, before, after)
        if longer is None:
            raise NotProved("Newton's method loses the homoclinic loop as it is lengthened")

        # The ends go exactly onto the lines through the saddle's exact center.
        exit_, reader = saddle.exits[0], saddle.readers[0]
        leaving, arriving = longer[[0, -1]] - saddle.cycle[0]
        chain = balls(longer)
        chain[0] = self.centers[0] + balls(exit_ * (exit_ @ leaving))
        chain[-1] = self.centers[0] + balls(arriving - exit_ * (reader @ arriving) / (reader @ exit_))
        solver = loop_solver(step, saddle, keep_end=True)
        centers = self.job.sharpened([point(x) for x in chain], solver, closed=False)
        distances = [np.linalg.norm(midpoints(balls(center) - self.centers[0])) for center in centers]
        starts = range(0, period * before + 1, period)
        ends = range(len(centers) - 1 - period * (after - regrowth), len(centers), period)
        start = max((t for t in starts if distances[t] < home.exit / 2), default=0)
        return centers[start + 1 : min((t for t in ends if distances[t] < landing), default=ends[-1])]

    def _narrowest(self, loop: np.ndarray) -> float:
        """The share of its width that a set has left at the loop's end, if it never exceeds the first."""
        direction, width = self.saddle.exits[:1], 1.0
        for x, image in zip(loop, self.job.map.step(loop[:-1]), strict=False):
            direction = push(self.job.map.step, x, image, direction)
            stretch = float(np.linalg.norm(direction)) + 1e-100
            direction, width = direction / stretch, min(1.0, width * stretch * 0.8)
        return max(width, 1e-100)

    def _short_loop(self, tolerance: float, sizes: list[Sizes]) -> tuple[ProvedOrbit, list[Station]]:
        orbit = self.cycle.decided(list(tolerance * np.minimum(self.stretches, 1)))
        assert orbit.cone_norms
        stations = [Station(*pair) for pair in zip(orbit.located.steps, orbit.cone_norms.frames, strict=True)]
        horseshoe.short_loop(stations, orbit.cone_norms, sizes)
        return orbit, stations

    def prove(self, loop: np.ndarray, shrinking: float) -> Result[ChaosFacts]:
        job, directions = self.job, self.split.directions
        short_sizes = self.orbit_sizes(shrinking)
        # The short loop is cheap, so a saddle that cannot carry one fails before the long loop is computed.
        short_loop = functools.lru_cache(1)(lambda tolerance: self._short_loop(tolerance, short_sizes))
        _, enough = coarsest(job, lambda tolerance: (short_loop(tolerance), tolerance))
        savers = [
            Saver(model, MARGIN_LOSS) for model in job.local_models(self.long_centers(loop, short_sizes[0]))
        ]
        jacobians = [self.cycle.jacobians[0], *(saver.model.matrix() for saver in savers)]
        along = transport(jacobians, directions.exits[0], directions.readers[0])
        frames = frames_of(along)[1:]
        rates = [
            min(stretch * MAX_RATE, max(MAX_RATE, self.split.rest_rate ** (1 / self.period)))
            for stretch in along.stretches
        ]
        phases = [
            int(np.linalg.norm(self.saddle.cycle - s.model.center.floats(), axis=1).argmin()) for s in savers
        ]
        widest = [short_sizes[phase].exit for phase in (0, *phases)]

        def attempt(tolerance: float) -> Result[ChaosFacts]:
            orbit, short = short_loop(tolerance)
            assert orbit.cone_norms
            long = [
                Station(saver.step(2 * tolerance * min(stretch, 1), short[phase].step), frame)
                for saver, stretch, phase, frame in zip(
                    savers, along.stretches[1:], phases, frames, strict=True
                )
            ]
            sizes = horseshoe.long_loop(
                [short[0], *long], rates, short_sizes[0], orbit.cone_norms.first, widest
            )
            models = [station.step.record for station in long]
            far, near = list(zip(long, sizes, strict=True)), list(zip(short, short_sizes, strict=True))
            claim = claims.Chaos(
                orbit=orbit.claim(job),
                orbit_sets=_sets(short_sizes),
                models=list(range(self.period, self.period + len(long))),
                frames=[frame.record for frame in frames],
                sets=_sets(sizes),
                rates=[Dyadic.of(rate) for rate in rates],
                separator=horseshoe.separator(far, near),
                entropy=Dyadic.of(horseshoe.entropy(self.period, len(rates))),
                text=job.text([orbit.models[0], *models]),
            )
            return job.result(orbit.models + models, claim)

        with job.workers.bar("Verifying the coverings", len(TOLERANCES)) as advance:
            return coarsest(job, counted(attempt, advance), enough)


def _sets(loop: list[Sizes]) -> list[claims.HSet]:
    return [claims.HSet(Dyadic.of(sizes.exit), Dyadic.of(sizes.entry)) for sizes in loop]


def _saddles(job: MapJob, sought: Sought) -> Iterable[np.ndarray]:
    step = job.map.step
    if sought.given:
        return sought.cycles(step, job.map.start, job.workers)
    seen, found = settle(job.workers.track("Searching", trajectory(step, job.map.start), STEPS + 1))
    attractor = limit_cycle(step, seen, found)
    # A start that settles may have wandered along a horseshoe first.
    passed = passed_cycles(step, seen, sought.period, [] if attractor is None else [attractor])
    first = next(passed, None)
    if first is None:
        fate = "" if attractor is None else f"settles on an orbit of period {len(attractor)} and "
        raise NotProved(f"the start {fate}passes no saddle; give one with --centers, or try other parameters")
    return itertools.islice(itertools.chain([first], passed), MAX_SADDLES)


def certify_chaos(
    problem: Problem | Map,
    *,
    period: int | None = None,
    centers: Points | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[ChaosFacts]:
    """Prove a horseshoe, and with it a positive lower bound on the topological entropy.

    The horseshoe lies about a saddle orbit: the one near `centers`, or else one that the start's
    trajectory passes, of `period` if that is given. The other arguments are those of `certify_orbit`.
    """
    job = MapJob(problem, executor, progress)
    sought = Sought(period, [] if centers is None else [job.states(centers, "centers")])

    def prove() -> Result[ChaosFacts]:
        job.prepare()
        failure: NotProved
        for states in _saddles(job, sought):
            try:
                attempt = Horseshoe(job, states)
            except NotProved as error:
                failure = error
                continue
            failure = NotProved(
                f"no homoclinic loop was found for the saddle of period {len(states)}; "
                "try another saddle with --period or --centers"
            )
            for loop in itertools.islice(homoclinic_loops(job.map.step, attempt.saddle), 2):
                for shrinking in SHRINKINGS:
                    try:
                        return attempt.prove(loop, shrinking)
                    except NotProved as error:
                        failure = error
        raise failure

    return job.run(prove)
