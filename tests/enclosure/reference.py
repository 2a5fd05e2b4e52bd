"""The map in mpmath at 300 bits, with derivatives by differences. It shares no bound with the prover."""

import mpmath
import numpy as np

from prover.model.activations import TANH, Gaussian, Rectifier
from prover.model.forward import Forward, Values
from witnesses.numbers import Array, Dyadic

mp = mpmath.mp.clone()
mp.prec = 300
STEP = mp.mpf(2) ** -70
reals = np.frompyfunc(mp.mpf, 1, 1)


class Functions:
    exp, sqrt = np.frompyfunc(mp.exp, 1, 1), np.frompyfunc(mp.sqrt, 1, 1)
    divide, concatenate = np.divide, staticmethod(np.concatenate)


class Reals(Values):
    xp = Functions

    def number(self, x):
        return mp.ldexp(x.mantissa, x.exponent) if isinstance(x, Dyadic) else mp.mpf(x)

    def constant(self, array):
        if isinstance(array, Array):
            return reals(array.integers().astype(object)) * mp.ldexp(1, array.exponent)
        return reals(array.astype(float))

    def pi(self):
        return +mp.pi

    def clamp(self, x):
        return min(max(x, 0), 1)

    def log(self, x):
        return mp.log(x)

    def apply(self, function, x):
        own = {type(TANH): mp.tanh, Gaussian: mp.ncdf, Rectifier: lambda g: int(g > 0)}.get(type(function))
        return np.frompyfunc(own, 1, 1)(x) if own else super().apply(function, x)

    def turns(self, rotary, size, count):
        frequencies = [rotary.frequency(self, pair, size) for pair in range(rotary.rotated(size) // 2)]
        angles = [[f * (self.offset + position) for f in frequencies] for position in range(count)]
        return tuple(np.frompyfunc(f, 1, 1)(angles) * rotary.gain(self) for f in (mp.cos, mp.sin))

    def product(self, weight, x, transposed=False):
        rows = (weight.T if transposed else weight).astype(float).tolist()
        return np.array([[mp.fdot(row, v) for row in rows] for v in x])

    def matmul(self, a, b):
        return a @ b

    def softmax(self, scores, visible=None):
        weights = Functions.exp(scores) * (1 if visible is None else visible)
        return weights / weights.sum(axis=-1, keepdims=True)


def reference(setting):
    prefix = Forward(Reals(), setting.network, setting.subject)
    list(prefix.residuals(prefix.prefix()))
    return Forward(Reals(list(prefix.ops.seen.values())), setting.network, setting.subject)


def norm(x):
    return mp.sqrt((x * x).sum())


def first_derivative(function, x, direction):
    return (function(x + direction * STEP) - function(x - direction * STEP)) / (2 * STEP)


def jacobian_of(function, x):
    axes = reals(np.eye(x.size).reshape(x.size, *x.shape))
    return np.array([first_derivative(function, x, axis).ravel() for axis in axes]).T
