"""A function of a body's input near the center, and the margins within which it is smooth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prover.arithmetic.ellipsoids import Blocks, Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.model.forward import Tensor

MARGIN_SLACK = 1.25  # for a checker whose sets are a little larger; it also covers a quotient's rounding


@dataclass(frozen=True)
class Jet:
    """`value` (positions × width) and `tangent` enclose y and Dy at the center; None is the identity.

    `bend` is a bend of y on the set of the input. It is None if y is linear, or if there is no set.
    """

    value: Tensor
    tangent: Matrix | None = None
    bend: Ellipsoid | Blocks | None = None

    @property
    def jacobian(self) -> Matrix:
        return self.tangent or Matrix(np.eye(self.value.size))

    @property
    def bends(self) -> list[Ellipsoid]:
        """The bend as an ellipsoid, if there is one."""
        bend = Ellipsoid.of(self.bend.axes) if isinstance(self.bend, Blocks) else self.bend
        return [bend] if bend else []


class Room(NamedTuple):
    """On `share` times a set, every ReLU keeps its sign and every router its choice (Lemma 9a)."""

    share: float
    tie: str  # what may change beyond that

    @staticmethod
    def shares(leads: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """For margins of `leads` at the center, which lose at most s · `moves` on s times the set."""
        return np.nan_to_num(leads / (MARGIN_SLACK * moves), nan=0.0)


WHOLE_SET = Room(1.0, "")
