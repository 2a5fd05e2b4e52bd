"""The gains are compared with differences of the plain map, whose h is recovered from its logits."""

import json
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from prover import Axis, BadInput, FormulaMap, lyapunov_spectrum, scan_parameters
from prover.scan import walk
from prover.search.family import FloatFamily
from prover.search.gains import Mechanism
from prover.search.orbits import refine_cycle
from tests import cases
from tests.commands import run
from tests.scan.helpers import counted_batches, float_map, multipliers, plain, write_problem


def terms(problem, states, laps=1):
    """A row for each step of a tangent that is carried along the states, `laps` times."""
    own, nudges = float_map(problem), 1e-6 * np.eye(states.shape[1])
    inverse, norm = np.linalg.pinv(own.network.output.weight.astype(float)), np.linalg.norm

    def hidden(x):
        return own.logits(x) @ inverse.T

    steps = []
    for x in states:
        slopes = [(f(x + nudges) - f(x - nudges)).T / 2e-6 for f in (hidden, own.step)]
        p = np.sort(softmax(own.logits(x) / own.forward.temperature))
        steps.append((*slopes, norm(x), norm(hidden(x)), norm(own.step(x)), entropy(p), p[-1] - p[-2]))
    tangent, rows = np.ones(states.shape[1]), []
    for inward, whole, *lengths, spread, gap in steps * laps:
        tangent = tangent / norm(tangent)
        shares = np.array([1, norm(inward @ tangent), norm(tangent := whole @ tangent)]) / lengths
        rows.append([*np.diff(np.log(shares)), spread, gap])
    return np.array(rows)


def numbers(mechanism):
    return list(mechanism.json().values())


@pytest.fixture
def chaotic(tmp_path):
    return plain(tmp_path, 2).replace(log10_temperature=-0.15)


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """The precision of each pass through the network, from an empty cache."""
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    reply, asked = FloatFamily.reply, []

    def counted(self, values, ask):
        if ask.precision in (None, self.device.precision):
            asked.append(self.device.precision)
        return reply(self, values, ask)

    monkeypatch.setattr(FloatFamily, "reply", counted)
    return asked


@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_gains_of_chaos_are_those_of_differences_and_sum_to_the_exponent(chaotic, device):
    if device:
        pytest.importorskip("torch")
    spectrum = lyapunov_spectrum(chaotic, count=2, transient=40, measured=120, device=device)
    states, found = spectrum.trajectory.states, spectrum.mechanism
    np.testing.assert_allclose(spectrum.trajectory.terms[60:], terms(chaotic, states)[60:], atol=1e-3)
    assert spectrum.trajectory.token_ids == float_map(chaotic).logits(states).argmax(axis=1).tolist()
    assert numbers(found) == pytest.approx(spectrum.trajectory.terms.mean(axis=0))
    assert abs(found.network_gain + found.readout_gain - spectrum.exponents[0]) < spectrum.standard_errors[0]
    assert 0 < spectrum.mechanism_errors.readout_gain < 0.3


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_gains_of_a_cycle_are_the_means_of_a_long_run(tmp_path, undrawn, architecture):
    problem = plain(tmp_path, 1, architecture)
    scan_parameters(problem, [Axis("log10_temperature", 0.1, 0.9, 6)], tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/scan.csv").dropna(subset="multiplier")
    assert (table.multiplier_imag > 0).any() and len(table) > 3
    for row in table.itertuples():
        own = problem.replace(log10_temperature=row.log10_temperature)
        expected = terms(own, np.load(tmp_path / "out" / row.centers), 600)[-400 * int(row.period) :]
        found = [row.network_gain, row.readout_gain, row.token_entropy, row.top_two_gap]
        assert found == pytest.approx(expected.mean(axis=0), abs=0.01)


def test_a_scan_and_a_spectrum_agree_on_chaos(tmp_path, chaotic):
    options = {"transient": 20, "measured": 40}
    scan = scan_parameters(chaotic, [Axis("log10_temperature", -0.15, 0, 2)], tmp_path / "out", **options)
    found = lyapunov_spectrum(chaotic, count=1, precision="float64", **options).mechanism
    assert scan.labels[0].kind == "chaotic"
    assert numbers(scan.labels[0].mechanism) == pytest.approx(numbers(found), abs=1e-4)


@pytest.mark.parametrize("variant", ["memory", "window", "blend"])
def test_what_bypasses_the_network_has_no_split(tmp_path, undrawn, variant):
    write_problem(tmp_path / "p.toml", problem := cases.cycling(tmp_path, variant))
    arguments = "lyapunov", tmp_path / "p.toml", "--transient", 60, "--measured", 40
    facts = json.loads(run(*arguments, "--json").stdout)
    label = scan_parameters(problem, [Axis("temperature", 0.3, 0.31, 2)], tmp_path / "out").labels[0]
    for found in facts, label.mechanism.json():
        assert (found["network_gain"] is None) == (found["readout_gain"] is None) == (variant != "blend")
        assert found["token_entropy"] > 0 < found["top_two_gap"] <= 1
    assert ("has no split" in run(*arguments).stdout) == (variant != "blend")


def test_a_journal_without_gains_resumes(tmp_path, undrawn, monkeypatch, chaotic):
    """Its first run has ended, and its second is in the middle of the measured steps."""
    axes, options = [Axis("log10_temperature", -0.15, 0.9, 2)], {"transient": 50, "measured": 150}
    whole = scan_parameters(chaotic, axes, tmp_path / "whole", **options).labels
    counted_batches(monkeypatch)[1].append(1)
    with pytest.raises(KeyboardInterrupt):
        scan_parameters(chaotic, axes, tmp_path / "out", **options)
    with closing(sqlite3.connect(tmp_path / "out/journal.sqlite")) as database, database:
        for column, key in ("label", "mechanism"), ("record", "sums"):
            for number, blob in database.execute(f"SELECT run, {column} FROM runs").fetchall():
                if blob and (record := msgspec.msgpack.decode(blob)).pop(key, None):
                    change = msgspec.msgpack.encode(record), number
                    database.execute(f"UPDATE runs SET {column} = ? WHERE run = ?", change)
    resumed = scan_parameters(chaotic, axes, tmp_path / "out", **options).labels
    assert [label.kind for label in whole] == ["chaotic", "periodic"]
    assert resumed == [msgspec.structs.replace(label, mechanism=Mechanism()) for label in whole]


def test_a_cycle_takes_few_passes_for_the_same_spectrum(tmp_path, monkeypatch, passes):
    problem = plain(tmp_path, width=64, vocabulary=300).replace(log10_temperature=0.8)
    found, taken = lyapunov_spectrum(problem), len(passes)
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(walk.Recall, "reply", lambda self, ask: self.step.reply(ask))
    expected = lyapunov_spectrum(problem)
    assert taken < 150 and len(passes) >= taken + 600
    assert found.exponents == pytest.approx(expected.exponents, abs=1e-6)
    assert numbers(found.mechanism) == pytest.approx(numbers(expected.mechanism), abs=1e-6)


def test_a_start_on_a_saddle_leaves_it(chaotic):
    own = float_map(chaotic)
    states = lyapunov_spectrum(chaotic, count=1, transient=40, measured=120).trajectory.states
    nearest = np.linalg.norm(states[2:] - states[:-2], axis=1).argmin()
    saddle = refine_cycle(own.step, states[nearest : nearest + 2])
    assert abs(multipliers(own.step, saddle)[0]) > 1.5
    found = lyapunov_spectrum(chaotic, count=1, start=saddle, transient=200, measured=40).trajectory.states
    assert np.linalg.norm(found[2:] - found[:-2], axis=1).max() > 0.1


def test_chaos_takes_float32_unless_a_precision_is_named(chaotic, passes):
    lyapunov_spectrum(chaotic, count=1, transient=40, measured=60, precision="float64")
    assert passes == ["float64"] * 100
    lyapunov_spectrum(chaotic, count=1, transient=40, measured=60)
    assert passes[100:140] == ["float64"] * 40 and passes[140:].count("float32") > 30


def test_a_formula_has_no_readout():
    with pytest.raises(BadInput, match="not a FormulaMap"):
        lyapunov_spectrum(FormulaMap(lambda x: [x * x], [0.5], "square"))
