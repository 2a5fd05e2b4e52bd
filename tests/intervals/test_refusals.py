"""Each check of Lemmas 25 to 28 refuses a false claim."""

from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

import prover
from prover.arithmetic.balls import precise
from prover.certify.bifurcation import _end
from prover.runtime.errors import NotProved
from prover.theorems import bifurcations, window
from prover.theorems.branches import Phase
from tests.intervals import cases
from tests.intervals.cases import logistic
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token


def curve(*terms):
    return Array.of_floats(np.array(terms, float))


def changed(records, **changes):
    return [Phase(replace(record, **changes)) for record in records]


@pytest.fixture(scope="module")
def piece():
    return prover.certify_window(logistic(2.5), low=2.4, high=2.6).archive.claim.region().pieces[0]


@pytest.fixture(scope="module")
def flip():
    return cases.flip(logistic(2.9)).archive.claim


@pytest.fixture(scope="module")
def fold():
    return cases.fold(logistic(3.835)).archive.claim


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"core": curve([[0.5]], [[0.5]])}, "unit circle"),
        ({"core": curve([[0.625]], [[0]], [[-0.5]])}, "unit circle"),  # only in the middle
        ({"jacobian_error": Dyadic.of(0.5)}, "spoils"),
        ({"gap": Dyadic.of(2.0**-20)}, "basin's radius"),
        ({"growth": Dyadic.of(2.0**100)}, "basin's radius"),
    ],
)
@precise
def test_a_false_piece(piece, changes, reason):
    assert window.piece(changed(piece.phases), (2.4, 2.6))[1] < 1
    with pytest.raises(NotProved, match=reason):
        window.piece(changed(piece.phases, **changes), (2.4, 2.6))


@precise
def test_a_period_that_is_not_primitive(piece, flip, fold):
    with pytest.raises(NotProved, match="not primitive"):
        window.piece(changed(piece.phases * 2), (2.4, 2.6))
    with pytest.raises(NotProved, match="not primitive"):
        bifurcations.flip_branch(changed(flip.phases * 3))
    with pytest.raises(NotProved, match="not apart"):
        bifurcations.fold_branch(changed(fold.phases, center=fold.phases[0].center), fold.reader)


@precise
def test_pieces_that_do_not_join(piece):
    def made(low, high, middle, token=None):
        phase = replace(piece.phases[0], center=curve([middle], [1]), token=token)
        box = window.exactly([(low, high)])
        return replace(piece, box=box, phases=[phase], radius=Dyadic.of(0.25), offset=Dyadic.of(0.125))

    window.join([made(0, 1, 1), made(1, 2, 3.125)])
    for second, reason in [
        (made(1, 2, 3.25), "same branch"),
        (made(1.5, 2, 3), "abut"),
        (made(1, 1, 3), "empty"),
        (made(1, 2, 3, Token(0, Dyadic.of(1))), "tokens"),
    ]:
        with pytest.raises(NotProved, match=reason):
            window.join([made(0, 1, 1), second])


@pytest.mark.parametrize("changes", [{"gap": Dyadic.of(1.0)}, {"core": curve([[0]], [[1]])}])
@precise
def test_a_branch_that_may_not_exist(flip, changes):
    with pytest.raises(NotProved, match=r"Krawczyk|invertible"):
        bifurcations.flip_branch(changed(flip.phases, **changes))


@precise
def test_a_multiplier_that_may_not_cross(flip):
    phases = changed(flip.phases, probe=replace(flip.phases[0].probe, error=Dyadic.of(1e-6)))
    ends = [
        _end(phases, side, 0, [end.frames[0].exits]) for side, end in zip((-1, 1), flip.ends, strict=True)
    ]
    inner, outer = flip.ends
    for false, critical in [(ends, -1), ((inner, inner), -1), ((outer, outer), -1), (flip.ends, 1)]:
        with pytest.raises(NotProved, match="does not separate"):
            bifurcations.crossing(false, critical)
    with pytest.raises(NotProved, match="other multipliers"):
        bifurcations.crossing((replace(inner, rest=Dyadic.of(1)), outer), -1)


@precise
def test_a_frame_that_is_not_the_probe(flip, fold):
    with pytest.raises(NotProved, match="follow its probe"):
        _end(changed(flip.phases), 1, 0, [curve([0.5])])
    with pytest.raises(NotProved, match=r"persist|cone"):
        _end(changed(fold.phases, jacobian_error=Dyadic.of(1.0)), 1, 0)


@precise
def test_a_fold_that_is_not_one(fold):
    first, *others = fold.phases
    flat = changed([first], center=curve([0.0], [1e-4], [1e-4])) + changed(others)
    with pytest.raises(NotProved, match="monotone"):
        bifurcations.fold_branch(flat, fold.reader)
    with pytest.raises(NotProved, match=r"Krawczyk|invertible"):
        bifurcations.fold_branch(changed(fold.phases), curve(0))
    for parameter, offset in [
        (curve(1, 1), 0),
        (curve(1, 3, 1), 0),
        (curve(1, 0, 1), 1),
        (curve(0, 0, 1, 0, 1), 0),
    ]:
        with pytest.raises(NotProved, match="turn round"):
            bifurcations.turn(parameter, offset)
    assert bifurcations.turn(curve(1, 0.25, -1), 0.125) == (1.875, 2.1328125, 0.375)


@pytest.mark.parametrize("high", [Dyadic(3 * 2**60 + 1, -60), Dyadic(1, 1200)])
def test_show_does_not_round_the_end_of_a_flip(tmp_path, high):
    archive = cases.flip(logistic(2.9)).archive
    prover.Result(replace(archive, claim=replace(archive.claim, high=high))).save(tmp_path / "a.zip")
    assert Fraction(prover.show(tmp_path / "a.zip").facts.branch_interval[1]) == high.fraction
