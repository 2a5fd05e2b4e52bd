"""The work along the paths of a language model, cut into short tasks whose results are kept."""

import math
import operator
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from msgspec import structs

from prover.enclosure.cached import remembered
from prover.enclosure.curves import model
from prover.enclosure.curves.sweep import Sweep
from prover.maps.language_family import LanguageFamily
from prover.model.setting import Setting
from prover.premises.curves import CurveModel, Path
from prover.runtime.workers import Workers
from witnesses.numbers import Array

NODES = 24  # the most in one task of `images`
AT_ONCE = 8  # chains for each worker; this process holds the latest result of each

Leg = Callable[[Any], Any]


def relay(workers: Workers, label: str, chains: Sequence[Sequence[Leg]]) -> list[Any]:
    """The last result of each chain. A leg takes the result of the one before it, or None.

    The chains take turns, so that they end together however many workers there are.
    """
    results: list[Any] = [None] * len(chains)
    ready = deque((chain, 0) for chain in range(len(chains)))
    running: dict[Future[Any], tuple[int, int]] = {}
    with workers.bar(label, sum(map(len, chains))) as advance, workers.cancelling(running):
        while ready or running:
            while ready and len(running) < (AT_ONCE * workers.count if workers.executor else 1):
                chain, leg = ready.popleft()
                running[workers.submit(chains[chain][leg], results[chain])] = chain, leg
            chain, leg = running.pop(future := workers.first(running))
            results[chain] = future.result()
            advance()
            if leg + 1 < len(chains[chain]):
                ready.appendleft((chain, leg + 1))
    return results


def _kept(setting: Setting, key: object, kind: type, task: Callable[[Any], Any], argument: Any) -> Any:
    return remembered(setting, key, kind, partial(task, argument))


def curve_models(
    workers: Workers, label: str, family: LanguageFamily, paths: Sequence[Path]
) -> list[CurveModel]:
    def chain(path: Path) -> list[Leg]:
        *blocks, head = model.legs(family.setting, family.axes, path)
        kinds = enumerate([*((Sweep, leg) for leg in blocks), (CurveModel, head)])
        return [partial(_kept, family.setting, ("leg", family.axes, path, i), *pair) for i, pair in kinds]

    return relay(workers, label, list(map(chain, paths)))


def images(workers: Workers, family: LanguageFamily, paths: Sequence[Path]) -> list[Array]:
    """The interpolant of F along each path."""
    count = math.prod(paths[0].center.shape[:-1])
    parts = min(max(-(-count // NODES), workers.count // len(paths)), count)

    def task(path: Path, part: int) -> Callable[[], Array]:
        nodes = range(count * part // parts, count * (part + 1) // parts)
        key = "images", family.axes, structs.replace(path, jacobian_bits=0), nodes.start, nodes.stop
        compute = partial(model.images, family.setting, family.axes, path)
        return partial(_kept, family.setting, key, Array, compute, nodes)

    tasks = [task(path, part) for path in paths for part in range(parts)]
    found = workers.map("Refining the centers", operator.call, tasks)
    return [model.interpolated(path, found[t * parts : (t + 1) * parts]) for t, path in enumerate(paths)]
