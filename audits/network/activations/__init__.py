"""Activations f(g) = g · switch(g). One class holds all that any pass needs to know of one."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from audits.arithmetic.balls import Balls

if TYPE_CHECKING:
    from audits.arithmetic.arcs import Arcs
    from audits.network.layers import Linear

# By the names of transformers: the file in this folder, and the activation in it.
NAMES = {
    "silu": "logistic:SILU",
    "swish": "logistic:SILU",
    "gelu_new": "logistic:GELU_TANH",
    "gelu_pytorch_tanh": "logistic:GELU_TANH",
    "gelu_fast": "logistic:GELU_FAST",
    "gelu": "gelu:GELU",
    "relu": "relu:RELU",
}


class Activation(Protocol):
    """`s` is always the switch at g."""

    def switch(self, g: Balls) -> Balls: ...

    def first(self, g: Balls, s: Balls) -> Balls:
        """f′(g)."""

    def higher(self, g: Balls, s: Balls, drifts: Balls, gate: "Linear") -> tuple[Balls, Balls]:
        """f″(g), and bounds on |f‴| within `drifts` of g. Raises Rejected unless f is smooth there."""

    def on_arcs(self, g: "Arcs") -> tuple["Arcs", "Arcs"]:
        """The switch, and a bound on |f′|. Raises Rejected unless f is analytic (Lemma 20)."""


def named(name: str) -> Activation:
    return resolve_name(f"{__name__}.{NAMES[name]}")
