"""A graph of cells, its entropy, and that of the tokens that it writes: Lemma 18."""

from collections.abc import Sequence

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import exp
from audits.arithmetic.rationals import at_most, entries, exact, less
from audits.first_level.cells import Cell, check_links
from audits.first_level.evidence import Evidence, counted, positive, squared_distance
from audits.first_level.orbits import check_orbit
from audits.outcomes.failures import require, within
from audits.outcomes.results import Theorem
from witnesses.records.cells import Fences, Graph, Growth, Texts
from witnesses.statements.chaos import GraphFacts


def check(claim: Graph, evidence: Evidence) -> Theorem:
    evidence.chain(claim.orbit.models, tokens_needed=False)  # so that the dimension is known
    cells = check_links(claim.cells, claim.links, evidence)
    following: list[list[int]] = [[] for _ in cells]
    for link in claim.links:
        following[link.source].append(link.target)
    _disjoint(cells, counted(claim.symbols, len(cells), "symbols"), claim.fences)
    for i, after in enumerate(following):
        require(len({claim.symbols[j] for j in after}) == len(after), f"cell {i} leads to one symbol twice")
    _grows(following, claim.growth)
    if claim.texts:
        with within("the texts"):
            _distinct(claim.texts, cells, following)
            _grows(claim.texts.successors, claim.texts.growth)

    require(max(claim.loop) < len(cells), "the loop names a cell that does not exist")
    steps = zip(claim.loop, claim.loop[1:] + claim.loop[:1], strict=True)
    require(all(j in following[i] for i, j in steps), "the loop is not a closed path")
    tokens = [token for i in claim.loop if (token := cells[i].saved.token) is not None]
    written = tokens if len(tokens) == len(claim.loop) else None
    evidence.wording(written, claim.text)
    with within("orbit"):
        orbit, _ = check_orbit(claim.orbit, evidence, tokens_needed=False)
    extras = {"loop_length": len(claim.loop), "loop_token_ids": written}
    return Theorem("chaos", [orbit], GraphFacts.of(evidence.archive), extras)


def _disjoint(cells: Sequence[Cell], symbols: list[int], fences: Fences) -> None:
    """Two cells with different symbols are parted by a fence, by their balls, or by one coordinate."""
    centers = [cell.center() for cell in cells]
    fitting = fences.normals.shape == (len(fences.pairs), len(centers[0]))
    require(fitting, "the fences do not have one normal each")
    for k, (i, j) in enumerate(fences.pairs):
        require(max(i, j) < len(cells), "a fence names a cell that does not exist")
        normal = entries(fences.normals.row(k))
        less(
            cells[i].support(normal),
            -cells[j].support(-normal),
            f"cell {i} < cell {j} along their fence (Lemma 18)",
        )

    axis = max(range(len(centers[0])), key=lambda k: max(c[k] for c in centers) - min(c[k] for c in centers))
    fenced, met = {frozenset(pair) for pair in fences.pairs}, list[int]()
    for j in sorted(range(len(cells)), key=lambda j: centers[j][axis] - cells[j].reach):
        start = centers[j][axis] - cells[j].reach
        met = [i for i in met if centers[i][axis] + cells[i].reach >= start]
        for i in met:
            if symbols[i] != symbols[j] and frozenset((i, j)) not in fenced:
                inequality = f"cells {i} and {j}: (r + r′)² < ‖c − c′‖² (Lemma 18)"
                less(
                    (cells[i].reach + cells[j].reach) ** 2,
                    squared_distance(centers[i], centers[j]),
                    inequality,
                )
        met.append(j)


def _grows(following: Sequence[list[int]], growth: Growth) -> None:
    """A graph in which no node has a successor twice has at least a multiple of exp(hn) paths of n steps."""
    weights, entropy = positive(growth.weights, len(following), "weights"), exact(growth.entropy)
    less(0, entropy, "0 < h (Lemma 18)")
    less(entropy, 16, "h < 16")
    factor = exp(Balls.of(-entropy, 128)).lower()
    for i, after in enumerate(following):
        at_most(
            weights[i], factor * sum(weights[j] for j in after), f"node {i}: v_i ≤ exp(−h) Σ v_j (Lemma 18)"
        )


def _distinct(texts: Texts, cells: Sequence[Cell], following: Sequence[list[int]]) -> None:
    """Every path of the groups is followed by a path of cells, and different ones write different tokens."""
    groups, successors = texts.groups, counted(texts.successors, len(texts.groups), "lists of successors")
    require(max(map(max, groups)) < len(cells), "a group names a cell that does not exist")
    require(max(map(max, successors)) < len(groups), "a successor does not exist")
    tokens = [cells[group[0]].saved.token for group in groups]
    members = list(map(set, groups))  # so that the successors of a group hold each cell at most once
    for k, (group, token, after) in enumerate(zip(members, tokens, successors, strict=True)):
        alike = token is not None and all(cells[i].saved.token == token for i in group)
        require(alike, f"the cells of group {k} do not all write one token")
        require(len({tokens[j] for j in after}) == len(after), f"two successors of group {k} write one token")
        reached = set().union(*(following[i] for i in group))
        require(all(members[j] <= reached for j in after), f"group {k} does not lead to all of a successor")
