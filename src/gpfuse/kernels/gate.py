"""A change of regime across a plane, as at a step, a kink or a stall (after Lloyd et al. 2014).

    k(x, x′) = g(x) g(x′),    g(x) = 1 / (1 + exp(−s (w·u/‖w‖ − b))),

where u is x on the unit cube, less its middle. Times another kernel, it adds a function on one side of the plane only.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from gpfuse.arrays import Array
from gpfuse.data import Input, Points
from gpfuse.kernels import priors
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.compiled import PythonFactor


@dataclass(frozen=True)
class Sigmoid(PythonFactor):
    """Its parameters are log s, b, and then w."""

    columns: list[int]
    middles: list[float]
    spans: list[float]

    def _values(self, points: Points, theta: Array) -> Array:
        direction = theta[2:] / (np.linalg.norm(theta[2:]) or 1.0)
        across = ((points.X[:, self.columns] - self.middles) / self.spans) @ direction
        return expit(np.exp(theta[0]) * (across - theta[1]))

    def matrix(self, A: Points, B: Points, theta: Array) -> Array:
        return np.outer(self._values(A, theta), self._values(B, theta))

    def diagonal(self, points: Points, theta: Array) -> Array:
        return self._values(points, theta) ** 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Gate(Leaf):
    """The default model's own: its plane must start near the right one, which the fit guesses from its errors."""

    name = "gate"

    inputs: tuple[Input, ...]
    direction: tuple[float, ...]
    offset: float

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        positions = [
            builder.parameter("sharpness", None, priors.TYPICAL_SHARPNESS, priors.SHARPNESS),
            builder.parameter("offset", None, self.offset, priors.PLANE),
        ]
        for each, weight in zip(self.inputs, self.direction, strict=True):
            positions.append(builder.parameter("direction", None, weight, priors.PLANE, of=each))
        columns, spans = [each.column for each in self.inputs], [each.span for each in self.inputs]
        middles = [(each.low + each.high) / 2 for each in self.inputs]
        return (builder.table(Sigmoid(columns, middles, spans), positions),)
