"""The kinds of theorem. Each is registered here once, and its code is loaded only for its own archives."""

from collections.abc import Callable
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from audits.first_level.evidence import Evidence
from audits.outcomes.failures import require
from audits.outcomes.results import Theorem
from audits.second_level.verification import Confirmation
from witnesses.archive import Archive

LOCAL_MODELS = "points.models:confirm"


class Kind(NamedTuple):
    """Two functions and a file, each within the folder of its field's name. None has a default."""

    first_level: str
    second_level: str
    planning: str

    def check(self) -> Callable[[Any, Evidence], Theorem]:
        return resolve_name(f"audits.first_level.{self.first_level}")

    def confirmations(self, archive: Archive) -> list[Confirmation]:
        """Local models are confirmed whatever the kind."""
        names = {self.second_level, LOCAL_MODELS} if archive.models else {self.second_level}
        return [resolve_name(f"audits.second_level.{name}") for name in sorted(names)]

    def plan(self) -> ModuleType:
        return import_module(f"audits.planning.{self.planning}")


KINDS = {  # by the tag of the claim
    "orbits": Kind("orbits:check", LOCAL_MODELS, "points"),
    "fate": Kind("fate:check", "legs:confirm", "legs"),
    "shadow": Kind("legs:check_shadow", "legs:confirm", "legs"),
    "chaos": Kind("two_loops:check", LOCAL_MODELS, "points"),
    "graph": Kind("chaos:check", "points.cells:confirm", "cells"),
    "window": Kind("regions:check_window", "curves.cycles:confirm", "curves"),
    "region": Kind("regions:check_region", "curves.cycles:confirm", "curves"),
    "flip": Kind("intervals:check_flip", "curves.cycles:confirm", "curves"),
    "fold": Kind("intervals:check_fold", "curves.cycles:confirm", "curves"),
    "generic": Kind("generic:check", "generic.premises:confirm", "generic"),
    "tipping": Kind("forecasts:check_tipping", "forecasts:confirm_tipping", "forecasts"),
    "reach": Kind("forecasts:check_reach", "forecasts:confirm_reach", "forecasts"),
    "decode": Kind("decoding:check_decode", "decoding:confirm_decode", "decoding"),
    "growing": Kind("decoding:check_growing", "decoding:confirm_growing", "decoding"),
}


def kind_of(archive: Archive) -> Kind:
    tag = str(archive.claim.__struct_config__.tag)
    require(tag in KINDS, "this auditor does not know the kind of the claim")
    return KINDS[tag]
