"""False graphs are refused, by the auditor and by the prover's own theorems."""

import itertools
import math

import numpy as np
import pytest
from msgspec.structs import replace

import audits
from audits.outcomes.failures import Rejected
from audits.verdicts.audit import derive
from prover import NotProved, Result
from prover.arithmetic.balls import precise
from prover.premises.local import Shape
from prover.theorems import cells as coverings
from prover.theorems import entropy
from tests.audits.mutants import get, mutations, put, rewritten, scaled
from tests.maps import henon
from witnesses.numbers import Array, Dyadic
from witnesses.records.cells import Fences, Link, Oval

ANGLES = np.linspace(0, 2 * np.pi, 256)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def refuse(archive, reason):
    with pytest.raises(Rejected, match=reason):
        derive(archive)


def passes(archive):
    try:
        return archive is not None and bool(derive(archive))
    except Rejected:
        return False


def matrix(oval):
    return oval.axes.floats() @ oval.axes.floats().T + np.eye(2) * float(oval.floor) ** 2


def rim(oval):
    return CIRCLE @ np.linalg.cholesky(matrix(oval)).T


def radius(claim):
    links = np.zeros((len(claim.cells),) * 2)
    for link in claim.links:
        links[link.source, link.target] = 1
    return np.abs(np.linalg.eigvals(links)).max()


def crosses(source, target):
    """On samples of the model's image, in the plane."""
    reader, slope, low, high = (
        target.reader.floats(),
        source.slope.floats(),
        float(target.low),
        float(target.high),
    )
    points = source.value.floats() - target.center.floats() + rim(source.spread)
    ends = sorted(((points + float(u) * slope) @ reader for u in (source.low, source.high)), key=np.mean)
    for u in low, high:
        w = points + np.outer(u - points @ reader, slope) / (slope @ reader) - u * target.exit.floats()
        if (w * np.linalg.solve(matrix(target.across), w.T).T).sum(axis=1).max() > 1:
            return False
    return ends[0].max() < low < high < ends[1].min()


def is_true(claim):
    """The hypotheses of Lemma 18, by other means than the auditor's."""
    outlines = [
        np.concatenate(
            [c.center.floats() + float(u) * c.exit.floats() + rim(c.across) for u in (c.low, c.high)]
        )
        for c in claim.cells
    ]
    normals = np.concatenate([CIRCLE, *([claim.fences.normals.floats()] if claim.fences.pairs else [])])
    shadows = (
        [(outline @ normals.T).min(axis=0) for outline in outlines],
        [(x @ normals.T).max(axis=0) for x in outlines],
    )
    return (
        all(crosses(claim.cells[x.source], claim.cells[x.target]) for x in claim.links)
        and len({(x.source, claim.symbols[x.target]) for x in claim.links}) == len(claim.links)
        and all(
            claim.symbols[i] == claim.symbols[j]
            or (shadows[1][i] < shadows[0][j]).any()
            or (shadows[1][j] < shadows[0][i]).any()
            for i, j in itertools.combinations(range(len(outlines)), 2)
        )
        and float(claim.growth.entropy) <= math.log(radius(claim))
    )


def test_every_field_and_array(planar):
    assert passes(planar) and is_true(planar.claim)
    fields, guarded = set(), set()
    for path, value in mutations(planar.claim, steps=(-150, -1, 1, 150)):
        if path and (path[0] != "orbit" or len(path) == 1):
            fields.add(path)
            if passes(mutant := rewritten(put(planar, ("claim", *path), value))):
                assert is_true(mutant.claim), (path, value)
            else:
                guarded.add(path)
    assert fields - guarded == {("symbols", len(planar.claim.cells) - 1)}  # any new name will do


@precise
def test_a_false_edge(planar):
    claim = planar.claim
    shares = Dyadic(1, -2), Dyadic(1, -2), Dyadic(1, -1)
    false = [
        Link(i, j, shares)
        for i, j in itertools.product(range(len(claim.cells)), repeat=2)
        if not crosses(claim.cells[i], claim.cells[j])
    ]
    assert len(false) > 50
    for link in false:
        refuse(put(planar, ("claim", "links"), [link, *claim.links]), "Lemma 17")
        with pytest.raises(NotProved, match="image of cell"):
            coverings.covers(link, claim.cells)


@precise
@pytest.mark.parametrize("field", ["low", "high", "across"])
def test_a_cell_that_is_not_crossed_or_too_thin(planar, spoken, field):
    for archive in planar, spoken.archive:  # the second has too many coordinates for exact elimination
        cell = archive.claim.cells[0]
        thin = Oval(
            Array.of(cell.across.axes.integers(), cell.across.axes.exponent - 1),
            scaled(cell.across.floor, -1),
        )
        value = thin if field == "across" else Dyadic.of(float(getattr(cell, field)) * 64)
        mutant = put(archive, ("claim", "cells", 0, field), value)
        refuse(mutant, "across" if field == "across" else "end")
        with pytest.raises(NotProved, match="wider" if field == "across" else "ends"):
            for link in mutant.claim.links:
                coverings.covers(link, mutant.claim.cells)


@precise
def test_overlapping_sets(planar):
    """A twin of a cell has true coverings and doubles some paths, but it makes no new trajectory."""
    claim, twin = planar.claim, len(planar.claim.cells)
    links = [replace(x, source=twin) for x in claim.links if x.source == 1]
    links += [replace(x, target=twin) for x in claim.links if x.target == 1]
    growth = replace(claim.growth, weights=[*claim.growth.weights, claim.growth.weights[1]])
    doubled = replace(claim, cells=[*claim.cells, claim.cells[1]], links=claim.links + links, growth=growth)
    pairs = claim.fences.pairs + [tuple(twin if i == 1 else i for i in pair) for pair in claim.fences.pairs]
    rows, exponent = np.tile(claim.fences.normals.integers(), (2, 1)), claim.fences.normals.exponent
    inherited = Fences(pairs, Array.of(rows, exponent))
    fenced = Fences([(1, twin), *pairs], Array.of(np.vstack([[1, 0], rows]), exponent))
    for symbol, fences, reason in [
        (claim.symbols[1], inherited, "one symbol twice"),
        (10**6, inherited, f"and {twin}: "),
        (10**6, fenced, "along their fence"),
    ]:
        forged = replace(doubled, symbols=[*claim.symbols, symbol], fences=fences)
        refuse(replace(planar, claim=forged), reason)
        with pytest.raises(NotProved, match=r"one symbol twice|disjoint"):
            entropy.coded(forged.cells, forged.links, forged.symbols, fences)
    refuse(put(planar, ("claim", "links"), claim.links * 2), "one symbol twice")


@precise
def test_an_inflated_entropy(planar, spoken):
    most = math.log(radius(planar.claim))
    assert most - 1e-6 < float(planar.claim.growth.entropy) < most
    refuse(put(planar, ("claim", "growth", "entropy"), Dyadic.of(most + 1e-9)), "Lemma 18")
    path = "claim", "texts", "growth", "entropy"
    refuse(put(spoken.archive, path, Dyadic.of(float(get(spoken.archive, path)) + 1e-5)), "texts.*Lemma 18")
    golden = np.array([(1 + 5**0.5) / 2, 1])
    assert float(entropy.growth([[0, 1], [0]], golden, 1.618).entropy) == pytest.approx(math.log(1.618))
    for successors, guess in ([[0, 1], [0]], 1.619), ([[0, 0], [1, 1]], 1.5), ([[0], [1]], 1):
        with pytest.raises(NotProved, match="entropy"):
            entropy.growth(successors, golden, guess)


@precise
def test_texts_that_are_not_distinct_or_not_written(spoken):
    archive, claim = spoken.archive, spoken.archive.claim
    texts = claim.texts
    fork = next(k for k, after in enumerate(texts.successors) if len(after) > 1)
    first, second = (texts.groups[k] for k in texts.successors[fork][:2])
    token = claim.cells[first[0]].token
    reached = {x.target for x in claim.links if x.source in texts.groups[fork]}
    stranger = next(i for i, cell in enumerate(claim.cells) if cell.token == token and i not in reached)
    silent = [replace(cell, token=cell.token and token) for cell in claim.cells]
    group = "texts", "groups", texts.successors[fork][0]
    for path, value, reason in [
        (("cells",), silent, "two successors"),
        (("cells", first[0], "token"), None, "one token"),
        (group, first + second, "one token|lead to"),
        (group, [*first, stranger], "lead to"),
        (("texts", "successors", fork), texts.successors[fork] * 2, "two successors"),
    ]:
        forged = put(claim, path, value)
        refuse(replace(archive, claim=forged), reason)
        with pytest.raises(NotProved, match=reason):
            entropy.distinct(forged.texts, forged.cells, forged.links)
    for path, value in (group, [len(claim.cells)]), (("texts", "successors", 0), [len(texts.groups)]):
        refuse(put(archive, ("claim", *path), value), "does not exist")


def shrunk(oval):
    return Oval(Array.of(oval.axes.integers(), oval.axes.exponent - 1), scaled(oval.floor, -1))


def test_a_false_model_is_consistent_but_not_verified(spoken):
    archive = put(spoken.archive, ("claim", "texts"), None)
    spare = min(set(range(len(archive.claim.cells))) - set(archive.claim.loop))
    cell = archive.claim.cells[spare]
    for path, value, reason in [
        ((0, "spread"), shrunk(archive.claim.cells[0].spread), "image of the cell"),
        *(((0, "shares", k), Dyadic(1, -90), "image of the cell") for k in range(3)),  # each part counts
        ((spare, "token"), cell.token + 1, "lead of token"),
        ((spare, "token"), 10**6, "outside the vocabulary"),
    ]:
        forged = Result(put(archive, ("claim", "cells", *path), value))
        assert audits.audit(forged, witnesses_only=True).verdict == "consistent"
        assert reason in audits.audit(forged).reason


def test_a_graph_that_is_moved_or_stretched_is_consistent_but_not_verified(spoken):
    """The first level sees neither change, since all its inequalities are homogeneous differences."""
    claim = spoken.archive.claim

    def doubled(x):
        if isinstance(x, Oval):
            return Oval(doubled(x.axes), doubled(x.floor))
        return Array.of(x.integers(), x.exponent + 1) if isinstance(x, Array) else scaled(x, 1)

    def moved(x):
        return Array.of(x.integers() + 2 ** (-10 - x.exponent), x.exponent)

    sized = "center", "value", "low", "high", "across", "spread"
    for change, fields in (moved, sized[:2]), (doubled, sized):
        cells = [replace(x, **{key: change(getattr(x, key)) for key in fields}) for x in claim.cells]
        forged = Result(put(spoken.archive, ("claim", "cells"), cells))
        assert audits.audit(forged, witnesses_only=True).verdict == "consistent"
        assert "cell " in audits.audit(forged).reason


def test_the_saddle_is_verified_as_well_as_the_cells(spoken):
    forged = Result(put(spoken.archive, ("models", 0, "growth"), Dyadic(1, -20)))
    assert audits.audit(forged, witnesses_only=True).verdict == "consistent"
    assert "local model 0" in audits.audit(forged).reason


@precise
def test_the_prover_refuses_a_false_model(planar):
    cell, shape = planar.claim.cells[0], Shape(Array.of(np.zeros((2, 1), int), 0), 0.25)
    model = henon(1.4).site_model(cell.center, shape)
    roomy = replace(cell, spread=Oval(cell.spread.axes, Dyadic(1, 0)), shares=(Dyadic(1, -2),) * 3)
    coverings.modelled(roomy, shape, model, 1)
    far = Array.of_floats(np.array([9.0, 9.0]))
    for changes, scale, reason in [
        ({}, 0.1, "exceeds"),
        ({}, 1.5, "exceeds"),
        ({"token": 3}, 1, "token"),
        ({"value": far}, 1, "not inside"),
        ({"slope": Array.of(far.integers(), far.exponent + 4)}, 1, "not inside"),
        ({"spread": shrunk(cell.spread)}, 1, "not inside"),
        ({"shares": (Dyadic(1, -1),) * 3}, 1, "not inside"),
    ]:
        with pytest.raises(NotProved, match=reason):
            coverings.modelled(replace(roomy, **changes), shape, model, scale)
