"""Generic events of tiny language models, and both sides' series through each kind of network."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from gmpy2 import mpq
from msgspec.structs import asdict

import audits
import prover
from audits.arithmetic.rationals import entries
from audits.families import read_network
from audits.outcomes.handling import Departures
from audits.second_level.generic import bounds, premises
from audits.second_level.generic.passes import Powers
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from prover.certify.generic import BOUND_SLACK
from prover.certify.saving import Saver
from prover.maps.language_family import LanguageFamily
from prover.maps.unfoldings import LanguageUnfolding
from prover.premises.local import LocalModel
from prover.premises.smooth import Lines
from prover.search.family import problem_at
from prover.theorems.generic import Layout
from tests import cases as models
from tests import tiny
from tests.commands import run
from tests.intervals import cases
from witnesses.numbers import Array, Dyadic


def unfolding(problem, *names):
    return LanguageUnfolding(problem, *(LanguageFamily(problem, name) for name in names))


def differences(family, values, x, direction, steps, order):
    """The Taylor coefficient of the float map along a line, by a polynomial through nine points."""
    nodes = np.linspace(-1, 1, 9) / 256
    images = [family.floats.at(tuple(values + t * steps))((x + t * direction)[None])[0] for t in nodes]
    return np.polynomial.polynomial.polyfit(nodes, images, 8)[order]


@pytest.mark.parametrize("name", ["steered fold", "memory fold", "flip"])
def test_an_event_is_generic_and_verified(tmp_path, name):
    result = cases.event(tmp_path, name, generic=True)
    facts, (problem, vary) = result.facts, cases.near_event(tmp_path, name)
    assert facts.parameter_interval == pytest.approx([cases.EVENTS[name][-1]] * 2, abs=1e-5)
    result.save(tmp_path / "event.zip")
    report = audits.audit(tmp_path / "event.zip").json()
    assert (report["verdict"], report["kind"], report["subject"]["varies"]) == ("verified", name[-4:], vary)

    # The normal form foretells where the float map has its two orbits, or its doubled one.
    (first, _), (second, _) = (
        facts.coefficients[key] for key in (("speed", "c") if name == "flip" else "ab")
    )
    ratio, center = first / second * (1 if name == "flip" else -1), result.centers()[0]
    step = prover.float_map(problem_at(problem, {vary: facts.parameter_interval[0] + 1e-6 / ratio})).step
    vector = result.archive.claim.terms[0].floats()[0, 0]
    laps = len(center) * (2 if name == "flip" else 1)
    reader, ends = result.archive.claim.reader.floats(), []
    for u in 0.9e-3, 1.1e-3:
        run_ = [center[0] + u * vector]
        for _ in range(12 * laps):
            run_.append(step(run_[-1]))
        ends.append(reader @ (run_[-1] - run_[-1 - laps]))
    assert ends[0] * ends[1] < 0


def test_the_command_proves_a_cusp(tmp_path):
    problem = cases.near_event(tmp_path, "memory fold")[0]
    text = f"model = {json.dumps(problem.model)}\nlog10_temperature = -0.19\nmemory = 0.42\n"
    (path := tmp_path / "p.toml").write_text(text + '[prompt]\nuser = "hi"\n')
    command = "certify", "cusp", path, "-o", tmp_path / "a.zip", "--json", "--vary", cases.LOG_T
    assert run(*command).exit_code == run(*command, "--vary", "temperature").exit_code == 2
    found = json.loads(run(*command, "--vary", "memory").stdout)
    assert (
        pytest.approx(np.array([[-0.1890839, 0.4226576]] * 2), abs=1e-6) == np.array(found["parameter_box"]).T
    )
    assert found["coefficients"]["c"] == pytest.approx([-52.271] * 2, abs=0.01)  # by differences of floats
    assert audits.audit(tmp_path / "a.zip").verdict == "verified"


@pytest.mark.parametrize(
    ("architecture", "variants", "names"),
    [
        ("llama", ("steering", "window", "logit_bias"), ("alpha", "alpha2")),
        ("olmo2", ("blend", "adapter"), ("temperature", "blend")),
        ("gpt_neox", ("memory",), ("memory", cases.LOG_T)),
        ("gemma2", (), (cases.LOG_T, "memory")),
    ],
)
def test_both_sides_agree_on_series_and_bounds(tmp_path, architecture, variants, names):
    problem = models.problem(tmp_path, architecture, variants).replace(memory=0.125)
    family, directions = unfolding(problem, *names), Layout("cusp").directions
    subject, values = family.setting.subject, np.array([LanguageFamily(problem, n).value for n in names])
    terms = np.zeros((1, 7, 4, len(family.start)))
    terms[0, :, 0], terms[0, :, 1] = (
        family.start,
        np.random.default_rng(0).normal(size=terms[0, :, 1].shape) / 8,
    )
    lines = Lines(Array.of_floats(terms), Array.of_floats(values), directions, 1)
    images = family.images(lines, [200] * 4, 200)
    assert max(images.errors) < -120 and family.sketch(lines) == pytest.approx(
        images.terms.floats(), abs=1e-8
    )
    for line, order in (1, 1), (5, 2), (4, 3):
        expected = differences(
            family, values, family.start, terms[0, line, 1], np.array(directions[line]), order
        )
        assert images.terms.floats()[0, line, order] == pytest.approx(expected, rel=1e-4, abs=1e-4)

    adapter = problem.adapter and tiny.pinned(tmp_path / "adapter")
    network = read_network(subject, tiny.pinned(tmp_path / "model"), adapter, Departures(2))
    center = Array.of_floats(family.start)
    smooth = family.smooth(lines.parameters, 4, 200, center)
    model = LocalModel(
        center=center,
        radius=1,
        value=center,
        value_error=0,
        growth=0,
        **dict((key, x) for key, x in asdict(smooth).items() if key != "bounds"),
    )
    assert (
        np.linalg.norm(model.matrix() - family.jacobian(values, family.start), 2)
        < smooth.jacobian_error
        < 1e-3
    )
    claim = SimpleNamespace(
        event="cusp",
        varied=family.varied,
        radius=Dyadic(1, -family.radius_bits - 12),
        bounds=[Dyadic(1, bound + BOUND_SLACK * m) for m, bound in enumerate(smooth.bounds, 1)],
        errors=[[Dyadic(1, -140)]],
        models=[Saver(model).step(0.0).record],
    )
    prefix = None if family.moving else compute_prefix(network, 320, 220, Workers())
    moving = premises._family(claim, network, 220)
    state = premises._as_series(entries(lines.terms)[0], subject.window, 220)
    h = moving.enter(state, len(subject.token_ids))
    for block, past in zip(network.blocks, prefix or premises._moved(claim, network, 0), strict=True):
        h = moving.block(block, h, Powers(past))
    miss = moving.image(state, moving.logits(h)) - premises._as_series(
        entries(images.terms)[0], subject.window, 220
    )
    assert max(term.norm() for term in miss.terms) < mpq(1, 2**120)
    bounds.confirm_model(claim, network, prefix or bounds.moving_pasts(claim, network, 0), 0)


def test_a_steering_strength_moves_a_deep_prefix(tmp_path):
    """Thirty layers, as SmolLM2 has, of which the strength moves all but the first."""
    problem = models.problem(tmp_path, "llama", ("steering",), 6, 0.4, layers=30, width=8, heads=2, inner=8)
    result = prover.certify_fold(problem_at(problem, {"alpha": 0.173}), "alpha", generic=True)
    assert result.facts.parameter_interval == pytest.approx([0.173402464262] * 2, abs=1e-11)  # as in floats
    assert audits.audit(result).verdict == "verified"
