"""Run-time tests of what the lemmas assume of the machine."""

import numpy as np
import threadpoolctl

from prover.arithmetic.balls import require


def check_platform() -> None:
    """Refuse to prove if this thread would misread small weights, or if BLAS loses bits.

    It runs at proof time, since importing a library can change how a process treats subnormals.
    """
    smallest = np.ones(1, np.uint32).view(np.float32).astype(float)
    require(bool(smallest[0] == 2.0**-149), "a loaded library makes this process flush subnormal numbers")
    require(
        np.rint([-0.25, 0.25, 0.75]).tolist() == [0, 0, 1], "a loaded library has changed the rounding mode"
    )
    # Rows of very different scales, and sums that need every bit, expose emulated or Strassen products.
    random = np.random.default_rng(0)
    for kind, left_bits, right_bits, exponent in ("float64", 23, 23, 200), ("float32", 16, 1, 60):
        left, right = (random.integers(-(2**bits), 2**bits, (128, 128)) for bits in (left_bits, right_bits))
        scales = np.ldexp(1.0, random.integers(-exponent, exponent, (128, 1)))
        require(
            np.array_equal((left * scales).astype(kind) @ right.astype(kind), (left @ right) * scales),
            f"the BLAS library does not multiply {kind} matrices classically; try another build of numpy",
        )


def blas_build() -> str:
    libraries = [info for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas"]
    names = {f"{info['internal_api']} {info['version']} {info.get('architecture', '')}" for info in libraries}
    return ", ".join(sorted(names)) or "unknown BLAS"
