"""The update of one projection by an adapter."""

from dataclasses import dataclass

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import nth_root
from audits.network.tensors import Tensor


@dataclass(frozen=True)
class Lora:
    """The update s · up · down, by the square of s."""

    down: Tensor
    up: Tensor
    square: mpq

    def scale(self, bits: int) -> Balls:
        return nth_root(self.square, 2, bits)
