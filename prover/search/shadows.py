"""Newton's method for a start whose exact trajectory stays near a run."""

from collections.abc import Callable, Iterable

import numpy as np
from flint import arb
from scipy import sparse
from scipy.sparse.linalg import spsolve

from prover.arithmetic.balls import balls, exponent_above, length, midpoints, on_grid, power, precision
from prover.runtime.errors import NotProved
from prover.search.growth import ahead
from prover.search.shooting import scale
from witnesses.numbers import Array

Tangents = Callable[[np.ndarray, np.ndarray], np.ndarray]  # DF at a state, times each row
Images = Callable[[Array, int], np.ndarray]  # F of each row as balls, to so many bits after the point
Track = Callable[[range], Iterable[int]]

AIM = -60  # log2 of what one defect may add to the distance
QUIET = 16  # bits below that, at which a chain may be cut
STRIDE = 100  # bits of the values beyond the last defects
PATIENCE = 4  # rounds that may fail to halve the largest defect
UNSEEN = 10  # bits by which the directions outside the frames may expand
FAR = 0.25  # a defect of this relative size is no rounding error


class Corrector:
    """Solves δ_(t+1) = DF(x_t) δ_t + r_t for a small δ, with a few tangents at each step.

    The part of δ across frames of the most expanding directions is solved forward, where it contracts. The
    part along them is the least that fits. So neither meets the expansion that ruins plain shooting.
    """

    def __init__(self, tangents: Tangents, dimension: int, track: Track) -> None:
        self.tangents, self.dimension, self.track, self.count = tangents, dimension, track, min(dimension, 2)

    def __call__(self, states: np.ndarray, defects: np.ndarray) -> np.ndarray:
        first = np.random.default_rng(0).normal(size=(self.dimension, self.count))
        frames, across, turns, spills = [np.linalg.qr(first).Q], [np.zeros(self.dimension)], [], []
        for t in self.track(range(len(defects))):
            *moved, rest = self.tangents(states[t], np.vstack([frames[-1].T, across[-1]]))
            frame, turn = np.linalg.qr(np.transpose(moved))
            frames.append(frame)
            turns.append(turn)
            spills.append(frame.T @ (rest + defects[t]))
            across.append(rest + defects[t] - frame @ spills[-1])
        weakest = np.log2(np.abs([turn[-1, -1] for turn in turns]) + 2.0**-60)
        if self.count < self.dimension and ahead(weakest).max() > UNSEEN:
            self.count = min(2 * self.count, self.dimension)
            return self(states, defects)
        rows, k = len(turns) * self.count, self.count
        padded = sparse.hstack([sparse.block_diag(turns), sparse.csr_array((rows, k))])
        steps = sparse.eye_array(rows, rows + k, k=k) - padded
        system = sparse.block_array([[sparse.eye_array(rows + k), steps.T], [steps, None]], format="csc")
        along = spsolve(system, np.concatenate([np.zeros(rows + k), *spills]))[: rows + k]
        return np.array(across) + np.einsum("tdk,tk->td", np.array(frames), along.reshape(-1, k))


def glitch(distances: np.ndarray, within: float) -> NotProved:
    """For the distance of each state of a chain from the run."""
    distances = np.nan_to_num(distances, nan=np.inf)
    step = int((distances >= min(within, distances.max())).argmax())
    shorter = f"at most {step - 1} steps" if step > 1 else "a later start"
    return NotProved(
        f"no exact trajectory was found within {within:g} of the run, which may have a glitch near "
        f"step {step}: the nearest candidate is {distances[step]:.2g} away there, and "
        f"{distances.max():.2g} at worst; try {shorter}, a more accurate run, or a larger --within"
    )


def shadowing(
    run: np.ndarray, growth: np.ndarray, images: Images, correct: Corrector, within: float, bits: int
) -> tuple[Array, np.ndarray]:
    """A start of so many `bits`, and its trajectory in floats. `growth` is what lies ahead of each state.

    Each round gains about 40 bits. Defects matter less the later they come, so the chain gets ever shorter.
    """
    states, allowed = balls(run), AIM + np.log2(scale(run)) - growth[1:]
    count, best, patience, accuracy, moved = len(allowed), np.inf, PATIENCE, 128, np.zeros(len(run))
    with precision(bits + 128):
        while patience:
            defects = images(on_grid(states[:count], -accuracy), accuracy) - states[1 : count + 1]
            sizes = np.array([exponent_above(length(row)) for row in defects])
            if best == np.inf and 2.0 ** sizes.max() > FAR * scale(run):
                worst = int(sizes.argmax())
                raise NotProved(
                    f"state {worst + 1} of the run is {float(length(defects[worst])):.2g} away "
                    "from the image of the state before it, so it is no run of this map; check the problem"
                )
            excess = sizes - allowed[:count]
            if (excess <= 0).all():
                break
            patience, best = patience - (sizes.max() >= best), min(best, sizes.max())
            last = np.flatnonzero(excess > 0)[-1]
            count = int(last + 1 + next(iter(np.flatnonzero(excess[last:] < -QUIET)), count - last - 1))
            unit = power(int(sizes[:count].max()))
            delta = correct(midpoints(states[:count]), midpoints(defects[:count] / unit))
            moved[: count + 1] = np.linalg.norm(
                midpoints(states[: count + 1]) - run[: count + 1] + delta * float(unit), axis=1
            )
            if not moved.max() < FAR * scale(run):
                raise glitch(moved, within)
            states[: count + 1] += balls(delta) * unit
            if (
                count < len(allowed)
                and exponent_above(arb(np.linalg.norm(delta[-1])) * unit) > allowed[count]
            ):
                count = len(allowed)
            accuracy = min(max(STRIDE - int(best), 128), bits)
        if not patience or moved.max() > within:
            raise glitch(moved, within)
        return on_grid(states[0], -bits), midpoints(states)
