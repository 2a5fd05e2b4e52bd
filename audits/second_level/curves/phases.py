"""Runs the tasks of several curve models side by side, and those of each one in order."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from audits.first_level.curves import Curved
from audits.outcomes.failures import Unavailable, within
from audits.planning import curves as planning
from audits.second_level.curves import rebuild
from audits.second_level.curves.varying import Parameters, Varying
from audits.second_level.workers import Workers

MOST_AT_ONCE = 16  # phases, for each of which this process holds the latest sweep


class Phase(NamedTuple):
    maps: Varying
    parameters: Parameters
    model: Curved
    following: Curved
    place: str


def confirm_phases(phases: Sequence[Phase], workers: Workers) -> None:
    """Raise Rejected unless every phase holds. A thread only waits for the tasks of its phase."""
    confirmed, keep = workers.receipts.open(rebuild.confirm, phases, True)
    numbers = [number for number in range(len(phases)) if number not in confirmed]
    each, done = len(planning.legs(phases[0].maps.network)) + 1, dict.fromkeys(numbers, 0)
    ended, lock = threading.Event(), threading.Lock()

    def report() -> None:
        """A second try adds its tasks to the total."""
        with lock:
            if workers.progress:
                counts = list(done.values())
                workers.progress(
                    "curve models", sum(counts), sum(max(-(-n // each), 1) * each for n in counts)
                )

    def confirm(number: int) -> None:
        def run(function: Callable[..., Any], *arguments: Any) -> Any:
            if ended.is_set():
                raise Unavailable("the audit has ended")
            (result,) = workers.run(function, [arguments])
            done[number] += 1
            report()
            return result

        maps, parameters, model, following, place = phases[number]
        with within(place):
            rebuild.confirm(maps, parameters, model, following, run)
        done[number] = -(-done[number] // each) * each
        keep(number, None)
        report()

    report()
    threads = ThreadPoolExecutor(MOST_AT_ONCE)
    try:
        list((threads.map if workers.executor else map)(confirm, numbers))
    finally:
        ended.set()
        threads.shutdown(wait=False, cancel_futures=True)
