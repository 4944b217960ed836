"""What a fit minimises: −log p(y | θ) − log p(θ), for any solver."""

from typing import Protocol

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Data, Model


class Likelihood(Protocol):
    """What a solver offers for one model and one set of rows."""

    model: Model
    data: Data

    def loss(self, theta: Array) -> float: ...

    def losses(self, thetas: Array) -> Array: ...

    def derivatives(self, theta: Array) -> tuple[Array, Array]: ...


class Objective:
    def __init__(self, likelihood: Likelihood, prior_weight: float = 1.0) -> None:
        self.likelihood = likelihood
        self.space = likelihood.model.space
        self._precision = prior_weight / self.space.spread**2
        self._curvature = np.diag(self._precision)

    def loss(self, theta: Array) -> float:
        return self.likelihood.loss(theta) + float(self._penalty(theta))

    def losses(self, thetas: Array) -> Array:
        return self.likelihood.losses(thetas) + self._penalty(thetas)

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        gradient, curvature = self.likelihood.derivatives(theta)
        gradient += self._precision * (theta - self.space.centre)
        curvature += self._curvature
        return gradient, curvature

    def _penalty(self, thetas: Array) -> Array:
        offset = thetas - self.space.centre
        return 0.5 * (offset * offset).dot(self._precision)
