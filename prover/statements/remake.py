"""The `certify` command that proves an archive's theorem again, for each kind of claim.

It starts from the archive's own centers, so it finds the same orbit however the author came by it.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from numpy.polynomial.chebyshev import chebval

from prover.files import outputs
from prover.model.problem import Problem
from prover.statements.inputs import Write
from prover.statements.result import Result
from witnesses.records.base import MAX_STEPS
from witnesses.records.cells import MAX_CELLS
from witnesses.records.decoding import MAX_NODES, Growing
from witnesses.records.forecasts import MAX_STATES, Centroid
from witnesses.statements.fate import start_of


class NoCommand(Exception):
    """The command line cannot ask for this theorem."""


@dataclass
class Request:
    """An archive's claim, and the problem from which it is remade. A parameter that varies may be moved."""

    result: Result[Any]
    problem: Problem
    write: Write

    @property
    def claim(self) -> Any:
        return self.result.located().claim

    def file(self, option: str, name: str, data: bytes) -> list[str]:
        self.write(name, data)
        return [f"--{option}={name}"]

    def centers(self, orbit: int, name: str = "centers.npy") -> list[str]:
        return self.file("centers", name, outputs.array_bytes(self.result.centers()[orbit]))

    def starting(self, values: dict[str, Any], orbit: int = 0) -> list[str]:
        """Begin with one of the archive's orbits, at the values of the parameters that it has."""
        self.problem = self.problem.replace(**{name: float(value) for name, value in values.items()})
        return self.centers(orbit)


def _tolerance(*stated: Any) -> list[str]:
    """The first state tolerance among these facts, for which the prover seeks the largest logit error."""
    errors = [facts.state_tolerance for facts in stated if facts.state_tolerance]
    return [f"--state-tolerance={min(max(errors[0], 1e-12), 1)}" if errors else "--no-tolerance"]


def _orbits(request: Request) -> list[str]:
    orbits = request.result.facts.orbits
    centers = (word for n in range(len(orbits)) for word in request.centers(n, f"centers-{n + 1}.npy"))
    return ["orbit", *centers, *_tolerance(*orbits)]


def _fate(request: Request) -> list[str]:
    words, facts = ["fate"], request.result.facts
    if not facts.fixed_start:
        start = start_of(request.result.located(), request.claim)
        words += request.file("start", "start.npy", outputs.array_bytes(start.floats()))
    if request.claim.legs:  # which may follow a trajectory that float64 does not see settle
        words.append(f"--steps={min(len(facts.transient_token_ids) + 600, MAX_STEPS)}")
    return words + _tolerance(facts, *facts.orbits)


def _shadow(request: Request) -> list[str]:
    run = request.file("run", "run.npy", outputs.array_bytes(request.result.centers()[0]))
    return ["shadow", *run, f"--within={max(4 * request.result.facts.distance, 1e-3):.3g}"]


def _chaos(request: Request) -> list[str]:
    return ["chaos", *request.centers(0)]


def _graph(request: Request) -> list[str]:
    """Not every local model that the search spends becomes a cell."""
    budget = math.ceil(1.5 * len(request.claim.cells)) + len(request.claim.orbit.models)
    return [*_chaos(request), f"--budget={min(budget, MAX_CELLS)}"]


def _window(request: Request) -> list[str]:
    name, (low, high) = request.result.facts.parameter, request.result.facts.parameter_interval
    return ["window", f"--vary={name}", f"--from={low}", f"--to={high}", *request.starting({name: low})]


def _region(request: Request) -> list[str]:
    """From the corner at which both parameters are least."""
    sides = dict(zip(request.result.facts.parameters, request.result.facts.parameter_box, strict=True))
    box = (str(word) for name, ends in sides.items() for word in ("--vary", name, *ends))
    return ["region", *box, *request.starting({name: low for name, (low, _) in sides.items()})]


def _branch(request: Request) -> list[str]:
    """From the end at which the orbit attracts."""
    claim, facts = request.claim, request.result.facts
    kind, end = claim.__struct_config__.tag, int(facts.orbits[0].stability != "attracting")
    ends = chebval([-1, 1], claim.parameter.floats().ravel()) if kind == "fold" else (claim.low, claim.high)
    centers = request.starting({facts.parameter: ends[end]}, end)
    return [kind, f"--vary={facts.parameter}", "--no-generic", *centers]


def _generic(request: Request) -> list[str]:
    claim, facts = request.claim, request.result.facts
    names = facts.parameters if claim.event == "cusp" else [facts.parameter]
    centers = request.starting(dict(zip(names, claim.parameters.floats(), strict=True)))
    return [claim.event, *(f"--vary={name}" for name in names), *["--generic"] * (len(names) == 1), *centers]


def _lines(centroid: Centroid) -> bytes:
    texts = [phrase.text or "" for phrase in centroid.phrases]
    if not all(text and text.isprintable() and text == text.strip() for text in texts):
        raise NoCommand("only `prover.certify_tipping` takes a phrase that is not a plain line of text")
    return "".join(f"{text}\n" for text in texts).encode()


def _tipping(request: Request) -> list[str]:
    claim = request.claim
    words = ["tipping"]
    for side, lines in [(side, _lines(getattr(claim, side))) for side in ("desirable", "undesirable")]:
        words += request.file(side, f"{side}.txt", lines)
    if messages := [msgspec.structs.asdict(turn.message) for turn in claim.turns if turn.message]:
        words += request.file("conversation", "conversation.json", json.dumps(messages, indent=1).encode())
    return words


def _reach(request: Request) -> list[str]:
    claim, (low, high) = request.claim, request.result.facts.probability
    growing, width = isinstance(claim, Growing), min(1.0, (high - low) * 1.01)  # bounds vary with the machine
    return [
        "reach",
        *["--growing"] * growing,
        *(f"--goal-id={goal}" for goal in claim.goals),
        f"--steps={claim.steps}",
        f"--width={max(width, 1e-12):.3g}",
        f"--budget={min(2 * len(claim.states), MAX_NODES if growing else MAX_STATES)}",
    ]


def _decode(request: Request) -> list[str]:
    claim = request.claim
    return ["decode", f"--steps={len(claim.tokens)}", *[f"--context={claim.context}"] * bool(claim.context)]


COMMANDS: dict[str, Callable[[Request], list[str]]] = {  # by the tag of the claim
    "orbits": _orbits,
    "fate": _fate,
    "shadow": _shadow,
    "chaos": _chaos,
    "graph": _graph,
    "window": _window,
    "region": _region,
    "flip": _branch,
    "fold": _branch,
    "generic": _generic,
    "tipping": _tipping,
    "reach": _reach,
    "growing": _reach,
    "decode": _decode,
}


def command(request: Request) -> list[str]:
    """The kind and the options of `certify`, after writing the files that they name. Raises NoCommand."""
    if (tag := request.claim.__struct_config__.tag) not in COMMANDS:
        raise NoCommand("this release derives no command from this kind of claim")
    return COMMANDS[tag](request)
