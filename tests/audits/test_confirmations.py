"""The kind of a claim decides how it is confirmed, whatever else its archive holds."""

import typing

import pytest
from msgspec.structs import replace

import audits
from audits.arithmetic.matrices import NORMAL
from audits.first_level.evidence import Evidence
from audits.outcomes.failures import Rejected
from audits.planning.effort import Budget
from audits.second_level import verification
from audits.verdicts.kinds import KINDS, Kind, kind_of
from prover import Problem, Prompt, certify_reach
from tests.audits.mutants import put
from witnesses.archive import Claim
from witnesses.numbers import Dyadic


def test_every_kind_of_claim_has_both_levels_and_a_plan(plain):
    assert set(KINDS) == {claim.__struct_config__.tag for claim in typing.get_args(Claim)}
    for kind in KINDS.values():
        (confirm,) = kind.confirmations(replace(plain, models=[]))
        assert all(
            map(callable, (kind.check(), confirm, kind.plan().first_seconds, kind.plan().second_seconds))
        )


def test_a_kind_cannot_be_registered_without_its_second_level(folder, monkeypatch):
    with pytest.raises(TypeError, match="second_level"):
        Kind(first_level="orbits:check", planning="points")
    monkeypatch.delitem(KINDS, "orbits")
    assert "does not know the kind" in audits.audit(folder / "plain.zip").reason


def test_both_a_claim_and_local_models_beside_it_are_confirmed(folder, plain):
    def verify(archive):
        evidence = Evidence(archive, NORMAL, Budget(archive, kind_of(archive).plan()))
        verification.verify(evidence, kind_of(archive).confirmations(archive), folder / "plain.zip")

    def with_reach(temperature):
        problem = Problem(model=str(folder / "model"), prompt=Prompt(user="hi"), temperature=temperature)
        return replace(plain, claim=certify_reach(problem, ["e"], 2).archive.claim)

    verify(with_reach(0.5))
    with pytest.raises(Rejected, match=r"floor|miss"):
        verify(with_reach(0.6))
    with pytest.raises(Rejected, match="local model 1"):
        verify(put(with_reach(0.5), ("models", 1, "growth"), Dyadic(0, 0)))
