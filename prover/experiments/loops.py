"""`loops`: the cycles of the zero-temperature map, and the share of tokens that each drains."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import numpy as np

import prover
from prover.experiments.successors import Successors
from prover.model.problem import MAX_LOG10_TEMPERATURE, Problem
from prover.model.setting import resolve
from prover.runtime.errors import BadInput, check_count
from prover.runtime.workers import Workers
from prover.scan.atlas import canonical
from prover.scan.wording import NUMERICAL, shown
from prover.search.devices import Device
from prover.search.given import MAX_ROWS
from prover.statements.result import Result
from witnesses.statements.display import below
from witnesses.statements.orbits import OrbitsFacts

Cycle = tuple[int, ...]
LISTED = 10
COLD = 30  # a margin over the temperature; each rival then has a probability below 1e-13


@dataclass(frozen=True)
class GreedyLoop:
    token_ids: list[int]  # from the least id; each is followed by the next
    text: str | None
    starts: int  # how many of them end in this loop
    share: float
    standard_error: float  # of the share; 0 if every token is a start
    min_margin: float  # the least lead of a token of the loop over its rival, in float64
    temperature: float | None  # at which F follows the loop to many digits; None for a tie or a long loop

    def certify(self, problem: Problem, **options: Any) -> Result[OrbitsFacts]:
        """`certify_orbit` for this loop, given the problem in which it was found."""
        if self.temperature is None:
            raise BadInput("this loop has a tie or is too long, so no orbit can be proved for it")
        cold = problem.replace(temperature=self.temperature)
        return prover.certify_orbit(cold, centers=[token_centers(cold, self.token_ids)], **options)


@dataclass(frozen=True)
class GreedyLoops:
    """The cycles that the starts reach, the one with the largest share first."""

    vocabulary: int
    starts: int
    evaluated: int  # tokens, with those on the way from a start
    close_calls: int  # of those, decided in float64 after float32 had left too small a lead
    loops: list[GreedyLoop]

    def json(self) -> dict[str, Any]:
        return {"numerical": True} | asdict(self)

    def words(self, listed: int = LISTED, command: Callable[[GreedyLoop], str | None] | None = None) -> str:
        sampled, count = self.starts < self.vocabulary, len(self.loops)
        starts = f"a sample of {self.starts} of the" if sampled else "all"
        lines = [
            f"{NUMERICAL}. From {starts} {self.vocabulary} tokens, "
            f"the zero-temperature map reaches {count} loop{'s' * (count > 1)}."
        ]
        for loop in self.loops[:listed]:
            error = f" ± {100 * loop.standard_error:.2f}" * sampled
            lines.append(
                f"{100 * loop.share:7.3f}{error}%  period {len(loop.token_ids)}, "
                f"margin {loop.min_margin:.3g}: {shown(loop.text, loop.token_ids, 120)}"
            )
            if command:
                lines.append(f"          {command(loop) or 'It has a tie or is too long to be proved.'}")
        if rest := self.loops[listed:]:
            lines.append(f"{100 * sum(loop.share for loop in rest):7.3f}%  in {len(rest)} more")
        return "\n".join(lines)


def token_centers(problem: Problem, token_ids: Sequence[int]) -> np.ndarray:
    """The states of a loop at zero temperature: each holds the tokens before the one that it writes."""
    check_count("the number of tokens", len(token_ids), 1, MAX_ROWS)
    setting = resolve(problem)
    rows = np.array([setting.token_state(token)[: setting.network.width] for token in token_ids])
    return np.hstack([np.roll(rows, age, axis=0) for age in range(problem.window, 0, -1)])


def fates(following: Mapping[int, int], starts: Iterable[int]) -> list[Cycle]:
    """The cycle in which each start ends."""
    ends: dict[int, Cycle] = {}

    def end(token: int) -> Cycle:
        path: dict[int, int] = {}
        while token not in ends and token not in path:
            path[token], token = len(path), following[token]
        cycle = ends.get(token) or canonical(list(path)[path[token] :])
        ends.update(dict.fromkeys(path, cycle))
        return cycle

    return list(map(end, starts))


def greedy_loops(
    problem: Problem,
    *,
    sample: int | None = None,
    seed: int = 0,
    precision: str = "float32",
    device: str | None = None,
    progress: bool = False,
) -> GreedyLoops:
    """The cycles of g(t) = argmax z([P; E_t]), from every token or from a `sample` drawn with `seed`.

    The temperature plays no part. In float32, close calls and the cycles' tokens are taken again in float64.
    Each batch goes into the cache, so an interrupted call resumes. Raises BadInput, or NotProved on overflow.
    """
    (where := Device(device, precision)).check()
    check_count("the seed", seed, 0, 2**63)
    if sample is not None:
        check_count("the sample", sample, 1, 2**31)
    if problem.window != 1 or problem.memory:
        raise BadInput("the zero-temperature map takes one token to the next; remove `window` and `memory`")
    setting = resolve(problem.greedy())
    vocabulary = setting.network.vocabulary
    starts = sorted(np.random.default_rng(seed).permutation(vocabulary)[:sample].tolist())
    successors = Successors(setting, where, Workers(None, progress))
    while True:  # a token that float64 decides otherwise can lead to new ones, and to other cycles
        successors.follow(starts)
        ends = Counter(fates(successors.following, starts))
        cycling = {token for cycle in ends for token in cycle}
        if cycling <= successors.margins.keys():
            break
        successors.refine(cycling)

    def loop(cycle: Cycle, count: int) -> GreedyLoop:
        share, left = count / len(starts), 1 - len(starts) / vocabulary
        error = math.sqrt(share * (1 - share) * left / max(len(starts) - 1, 1))
        margin = min(successors.margins[token] for token in cycle)
        cold = below(Fraction(min(margin / COLD, 1)), 2)
        temperature = cold if cold >= 10.0**-MAX_LOG10_TEMPERATURE and len(cycle) <= MAX_ROWS else None
        return GreedyLoop(list(cycle), setting.decode(cycle), count, share, error, margin, temperature)

    loops = [loop(*pair) for pair in sorted(ends.items(), key=lambda pair: (-pair[1], pair[0]))]
    return GreedyLoops(vocabulary, len(starts), len(successors.following), successors.close_calls, loops)
