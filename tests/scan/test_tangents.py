import re

import numpy as np
import pandas as pd
import pytest
from flint import arb
from safetensors.numpy import load_file, save_file

from prover import Axis, BadInput, Problem, Prompt, lyapunov_spectrum, scan_parameters
from prover.model.setting import resolve
from prover.search.devices import Device
from prover.search.exponents import kaplan_yorke
from prover.search.family import FloatFamily
from prover.search.labels import Ended, Labeller, Underway
from prover.search.lockstep import Differentiable, alone, replier
from prover.search.multipliers import LOST, UNDERFLOW, directions, monodromy
from prover.search.orbits import refine_cycle
from scripts.baseline import plain_enclosure, pushed
from tests import cases
from tests.scan.helpers import float_map, logistic, multipliers, plain
from witnesses.numbers import Array


def label(step, start, cuts=(0, 600)):
    labeller, run = Labeller(np.ones(len(start)), Device().resolution, 300, 300), Underway(start)
    for steps in map(range, cuts, cuts[1:]):
        if isinstance(run := alone(labeller.walk(run, steps), step), Ended):
            return run.label


def test_labels_of_the_logistic_map():
    two = label(logistic(3.2), [0.3])
    assert (two.period, two.multiplier[0]) == (2, pytest.approx(4 + 2 * 3.2 - 3.2**2, abs=1e-4))
    assert two.exponent == pytest.approx(np.log(0.16) / 2, abs=1e-3)
    assert two.steps < 50
    assert label(logistic(3.835), [0.5]).period == 3
    assert label(logistic(2.999), [0.3]).kind == "unsettled"
    chaos = label(logistic(4), [0.3])
    assert (chaos.kind, chaos.exponent) == ("chaotic", pytest.approx(np.log(2), abs=0.02))


def test_a_multiplier_near_minus_one_does_not_double_the_period():
    found = label(logistic(2.95), [0.3])
    assert (found.period, found.multiplier[0]) == (1, pytest.approx(-0.95, abs=1e-4))


def test_a_passage_near_an_unstable_cycle_is_not_a_label():
    assert label(logistic(3.2), [1 - 1 / 3.2 + 1e-11]).period == 2


def test_stages_do_not_change_a_label():
    assert label(logistic(3.9), [0.3], (0, 100, 350, 500, 600)) == label(logistic(3.9), [0.3])


def test_constant_and_overflowing_maps():
    constant = label(np.ones_like, [0.0, 0.0])
    assert (constant.period, constant.modulus, constant.exponent, constant.unresolved) == (
        1,
        None,
        None,
        LOST,
    )
    assert label(lambda x: x * np.nan, [1.0]).kind == "overflow"


def test_slow_motion_is_not_a_cycle():
    assert label(lambda x: x + 1e-9 * (5 - x), [1.0]).kind == "unsettled"


@pytest.mark.parametrize("block", [1, 4])
def test_arnoldi_finds_the_multipliers_of_the_dense_product(tmp_path, block):
    step, x = float_map(plain(tmp_path)).step, np.random.RandomState(0).normal(size=16) / 4
    found = alone(monodromy(x, 3, directions(block, 16), 1e-7), step)
    np.testing.assert_allclose(
        abs(found.multipliers[:2]), abs(multipliers(step, found.turn.states)[:2]), rtol=1e-5
    )


def dense(own, cycle):
    """The leading multiplier of the whole monodromy, in the upper half plane."""
    product = np.eye(cycle.shape[1])
    for x in cycle:
        product = pushed(own, x, product)[1]
    leading = max(np.linalg.eigvals(product), key=abs)
    return complex(leading.real, abs(leading.imag))


@pytest.mark.parametrize(
    ("architecture", "variants", "seed", "sizes"),
    [
        ("llama3", (), 6, {"width": 64, "vocabulary": 300, "inner": 96}),  # a long, sensitive cycle
        ("llama", (), 5, {}),
        ("qwen2", ("memory", "window"), 3, {}),
    ],
)
def test_float32_gives_the_multipliers_of_float64(tmp_path, undrawn, architecture, variants, seed, sizes):
    problem, axes = (
        cases.problem(tmp_path, architecture, variants, seed, **sizes),
        [Axis("log10_temperature", -1.8, 0.4, 12)],
    )
    scan = scan_parameters(problem, axes, tmp_path / "out", precision="float32", transient=100, measured=40)
    assert len(scan.loop_of) > 3
    for run in scan.loop_of:
        own = float_map(problem, **scan.grid.parameters(run))
        true = dense(own, refine_cycle(own.step, np.load(tmp_path / f"out/centers/{run}.npy")))
        assert abs(complex(*scan.labels[run].multiplier) / true - 1) < 0.02


@pytest.mark.parametrize("factor", [0.05, 1e-5])
def test_small_embeddings_change_nothing_in_float32(tmp_path, undrawn, factor):
    """The residual stream is scaled as a whole, which a norm without epsilon does not see."""
    problem = plain(tmp_path, dtype="f32", config={"rms_norm_eps": 1e-30}).replace(log10_temperature=0.4)
    axes, options = [Axis("log10_temperature", 0.05, 0.4, 2)], {"count": 2, "transient": 60, "measured": 40}
    labels, spectrum = (
        scan_parameters(problem, axes, tmp_path / "a").labels,
        lyapunov_spectrum(problem, **options),
    )
    tensors = load_file(path := tmp_path / "model/model.safetensors")
    small = {
        name: t * np.float32(factor)
        for name, t in tensors.items()
        if re.search("embed|o_proj|down_proj", name)
    }
    path.unlink()
    save_file(tensors | small, path)
    for own, found in zip(
        labels, scan_parameters(problem, axes, tmp_path / "b", precision="float32").labels, strict=True
    ):
        assert (found.token_ids, found.modulus) == (own.token_ids, pytest.approx(own.modulus, rel=0.01))
    coarse = lyapunov_spectrum(problem, precision="float32", **options)
    assert coarse.exponents == pytest.approx(spectrum.exponents, abs=1e-3)


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_saturated_cycle_has_its_true_exponent(tmp_path, precision):
    """Its Jacobians have rank 1 to many digits, so the multiplier is the trace of their product."""
    problem = cases.cycling(tmp_path, "llama")
    scan = scan_parameters(
        problem, [Axis("log10_temperature", -4, -2.5, 2)], tmp_path / "out", precision=precision
    )
    table = pd.read_csv(tmp_path / "out/scan.csv")
    for row in table.itertuples():
        setting, product = (
            resolve(problem.replace(log10_temperature=row.log10_temperature)),
            np.eye(16, dtype=int),
        )
        for x in np.load(tmp_path / "out" / row.centers):
            product = plain_enclosure(setting, Array.of_floats(x), bits=12000)[1] @ product
        assert row.exponent == pytest.approx(float(abs(arb(product.trace())).log()) / row.period, rel=1e-3)
    assert (
        table.resolution.tolist() == [f"not resolved: {UNDERFLOW}", "resolved"]
        and np.isnan(table.multiplier[0])
        and 0 < table.multiplier[1] < 1e-20
    )
    assert scan.json()["unresolved"] == {UNDERFLOW: 1} and UNDERFLOW in scan.words()
    assert UNDERFLOW in (tmp_path / "out/scan.html").read_text()

    spectrum = lyapunov_spectrum(
        problem.replace(log10_temperature=-4.0),
        transient=30,
        measured=int(20 * table.period[0]),
        precision=precision,
    )
    assert spectrum.exponents == [pytest.approx(table.exponent[0], rel=1e-3), None, None, None]
    assert (spectrum.unresolved, spectrum.kaplan_yorke_dimension) == (LOST, 0)
    assert spectrum.words().count("not resolved") == 3


@pytest.mark.parametrize("axes", [[], [Axis("memory", 0, 0.5, 2)]])
def test_a_saturated_window_has_no_number_even_where_it_is_certified(tmp_path, axes):
    problem = cases.cycling(tmp_path, "window")
    scan = scan_parameters(
        problem, [Axis("log10_temperature", -5, -4, 2), *axes], tmp_path / "out", certify=not axes
    )
    assert (scan.labels[0].multiplier, scan.labels[0].exponent, scan.labels[0].unresolved) == (
        None,
        None,
        LOST,
    )
    assert (tmp_path / "out/lyapunov.png").exists() and bool(scan.certified) == (not axes)


@pytest.mark.real
def test_float32_agrees_with_autograd_on_distilgpt2(tmp_path, undrawn):
    torch = pytest.importorskip("torch")
    from scipy.sparse.linalg import LinearOperator, eigs
    from transformers import AutoModelForCausalLM

    problem = Problem(model="distilbert/distilgpt2", temperature=1.0, prompt=Prompt(text="Once upon a time"))
    scan = scan_parameters(problem, [Axis("temperature", 1, 2, 2)], tmp_path / "out", precision="float32")
    model = AutoModelForCausalLM.from_pretrained(scan.grid.setting.checkpoint, dtype=torch.float64).eval()
    embedding = model.requires_grad_(False).get_input_embeddings().weight
    for run, found in enumerate(scan.labels):
        x = torch.tensor(np.load(tmp_path / f"out/centers/{run}.npy"), requires_grad=True)
        inputs = torch.cat([embedding[scan.grid.setting.subject.token_ids], x])
        y = torch.softmax(model(inputs_embeds=inputs[None]).logits[0, -1] / (run + 1), -1) @ embedding

        def pull(v, x=x, y=y):
            return torch.autograd.grad(y, x, torch.tensor(v), retain_graph=True)[0][0].numpy()

        true = eigs(LinearOperator((768, 768), pull, dtype=float), 1, ncv=12, tol=1e-4, v0=np.ones(768))[0][0]
        assert found.period == 1 and (y - x).norm() < 1e-3 and found.multiplier[1] > 0
        assert complex(*found.multiplier) == pytest.approx(complex(true.real, abs(true.imag)), rel=0.02)


@pytest.mark.parametrize(
    ("exponents", "dimension"),
    [([0.42, -1.62], 1 + 0.42 / 1.62), ([-0.1, -1], 0), ([0.5, -0.1], None), ([0.5, 0.1, -0.2], 3)],
)
def test_kaplan_yorke(exponents, dimension):
    assert kaplan_yorke(np.array(exponents), 3) == pytest.approx(dimension)


def test_the_spectrum_of_a_cycle_is_that_of_its_multipliers(tmp_path):
    problem = plain(tmp_path).replace(log10_temperature=0.4)
    own = float_map(problem)
    x = own.start
    for _ in range(200):
        x = own.step(x)
    expected = np.log(abs(multipliers(own.step, np.array([x, own.step(x)]))[:3])) / 2
    spectrum = lyapunov_spectrum(problem, count=3, transient=100)
    np.testing.assert_allclose(spectrum.exponents, expected, atol=0.02)
    assert spectrum.kaplan_yorke_dimension == 0
    with pytest.raises(BadInput, match="from 1 to 16"):
        lyapunov_spectrum(problem, count=17)


def test_an_interrupted_spectrum_resumes(tmp_path, monkeypatch):
    problem, reply, calls = plain(tmp_path, 2).replace(log10_temperature=-0.15), FloatFamily.reply, []
    options = {"transient": 50, "measured": 50, "precision": "float64"}

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 190:
            raise KeyboardInterrupt
        return reply(*arguments)

    monkeypatch.setattr(FloatFamily, "reply", counted)
    whole = lyapunov_spectrum(problem, **options)
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cut"))
    with pytest.raises(KeyboardInterrupt):
        lyapunov_spectrum(problem, **options)
    assert lyapunov_spectrum(problem, **options) == whole and len(calls) == 210


@pytest.mark.parametrize(("error", "hurries"), [(0, True), (1e-3, False), (np.nan, False)])
def test_only_a_wandering_trajectory_takes_float32_and_only_if_that_is_accurate(error, hurries):
    def labelled(r):
        labeller, run, coarse = Labeller(np.ones(1), Device().resolution, 100, 600, True), Underway([0.3]), []

        def reply(ask):
            coarse.append(ask.precision == "float32")
            found = replier(logistic(r))(ask)
            return found._replace(images=found.images.astype(np.float32) + error) if coarse[-1] else found

        for first in range(0, 700, 100):
            if isinstance(run, Underway):
                run = alone(labeller.walk(run, range(first, first + 100)), Differentiable(reply))
        assert not any(coarse[:100])
        return run.label, sum(coarse)

    (chaos, many), (slow, none) = labelled(3.9), labelled(2.98)
    assert (chaos.kind, many > 50) == ("chaotic", hurries)
    assert (slow.period, slow.steps > 100, none) == (1, True, 0)


def test_the_spectrum_of_chaos(tmp_path):
    spectrum = lyapunov_spectrum(plain(tmp_path, 2).replace(log10_temperature=-0.15))
    assert spectrum.exponents[0] > 3 * spectrum.standard_errors[0] > 0
    assert 1 < spectrum.kaplan_yorke_dimension < 4
