"""The prover's and the auditor's bounds behind one interface, and the truth that both must hold.

A part of the map is the index of a block, "head", or "whole" for the soft token as a function of the state.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic import ellipsoids as their_sets
from audits.arithmetic.balls import Balls as TheirBalls
from audits.arithmetic.matrices import FINE, NORMAL
from audits.arithmetic.rationals import power
from audits.families import read_network
from audits.first_level.orbits import Shape
from audits.network.tensors import as_rationals
from audits.network.values import Values
from audits.outcomes.handling import Departures, judging
from audits.second_level.matrices import BITS, weights
from audits.second_level.points.jets import Jets
from audits.second_level.points.models import evaluate, expand, head_stage
from audits.second_level.points.sets import Spread
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from prover.arithmetic.balls import balls, precise
from prover.arithmetic.ellipsoids import Ellipsoid
from prover.enclosure import chain, prefix
from prover.enclosure.descent import at_head
from prover.enclosure.head import Head
from prover.enclosure.stages import Slopes, block_stage
from prover.model.forward import Forward
from prover.search.floats import FloatMap, Floats
from prover.search.tangents import Dual, Tangents
from tests import tiny
from tests.enclosure.reference import first_derivative, reals, reference
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Section

INSIDE = 1 - 2.0**-40  # keeps a rounded unit vector in the unit ball


class Set(NamedTuple):
    """The ellipsoid with the matrix thin · thinᵀ + floor² · I about x, which has a row for each position."""

    x: np.ndarray
    thin: np.ndarray
    floor: float

    @property
    def axes(self):
        return np.hstack([self.thin, np.eye(self.x.size) * self.floor])

    def section(self, shares=()):
        return Section(Array.of_floats(self.thin), Dyadic.of(self.floor), list(map(Dyadic.of, shares)))


class Bounds(NamedTuple):
    """Square axes of a bend; and from the head on, those of the noise, and the likeliest token's lead."""

    bend: np.ndarray
    noise: np.ndarray | None = None
    lead: float | None = None


class Prover:
    def __init__(self, setting):
        self.setting = setting

    @precise
    def bounds(self, part, around, logit_error=2.0**-20):
        setting, slopes = self.setting, Slopes.of(Ellipsoid.shaped(around.section().axes, around.floor))
        if part == "whole":
            found = chain.expansion(setting, Array.of_floats(around.x.ravel()), slopes)
            head, bend = found.head, found.bend
        else:
            if part != "head":
                stage = prefix.after_prefix(
                    setting, lambda _, f: block_stage(f, part, f.ops.constant(around.x), slopes)
                )
                return Bounds(stage.bend.axes.mid)
            head = Head(at_head(setting), balls(around.x), slopes)
            bend = head.stage.bend
        return Bounds(bend.axes.mid, head.noise(logit_error).axes.mid * logit_error, head.lead()[1])


class Auditor:
    def __init__(self, setting, bits=NORMAL):
        self.setting, self.bits = setting, bits

    @cached_property
    @judging()
    def shared(self):
        subject, folder, adapter = self.setting.subject, self.setting.checkpoint, self.setting.adapter
        network = read_network(subject, tiny.pinned(folder), adapter and tiny.pinned(adapter), Departures(2))
        return network, compute_prefix(network, BITS, 120, Workers())

    def bounds(self, part, around, logit_error=2.0**-20):
        (network, past), bits, x = self.shared, self.bits, as_rationals(around.x)
        shape = their_sets.Ellipsoid(Shape(around.section(), x.size).gram())
        slopes, h = Spread.of(shape, bits), TheirBalls.of(x, BITS)
        if part == "whole":
            point = evaluate(network, past, x.ravel(), 100)
            ((bend, _, readout),) = expand(network, point, [shape], bits).sets
        elif part == "head":
            head = network.head(h[-1:], network.coldness(BITS))
            ((bend, _, readout),) = head_stage(network, head, [slopes], bits).sets
        else:
            block, values = network.blocks[part], Values(network.state_paths, past[part])
            values.block(block, h)
            jets = Jets(values.traces, slice(0, len(x)), partial(weights, bits=bits), bits, [slopes])
            return Bounds(middle(jets.block(block, jets.input).spreads[0].bend))
        noise, lead = readout.noise(mpq(logit_error)), readout.lead(readout.head.order[0])
        return Bounds(middle(bend.axes(FINE)), middle(noise.axes(FINE)), float(lead))


def middle(matrix):
    return (matrix.mid.astype(object) * power(matrix.exponent)).astype(float)


def logits_of(forward, part, x):
    return forward.logits(x[..., -1:, :]) if part == "head" else forward.last_logits(x)


def soft_token(forward, logits):
    return forward.average(forward.probabilities(logits))


def value_of(forward, part, x):
    return (
        forward.block(part, x) if isinstance(part, int) else soft_token(forward, logits_of(forward, part, x))
    )


def gauge(axes, point):
    """The least s with the point in s times the set of the square axes."""
    return float(np.linalg.norm(np.linalg.solve(axes, point.astype(float).ravel())))


class Truth:
    """Float64 searches for the worst case, which is then evaluated at 300 bits."""

    def __init__(self, setting):
        self.floats, self.exact = FloatMap(setting), reference(setting)
        self.tangents = Forward(Tangents(Floats(self.floats.past)), setting.network, setting.subject)

    def slopes(self, function, part, around, places):
        """For each row v of `places`, the function's derivative along each axis, at the point of v."""
        points = around.x + (places @ around.axes.T).reshape(-1, *around.x.shape)
        axes = around.axes.T.reshape(-1, 1, *around.x.shape) + 0 * points
        with np.errstate(over="ignore"):
            tangents = function(self.tangents, part, Dual(points, axes)).tangent
        return tangents.reshape(len(axes), len(points), -1).transpose(1, 2, 0)

    def _point(self, around, v):
        return reals(around.x) + self._along(around, v)

    def _along(self, around, v):
        return (reals(around.axes) @ reals(v * INSIDE)).reshape(around.x.shape)

    def _starts(self, around):
        count = around.axes.shape[1]
        starts = np.vstack([np.eye(count)[:2], np.random.default_rng(0).normal(size=(4, count))])
        starts /= np.linalg.norm(starts, axis=1, keepdims=True)
        return np.vstack([starts, -starts])

    def bend(self, part, around, axes, s=1.0):
        """The largest gauge of (Df(x + sy) − Df(x)) y′ / s that is found. A bend keeps it at most 1.

        The best y′ for a y is a singular vector, and the second derivative is symmetric in the two.
        """
        places, found = self._starts(around), []
        at_center = self.slopes(value_of, part, around, 0 * places[:1])
        for turn in range(6):
            change = np.linalg.solve(axes, self.slopes(value_of, part, around, s * places) - at_center)
            _, sizes, right = np.linalg.svd(change, full_matrices=False)
            found += zip(sizes[:, 0], places, right[:, 0], strict=True)
            signs = np.where((right[:, 0] * places).sum(1, keepdims=True) < 0, -1, 1)
            places = signs * right[:, 0] + places * (turn % 2)
            places /= np.linalg.norm(places, axis=1, keepdims=True)
        _, v, w = max(found, key=lambda item: item[0])
        moved, central = (
            first_derivative(lambda x: value_of(self.exact, part, x), x, self._along(around, w))
            for x in (self._point(around, s * v), reals(around.x))
        )
        return gauge(axes, moved - central) / s

    def noise(self, part, around, axes, logit_error):
        """The largest gauge that is found for the effect of logit errors on the soft token."""
        forward, found = self.floats.forward, []
        table = np.linalg.solve(axes, self.floats.network.embedding.astype(float).T).T
        for v in self._starts(around):
            logits = logits_of(forward, part, around.x + (around.axes @ v).reshape(around.x.shape))[0]
            p = forward.probabilities(logits)
            deviations = table - p @ table
            move = deviations[(p * np.linalg.norm(deviations, axis=1)).argmax()]
            for _ in range(4):
                errors = np.where(deviations @ move > 0, logit_error, -logit_error)
                move = (forward.probabilities(logits + errors) - p) @ table
            found.append((move @ move, v, errors))
        _, v, errors = max(found, key=lambda item: item[0])
        logits = logits_of(self.exact, part, self._point(around, v))
        return gauge(axes, soft_token(self.exact, logits + reals(errors)) - soft_token(self.exact, logits))

    def lead(self, part, around):
        """The likeliest token's lead at the center, and the least that is found on the set."""
        (slopes,) = self.slopes(logits_of, part, around, np.zeros((1, around.axes.shape[1])))
        logits = logits_of(self.floats.forward, part, around.x)[0]
        token = logits.argmax()
        leads, falls = np.delete(logits[token] - logits, token), np.delete(slopes - slopes[token], token, 0)
        steepest = falls[(leads - np.linalg.norm(falls, axis=1)).argmin()]
        places = np.vstack([steepest / (np.linalg.norm(steepest) or 1), self._starts(around)])
        points = around.x + (places @ around.axes.T).reshape(-1, *around.x.shape)
        tried = logits_of(self.floats.forward, part, points)[:, 0]
        worst = places[(tried[:, token] - np.delete(tried, token, 1).max(1)).argmin()]
        moved = logits_of(self.exact, part, self._point(around, worst))[0]
        return leads.min(), moved[token] - max(np.delete(moved, token))
