"""Lemma 13a: the worst runs that a search finds stay in a proved tube, and each part of a step counts."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from flint import arb
from gmpy2 import mpq
from msgspec.structs import replace

import audits
from audits.first_level import orbits as their_tubes
from audits.first_level.evidence import Local
from audits.outcomes.failures import Rejected
from audits.second_level.points import models as rebuild
from prover import certify_fate, certify_orbit
from prover.arithmetic.balls import precise
from prover.certify.saving import Saver
from prover.enclosure import chain
from prover.model.setting import resolve
from prover.premises.local import Shape
from prover.runtime import shelf
from prover.runtime.errors import NotProved
from prover.search.floats import FloatMap
from prover.theorems.tubes import TubeStep, holds
from scripts.baseline import pushed
from tests import cases
from tests.enclosure import handmade
from tests.enclosure.sides import Auditor, Set
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Tube

INSIDE = 1 - 2.0**-20  # far more than the rounding of float64, and far less than any slack


class Station:
    """A section about its center, with the token that it writes."""

    def __init__(self, model, section):
        axes, self.center, self.token = section.axes.floats(), model.center.floats(), model.token.id
        self.root = np.linalg.cholesky(axes @ axes.T + np.eye(len(axes)) * float(section.floor) ** 2)

    def place(self, x):
        return np.linalg.solve(self.root, x - self.center)


def stations(archive, indices, tube):
    return [Station(archive.models[index], x) for index, x in zip(indices, tube.sections, strict=True)]


def unit(x):
    return x / np.linalg.norm(x)


def noisy_step(floats, x, logit_errors):
    forward, positions = floats.forward, x.reshape(floats.subject.window, -1)
    logits = floats.logits(x) + logit_errors
    return forward.advance(positions, forward.average(forward.probabilities(logits[None]))).ravel(), logits


def worst_run(floats, way, tube, start_axes, aim):
    """Errors at their limits, each turned to push the last state outward. Returns the largest gauge met.

    The run starts in the set of `start_axes`. Each round takes its directions from the run before.
    """
    epsilon, eta = (float(x) * INSIDE for x in (tube.logit_tolerance, tube.state_tolerance))
    table, run, gauges = floats.network.embedding.astype(float), [x.center for x in way], []
    for _ in range(3):
        pull, errors = np.linalg.solve(way[-1].root.T, unit(aim)), []
        for x in run[-2::-1]:
            p, along = floats.forward.probabilities(floats.logits(x)), table @ pull[-table.shape[1] :]
            errors.insert(0, (np.where(along > p @ along, epsilon, -epsilon), eta * unit(pull)))
            pull = unit(pushed(floats, x, np.eye(len(x)))[1] @ pull)
        run = [way[0].center + start_axes @ unit(pull @ start_axes) * INSIDE]
        for station, following, (logit_errors, state_error) in zip(way, way[1:], errors, strict=False):
            x, logits = noisy_step(floats, run[-1], logit_errors)
            run.append(x + state_error)
            exact = logits - logit_errors  # no errors at all could change the token
            assert exact[station.token] - np.delete(exact, station.token).max() > 2 * epsilon
            gauges.append(np.linalg.norm(aim := following.place(run[-1])))
    return max(gauges)


def fullest(floats, way, tube, start_axes):
    aims = np.random.default_rng(0).normal(size=(2, len(start_axes)))
    return max(worst_run(floats, way, tube, start_axes, aim) for aim in (*aims, -aims[0]))


@pytest.mark.parametrize("name", ["olmo2", "gpt2", "memory", "window"])
def test_the_worst_runs_stay_in_the_tube_of_an_orbit(name, tmp_path):
    problem = cases.cycling(tmp_path, name)
    archive, floats = certify_orbit(problem).archive, FloatMap(resolve(problem))
    (orbit,) = archive.claim.orbits
    cycle = stations(archive, orbit.models, tube := orbit.stability.tube)
    for phase, station in enumerate(cycle):
        assert 0.5 < fullest(floats, [station, (cycle * 2)[phase + 1]], tube, station.root) <= 1
    assert fullest(floats, [*cycle * 3, cycle[0]], tube, cycle[0].root) <= 1

    x = cycle[0].center + cycle[0].root[:, 0]
    for _ in range(100 * len(cycle)):
        x = floats.step(x)
    assert np.linalg.norm(x - cycle[0].center) < 1e-10


@pytest.mark.parametrize(
    ("variants", "seed", "temperature"),
    [((), 11, 0.3), (("memory", "window"), 1, 20.0)],
    ids=["plain", "varied"],
)
def test_the_worst_runs_from_the_start_stay_in_the_tube_of_a_fate(variants, seed, temperature, tmp_path):
    problem = cases.problem(tmp_path, "llama", variants, seed, temperature, width=8, layers=1, inner=6)
    result, floats = certify_fate(problem), FloatMap(resolve(problem))
    archive, claim = result.archive, result.archive.claim
    cycle = stations(archive, claim.orbit.models, claim.orbit.stability.tube)
    way = stations(archive, claim.models, claim.tube) + (cycle * 3)[claim.phase :]
    assert (way[0].center == floats.start).all()
    assert [x.token for x in way[: len(claim.models)]] == result.facts.transient_token_ids
    start = np.eye(len(floats.start)) * float(claim.tube.state_tolerance)
    assert all(fullest(floats, way[:stop], claim.tube, start) <= 1 for stop in (2, 3, len(way) // 2, None))
    assert fullest(floats, way[1:3], claim.tube, way[1].root) > 0.5


class Line:
    """One step, on both sides, of a map that moves only the last position's coordinate 0.

    Its soft token is p · e₀, with p = σ(2 (z − 4)) and z = x₀, or with `bent` z = x₀ · silu(x₀).
    """

    def __init__(self, folder, window, bent):
        weights = {"embed_tokens.weight": {(1, 0): 64}, "lm_head.weight": {(1, int(bent)): 1}}
        weights |= {f"{name}_proj.weight": {(0, 0): 1} for name in ("gate", "up")}
        weights |= {"down_proj.weight": {(1, 0): 4096 * bent}}
        keys = {"temperature": 0.5, "logit_bias": [0, -4, -99, -99], "memory": 2.0**-20, "window": window}
        self.setting, self.size = resolve(handmade.problem(folder, "llama", weights, **keys)), 4 * window
        self.center, self.shared = Array.of_floats(np.zeros(self.size)), Auditor(self.setting).shared
        model = chain.local_model(self.setting, self.center)
        self.step = Saver(replace(model, growth=4 * model.growth)).step(0.0)  # only the passage is on trial

    def accepted(self, here, there, shares, epsilon, eta, gap, scale=1.0):
        """By the prover, whose set model is of a set 1 / `scale` times as large, and by the auditor."""
        shape = Shape(Array.of_floats(here.thin / scale), here.floor / scale)
        passage = TubeStep(chain.set_model(self.setting, self.center, shape, epsilon), scale, arb(gap))
        tube = Tube(Dyadic.of(epsilon), Dyadic.of(eta), [here.section(shares)])
        shapes = (their_tubes.Shape(x.section(), self.size) for x in (here, there))
        theirs = their_tubes.Passage(*shapes, mpq(gap), list(map(mpq, shares)), mpq(epsilon), mpq(eta))
        return [
            passes(holds, tube, [passage], [self.step], there.section()),
            passes(
                rebuild.confirm_model,
                *self.shared,
                Local(self.step.record, self.size),
                theirs,
                0,
                100,
            ),
        ]


def passes(check, *arguments):
    try:
        check(*arguments)
    except (NotProved, Rejected):
        return False
    return True


@pytest.mark.parametrize(
    ("part", "length", "epsilon", "eta"),
    [
        (0, 2.0**-10, 2.0**-30, 2.0**-40),
        (1, 2.0**-10, 2.0**-30, 2.0**-40),
        (2, 0, 2.0**-10, 2.0**-40),
        (3, 0, 2.0**-40, 2.0**-20),
    ],
    ids=["image", "bend", "noise", "ball"],
)
@pytest.mark.parametrize(("window", "scale"), [(1, 0.5), (2, 1.0)])
@precise
def test_each_part_of_a_step_is_nearly_attained(part, length, epsilon, eta, window, scale, tmp_path):
    """The next set is a ball, but for the position that moves on. It must reach as far as the worst run."""
    line = Line(tmp_path, window, bent=part == 1)
    x, gap = np.eye(line.size)[-4] * (length or eta), 0.75 * eta
    here, floats = Set(0 * x, x[:, None] * bool(length), eta), FloatMap(line.setting)
    moved = noisy_step(floats, x, np.array([-1, 1, 0, 0]) * epsilon)[0] - floats.step(0 * x)
    true, shares = moved[-4] + eta + gap, np.where(np.arange(4) == part, 1 - 3 / 64, 1 / 64)
    earlier = np.eye(line.size, line.size - 4) * 64 * (length + eta)
    for factor, verdict in (1.2, True), (0.999, False):
        there = Set(0 * x, earlier, factor * true)
        assert line.accepted(here, there, shares, epsilon, eta, gap, scale) == [verdict] * 2


@pytest.mark.parametrize(("factor", "verdict"), [(1.2, True), (0.999, False)])
@precise
def test_the_image_of_the_floor_counts(factor, verdict, tmp_path):
    line, zero, tiny = Line(tmp_path, 1, bent=False), np.zeros(4), 2.0**-40
    true = np.diff(FloatMap(line.setting).step(np.outer([0, 2.0**-10], [1, 0, 0, 0]))[:, 0])[0]
    here, there = (Set(zero, np.eye(4, 0), floor) for floor in (2.0**-10, factor * true))
    assert line.accepted(here, there, np.array([61, 1, 1, 1]) / 64, tiny, tiny, 0.0) == [verdict] * 2


@pytest.mark.parametrize("planted", ["rounding", "bend", "noise"])
@precise
def test_the_rounding_of_each_part_counts(planted, tmp_path, monkeypatch):
    """Real rounding is far below any slack, so a large one is planted in the bounds of both sides."""
    line, zero, tiny, blur = Line(tmp_path, 1, bent=False), np.zeros(4), 2.0**-40, 2.0**-10

    def ours(*arguments):
        model, name = exact_model(*arguments), planted.replace("rounding", "image")
        return replace(
            model, **{name: replace(getattr(model, name), rad=blur / (tiny if name == "noise" else 1))}
        )

    def theirs(*arguments):
        own = expand(*arguments)
        on, noise = own.sets[0], dataclasses.replace(own.sets[0].readout.noise(mpq(tiny)), spare=mpq(blur))
        own.sets[0] = {
            "rounding": on._replace(rounding=mpq(blur)),
            "bend": on._replace(bend=dataclasses.replace(on.bend, spare=mpq(blur))),
            "noise": on._replace(readout=SimpleNamespace(lead=on.readout.lead, noise=lambda _: noise)),
        }[planted]
        return own

    exact_model, expand = chain.set_model, rebuild.expand
    monkeypatch.setattr(chain, "set_model", ours)
    monkeypatch.setattr(rebuild, "expand", theirs)
    for radius, verdict in (5 * blur, True), (0.49 * blur, False):
        here, there = (Set(zero, np.eye(4, 0), floor) for floor in (tiny, radius))
        assert line.accepted(here, there, np.array([1, 1, 1, 61]) / 64, tiny, tiny, 0.0) == [verdict] * 2


@pytest.mark.parametrize(("epsilon", "verdict"), [(1.5, True), (1.876, False)])
@precise
def test_the_token_must_lead_by_twice_the_logit_error_on_the_whole_section(epsilon, verdict, tmp_path):
    line, zero = Line(tmp_path, 1, bent=False), np.zeros(4)
    here, there = Set(zero, np.eye(4, 1) / 4, 2.0**-20), Set(zero, np.eye(4, 0), 2.0**20)
    assert line.accepted(here, there, [0.25] * 4, epsilon, 2.0**-20, 0.0, 0.5) == [verdict] * 2


@precise
def test_the_prover_refuses_a_step_that_breaks_a_side_condition(tmp_path):
    line, zero, small = Line(tmp_path, 1, bent=False), np.zeros(4), 2.0**-20
    here, there = Set(zero, np.eye(4, 0), small), Set(zero, np.eye(4, 0), 1.0).section()
    model = chain.set_model(line.setting, line.center, Shape(here.section().axes, small), small)

    def proved(shares=(0.25,) * 4, epsilon=small, eta=small, gap=0.0, scale=1.0, token=0):
        tube = Tube(Dyadic.of(epsilon), Dyadic.of(eta), [here.section(shares)])
        return passes(
            holds, tube, [TubeStep(replace(model, token=token), scale, arb(gap))], [line.step], there
        )

    assert proved()
    for change in [
        {"shares": (0.25, 0.25, 0.25, 0.26)},
        {"shares": (0.25, 0.25, -0.25, 0.25)},
        {"epsilon": 2 * small},
        {"eta": 2 * small},
        {"gap": 2.0},
        {"scale": 1.5},
        {"token": 1},
    ]:
        assert not proved(**change), change
    closed = Tube(Dyadic.of(small), Dyadic.of(small), [here.section((0.25,) * 4)])
    with pytest.raises(NotProved, match="gap < η"):
        holds(closed, [TubeStep(model, 1.0, arb(small))], [line.step], None)


@pytest.mark.parametrize("certify", [certify_orbit, certify_fate])
@pytest.mark.parametrize("name", ["llama", "gpt2", "window"])
def test_the_auditor_encloses_one_set_for_each_model_with_a_section(certify, name, tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "HELD", 0)
    result, counts, expand = certify(cases.cycling(tmp_path, name)), [], rebuild.expand
    result.save(tmp_path / "proof.zip")
    monkeypatch.setattr(rebuild, "expand", lambda *x: counts.append(len(x[2])) or expand(*x))
    assert audits.audit(tmp_path / "proof.zip").verdict == "verified"
    assert counts == [1] * len(result.archive.models)
