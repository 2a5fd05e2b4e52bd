"""The statement about chaos."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from witnesses.archive import Archive, ArchiveError
from witnesses.records import claims
from witnesses.records.cells import Graph
from witnesses.statements.display import below, quoted
from witnesses.statements.facts import models_at
from witnesses.statements.orbits import OrbitFacts, OrbitsFacts
from witnesses.statements.tokens import Quote, token_ids, writing

TYPICAL = "  This is about an invariant set. It says nothing about typical starts."


class ChaosFacts(OrbitsFacts, frozen=True):
    """As they stand, those of an archive of two loops."""

    entropy_lower_bound: float
    text_entropy_lower_bound: float | None
    loop_token_ids: list[int | None]
    loop_text: str | None
    cells: int
    links: int

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, claims.Chaos)
        tokens = token_ids(models_at(archive, [claim.orbit.models[0], *claim.models]))
        entropy, count = below(claim.entropy.fraction, 4), len(claim.orbit.models) + len(claim.models)
        return cls([OrbitFacts.of(archive, claim.orbit)], entropy, None, tokens, claim.text, count, count + 1)

    def title(self, quote: Quote = quoted) -> str:
        return f"a chaotic invariant set, and {super().title(quote)}"

    def _entropy(self) -> str:
        return (
            f"F is chaotic on a compact invariant set: its topological entropy is at least "
            f"{self.entropy_lower_bound} nats per step."
        )

    def words(self, quote: Quote = quoted) -> list[str]:
        saddle = self.orbits[0]
        lines = [
            self._entropy(),
            f"  For every infinite sequence of the letters A and B, some start follows a loop of length "
            f"{saddle.period} for each A and one of length {len(self.loop_token_ids)} for each B.",
        ]
        if any(token is not None for token in self.loop_token_ids):
            lines.append(f"  A writes {writing(saddle.text, saddle.token_ids, quote)}.")
            lines.append(f"  B writes {writing(self.loop_text, self.loop_token_ids, quote)}.")
        return [*lines, TYPICAL, "Loop A follows this orbit:", *super().words(quote)]


class GraphFacts(ChaosFacts, frozen=True):
    symbols: int

    @classmethod
    def of(cls, archive: Archive) -> Self:
        claim = archive.claim
        assert isinstance(claim, Graph)
        if max(claim.loop) >= len(claim.cells):
            raise ArchiveError("the claim names a cell that the archive does not hold")
        return cls(
            orbits=[OrbitFacts.of(archive, claim.orbit)],
            entropy_lower_bound=below(claim.growth.entropy.fraction, 4),
            text_entropy_lower_bound=below(claim.texts.growth.entropy.fraction, 4) if claim.texts else None,
            loop_token_ids=[claim.cells[i].token for i in claim.loop],
            loop_text=claim.text,
            cells=len(claim.cells),
            links=len(claim.links),
            symbols=len(set(claim.symbols)),
        )

    def words(self, quote: Quote = quoted) -> list[str]:
        lines = [
            self._entropy(),
            f"  Some start follows each infinite path in a graph of {self.cells} cells and {self.links} "
            "coverings, and a periodic orbit each closed one.",
            f"  The cells make {self.symbols} disjoint regions. On the set of those starts, F is "
            "semiconjugate to the shift on the paths' sequences of regions.",
        ]
        if self.text_entropy_lower_bound is not None:
            lines.append(
                f"  Its text has an entropy of at least {self.text_entropy_lower_bound} nats per token: "
                "the number of token sequences grows at least that fast with their length."
            )
        if any(token is not None for token in self.loop_token_ids):
            lines.append(f"  One closed path writes {writing(self.loop_text, self.loop_token_ids, quote)}.")
        return [*lines, TYPICAL, *OrbitsFacts.words(self, quote)]


class Drawn(NamedTuple):
    """Set i runs from centers[i] − half_axes[i] to centers[i] + half_axes[i], and is thin across that."""

    centers: np.ndarray
    half_axes: np.ndarray
    token_ids: list[int | None]
    edges: list[tuple[int, int]]


def drawn_sets(archive: Archive) -> Drawn:
    """The sets of an archive about chaos, in floats."""
    claim = archive.claim
    if isinstance(claim, Graph):
        centers, exits = (
            np.array([getattr(c, key).floats() for c in claim.cells]) for key in ("center", "exit")
        )
        low, high = np.array([[float(cell.low), float(cell.high)] for cell in claim.cells]).T[..., None]
        edges = [(link.source, link.target) for link in claim.links]
        return Drawn(
            centers + exits * (low + high) / 2,
            exits * (high - low) / 2,
            [c.token for c in claim.cells],
            edges,
        )
    assert isinstance(claim, claims.Chaos) and isinstance(claim.orbit.stability, claims.Unstable)
    models, period = models_at(archive, claim.orbit.models + claim.models), len(claim.orbit.models)
    frames, sets = claim.orbit.stability.frames + claim.frames, claim.orbit_sets + claim.sets
    axes = [frame.exits.floats()[:, 0] * float(sizes.exit) for frame, sizes in zip(frames, sets, strict=True)]
    loops = [*range(period), 0, *range(period, len(models)), 0]
    centers = np.array([model.center.floats() for model in models])
    return Drawn(centers, np.array(axes), token_ids(models), list(pairwise(loops)))
