"""The independent auditor. It rechecks archives in integers and rationals, without the prover's code.

`audit` and `basin` are the entry points. They are imported on first use, so that `--help` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from audits.failures import Unavailable
from audits.results import Audit, Basin, OrbitFacts, Placement, Theorem

if TYPE_CHECKING:
    from audits.basins import basin
    from audits.verdicts import audit

__all__ = ["Audit", "Basin", "OrbitFacts", "Placement", "Theorem", "Unavailable", "audit", "basin"]

_HOMES = {"audit": "audits.verdicts", "basin": "audits.basins"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'audits' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
