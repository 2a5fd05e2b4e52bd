"""Linear equations along a cycle, also where it has the multiplier 1 or −1.

Each phase's Jacobian is known on a few directions. Elsewhere it is taken for the memory times the identity.
"""

import functools

import numpy as np

from prover.runtime.errors import NotProved
from prover.search.correction import orthonormal
from prover.search.derivatives import Site, plain_tangents
from prover.search.lockstep import Reply

MOST_DIRECTIONS = 192


def solution(matrix: np.ndarray, known: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(matrix, known)
    except np.linalg.LinAlgError as error:
        raise NotProved("the event is degenerate") from error


class Linear:
    """From the reply to the orthonormal rows `bases[t]` at each phase t.

    `border` is a unit vector near the critical one at phase 0.
    """

    def __init__(self, site: Site, bases: np.ndarray, reply: Reply, border: np.ndarray) -> None:
        self.site, self.bases, self.border, self.memory = site, bases, border, float(reply.memories[0])
        self.images = plain_tangents(reply) - self.memory * bases

    @staticmethod
    def at(site: Site, frames: np.ndarray, border: np.ndarray) -> "Linear":
        return Linear(site, bases := orthonormal(frames), site.reply(bases), border)

    def coordinates(self, vectors: np.ndarray) -> np.ndarray:
        return np.einsum("mtd,tkd->mtk", vectors, self.bases)

    def solve(self, sign: int, forcings: np.ndarray, pin: float | None = 0) -> tuple[np.ndarray, np.ndarray]:
        """For each forcing r, the vectors y and the number s with y[t + 1] = DF y[t] + r[t].

        The cycle closes with y[period] = sign · y[0] + s · border, and border · y[0] = pin. At a multiplier
        `sign` whose vector is the border, s is what the left vector reads of r. Without a pin, s is 0.
        """
        period, count, _ = self.bases.shape
        shift = np.roll(np.eye(period), 1, axis=1)
        shift[-1] *= sign
        spread = np.linalg.inv(shift - self.memory * np.eye(period))  # y is this times all that is added
        columns = np.vstack([*self.images, -self.border])
        rows = np.vstack([*self.bases, self.border])
        phases = np.arange(period).repeat(count)
        matrix = spread[np.append(phases, 0)][:, np.append(phases, -1)] * (rows @ columns.T)
        matrix -= np.diag(np.arange(len(rows)) < phases.size)
        free = spread @ forcings
        known = np.column_stack([self.coordinates(free).reshape(len(free), -1), free[:, 0] @ self.border])
        if pin is None:
            matrix[-1], known[:, -1] = np.eye(1, len(rows), phases.size), 0
        else:
            known[:, -1] -= pin
        found = solution(matrix, -known.T).T
        added = np.einsum("mtk,tkd->mtd", found[:, :-1].reshape(-1, period, count), self.images)
        added[:, -1] -= found[:, -1:] * self.border
        return free + spread @ added, found[:, -1]

    def solved(
        self, sign: int, forcings: np.ndarray, tolerance: float, pin: float | None = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, once the bases have grown to hold y, up to `tolerance` times its size and that of r."""
        while True:
            vectors, numbers = self.solve(sign, forcings, pin)
            outside = vectors - np.einsum("mtk,tkd->mtd", self.coordinates(vectors), self.bases)
            sizes = np.linalg.norm(vectors, axis=2) + np.roll(np.linalg.norm(forcings, axis=2), 1, axis=1)
            lacking = (np.linalg.norm(outside, axis=2) > tolerance * sizes).any(axis=1)
            if not lacking.any() or (count := self.bases.shape[1]) == self.bases.shape[2]:
                return vectors, numbers
            if count >= MOST_DIRECTIONS:
                raise NotProved("the linear equations along the orbit do not converge")
            new = orthonormal(np.concatenate([self.bases, outside[lacking].swapaxes(0, 1)], axis=1))[
                :, count:
            ]
            images = plain_tangents(self.site.reply(new)) - self.memory * new
            self.bases = np.concatenate([self.bases, new], axis=1)
            self.images = np.concatenate([self.images, images], axis=1)

    @property
    def multipliers(self) -> np.ndarray:
        """Estimates of the leading ones."""
        factors = (self.images + self.memory * self.bases) @ np.roll(self.bases, -1, axis=0).mT
        return np.linalg.eigvals(functools.reduce(np.matmul, factors))

    @property
    def onward(self) -> np.ndarray:
        """The bases after one step of subspace iteration, which turns them into the leading directions."""
        return orthonormal(np.roll(self.images, 1, axis=0))
