"""A checkpoint's tensors by the modules of transformers, with the updates of an adapter."""

from dataclasses import dataclass, replace

import numpy as np

from prover.model.lora import Adapter
from prover.model.network import Affine, Dense
from prover.model.tensors import Tensors


@dataclass(frozen=True)
class Module:
    """The tensors whose names begin with `prefix`. `module / "mlp"` is a submodule."""

    tensors: Tensors
    adapter: Adapter | None
    prefix: str = ""
    adaptable: bool = True

    def __truediv__(self, name: str | int) -> "Module":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def take(self, name: str, *shape: int) -> np.ndarray:
        return self.tensors.take(self.prefix + name, *shape)

    def skip(self, *names: str) -> None:
        self.tensors.skip(*(self.prefix + name for name in names))

    def affine(self, name: str, size: int, bias: bool = False, repeats: int = 1) -> Affine:
        """The stored half of a norm, laid end to end `repeats` times."""
        parts = ("weight", "bias") if bias else ("weight",)
        gain, *offset = (np.tile(self.take(f"{name}.{part}", size), repeats) for part in parts)
        return Affine(gain, offset[0] if bias else None)

    def dense(
        self,
        name: str,
        shape: tuple[int, int],
        bias: bool = False,
        before: Affine | None = None,
        weight: np.ndarray | None = None,
    ) -> Dense:
        """A projection of the `shape` (outputs, inputs). Give a `weight` that is stored otherwise."""
        if weight is None:
            weight = self.take(f"{name}.weight", *shape)
        offset = self.take(f"{name}.bias", shape[0]) if bias else None
        update = self.adapter.update(self.prefix + name, *shape, self.adaptable) if self.adapter else None
        return Dense(self.prefix + name, weight, offset, before, update, self.adaptable)
