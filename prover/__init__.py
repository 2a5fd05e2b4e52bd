"""orbitproof's Python interface; see docs/api.md. Each name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prover.certify.chaos import certify_chaos as certify_chaos
    from prover.certify.fate import certify_fate as certify_fate
    from prover.certify.orbit import certify_orbit as certify_orbit
    from prover.errors import BadInput as BadInput
    from prover.errors import NotProved as NotProved
    from prover.local import LocalModel as LocalModel
    from prover.maps.formula import FormulaMap as FormulaMap
    from prover.maps.protocol import Map as Map
    from prover.model.problem import Blend as Blend
    from prover.model.problem import Problem as Problem
    from prover.model.problem import Prompt as Prompt
    from prover.model.problem import Steering as Steering
    from prover.statements.result import Result as Result
    from prover.statements.result import show as show

_HOMES = {
    "BadInput": "errors",
    "Blend": "model.problem",
    "FormulaMap": "maps.formula",
    "LocalModel": "local",
    "Map": "maps.protocol",
    "NotProved": "errors",
    "Problem": "model.problem",
    "Prompt": "model.problem",
    "Result": "statements.result",
    "Steering": "model.problem",
    "certify_chaos": "certify.chaos",
    "certify_fate": "certify.fate",
    "certify_orbit": "certify.orbit",
    "show": "statements.result",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prover' has no attribute {name!r}")
    return getattr(importlib.import_module(f"prover.{_HOMES[name]}"), name)
