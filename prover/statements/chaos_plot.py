"""The sets of a theorem about chaos, alone or on top of an attractor."""

from typing import Any, cast

import numpy as np

from prover.files.figures import BESIDE
from prover.runtime.errors import BadInput
from prover.statements.planes import GREY, Decode, Plane, Tokens, arrows, check_size
from witnesses.archive import Archive
from witnesses.records.cells import MAX_LINKS, Graph
from witnesses.records.claims import Chaos, Unstable
from witnesses.statements import facts_of
from witnesses.statements.chaos import ChaosFacts, Drawn, drawn_sets
from witnesses.statements.facts import models_at

ARROWS = 200  # at most
LABEL = "set of the theorem"


def sets_of(archive: Archive) -> Drawn:
    if isinstance(claim := archive.claim, Graph):
        check_size(array for cell in claim.cells for array in (cell.center, cell.exit))
    elif isinstance(claim, Chaos) and isinstance(saddle := claim.orbit.stability, Unstable):
        check_size(model.center for model in models_at(archive, claim.orbit.models + claim.models))
        check_size(frame.exits for frame in saddle.frames + claim.frames)
    else:
        raise BadInput("its orbit is not unstable")
    return drawn_sets(archive)


def returns(sets: Drawn, steps: int) -> np.ndarray:
    """Rows (i, j) such that a path of so many coverings leads from set i to set j. There may be more."""
    from scipy.sparse import csr_array  # slow to import

    count = len(sets.centers)
    joined = links = csr_array((np.ones(len(sets.edges), bool), np.transpose(sets.edges)), (count, count))
    for _ in range(steps - 1):
        joined = joined @ links
    return np.transpose(joined.nonzero())[:MAX_LINKS]


def squares(axes: Any, points: np.ndarray, inks: list[str] | str = "none") -> Any:
    """The sets of a language model are far too small to see, so each has a mark."""
    size, width = (30, 0.8) if len(points) <= ARROWS else (7, 0.3)
    return axes.scatter(
        *points.T, size, inks, marker="s", edgecolors="black", lw=width, zorder=4, label=LABEL
    )


def draw_sets(axes: Any, plane: Plane, sets: Drawn, inks: list[str] | str = "none") -> Any:
    """Each as a mark, and as a line of its true length."""
    from matplotlib.collections import LineCollection

    ends = np.stack([plane(sets.centers + side * sets.half_axes) for side in (-1, 1)], axis=1)
    axes.add_collection(LineCollection(list(ends), colors="black", linewidths=0.8, zorder=3))
    return squares(axes, plane(sets.centers), inks)


def draw_chaos(figure: Any, archive: Archive, decode: Decode) -> None:
    sets, facts = sets_of(archive), cast(ChaosFacts, facts_of(archive))
    plane, tokens, pairs = Plane.of(sets.centers), Tokens(sets.token_ids, decode), returns(sets, 1)
    points, inks = plane(sets.centers), tokens.inks(sets.token_ids)
    *states, coverings = figure.subplots(1, min(2, sets.centers.shape[1]), squeeze=False)[0]
    for axes in states:
        draw_sets(axes, plane, sets, inks)
        if len(pairs) <= ARROWS:
            arrows(axes, points[pairs[:, 0]], points[pairs[:, 1]], color=GREY, lw=0.4, mutation_scale=6)
        axes.set_title(f"{len(points)} sets", size=10)
        plane.label(axes)
    coverings.axline(points[0, [0, 0]], slope=1, color=GREY, lw=0.6)
    squares(coverings, points[pairs, 0], [inks[source] for source in pairs[:, 0]])
    coverings.set_title(
        f"{len(pairs)} coverings, and an entropy of at least {facts.entropy_lower_bound}", size=10
    )
    coverings.set(xlabel=f"{plane.names[0]} of a set", ylabel="that of a set which it covers")
    if tokens.counts:
        coverings.legend(handles=tokens.legend(), **BESIDE)
