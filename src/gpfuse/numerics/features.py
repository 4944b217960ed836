"""From the columns of X to the features that factors compare."""

import math

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics.jit import compiled, inner
from gpfuse.numerics.layout import COSINE, GATE, MASK, NONE, PLAIN, SINE, Layout

# The planes of a feature array.
VALUE, BY_SHAPE, BY_INPUT = range(3)


@inner
def _warp(u: float, bend: float) -> tuple[float, float, float]:
    """w = log(1 + u(eᶜ − 1))/c on [0, 1], straight beyond; with its derivatives in c and in u.

    A bend c > 0 stretches the low end, as a logarithm does, and c < 0 the high end.
    """
    bend = bend if abs(bend) > 1e-5 else 1e-5
    growth = math.expm1(bend)
    inside = min(max(u, 0.0), 1.0)
    share = inside * (growth + 1.0) / (1.0 + inside * growth)
    slope = growth / (bend * (1.0 + inside * growth))
    warped = math.log1p(inside * growth) / bend
    beyond = (u - inside) * slope
    by_bend = (share - warped) / bend + beyond * ((growth + 1.0) / growth - 1.0 / bend - share)
    return warped + beyond, by_bend, slope


@inner
def fill_features(layout: Layout, theta: Array, X: Array, out: Array) -> None:
    for feature in range(len(layout.features)):
        row = layout.features[feature]
        kind, column = row[0], row[1]
        origin, unit = layout.frames[feature, 0], layout.frames[feature, 1]
        scale = 1.0 if row[2] == NONE else math.exp(-theta[row[2]])
        shape = 0.0 if row[3] == NONE else theta[row[3]]
        is_wave = COSINE <= kind <= SINE
        frequency = 2 * math.pi * math.exp(-shape) if is_wave else 0.0
        for i in range(len(X)):
            x = X[i, column] - origin
            if kind == PLAIN:
                value, by_shape, by_input = x * unit, 0.0, unit
            elif kind == MASK:
                value, by_shape, by_input = 1.0 if 0.0 <= x < unit else 0.0, 0.0, 0.0
            elif kind == GATE:  # ρ from the origin on, and 1 before it
                value, by_shape, by_input = (shape * unit, unit, 0.0) if x >= 0.0 else (1.0, 0.0, 0.0)
            elif is_wave:
                angle = frequency * x
                cosine, sine = math.cos(angle), math.sin(angle)
                value, turn = (cosine, -sine) if kind == COSINE else (sine, cosine)
                by_shape, by_input = -turn * angle, turn * frequency
            else:
                value, by_shape, by_input = _warp(x / unit, shape)
                value, by_shape = value * unit, by_shape * unit
            out[VALUE, feature, i] = value * scale
            out[BY_SHAPE, feature, i] = by_shape * scale
            out[BY_INPUT, feature, i] = by_input * scale


@compiled
def map_features(layout: Layout, theta: Array, X: Array) -> Array:
    """(3, features, rows): each feature and its derivatives, with rows last so that inner loops are contiguous."""
    out = np.empty((3, len(layout.features), len(X)))
    fill_features(layout, theta, X, out)
    return out
