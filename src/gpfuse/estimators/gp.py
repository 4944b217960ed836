"""The model of one source."""

from typing import Any, Self

import numpy as np

from gpfuse.estimators.base import Estimator
from gpfuse.kernels import Kernel, Noise
from gpfuse.selection.coordinate_descent import CoordinateDescent


class GP(Estimator):
    """Gaussian-process regression, as a scikit-learn estimator. Everything is in the user's units.

    Parameters
    ----------
    kernel : "auto" to search for one, or a kernel from `gpfuse.kernels`.
    noise : "auto" to learn it, a known standard deviation (0 for exact data), or a noise model.
    solver : "auto", "exact", "vecchia", "vfe" or "fitc"; or a `Vecchia` or `Inducing` with settings.
    random_state : seeds the sampling of hyperparameters.
    mean : "constant", "linear" or "zero". "auto" is constant, unless the kernel search finds a trend.
    hyperparameters : "point" (the most probable), "likelihood" (no priors) or "sample" (an average).
        "auto" samples if the kernel is "auto" and the rows are few; a named kernel gets faint priors.
    outliers : whether to set gross outliers aside. "auto" does if the kernel is "auto" and noise is not 0.
    optimizer : "newton" or a `CoordinateDescent`.
    """

    def __init__(
        self,
        kernel: Kernel | str = "auto",
        noise: Noise | float | str = "auto",
        solver: Any = "auto",
        random_state: Any = 0,
        *,
        mean: str = "auto",
        hyperparameters: str = "auto",
        outliers: bool | str = "auto",
        optimizer: CoordinateDescent | str = "newton",
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.solver = solver
        self.random_state = random_state
        self.mean = mean
        self.hyperparameters = hyperparameters
        self.outliers = outliers
        self.optimizer = optimizer

    def fit(self, X: Any, y: Any, y_std: Any = None, time: Any = None) -> Self:
        """X is an array or a DataFrame, whose text columns are categories; y has one column or several.

        `y_std` is each row's known noise, or NaN where it is not known. `time` is for ARMA noise.
        """
        return self._fit(X, y, None, y_std, time)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination R² of the predicted mean, averaged over the outputs."""
        X = self.encode(X)
        return self._score(X, self._measured(y, len(X)), sample_weight, np.ones(len(X), dtype=bool))

    @property
    def noise_std_(self) -> Any:
        """The noise's standard deviation: its root mean square over the rows, if it varies."""
        return self._per_output(lambda output: float(np.sqrt(output.posterior.noise(output.posterior.data.X).mean())))

    @property
    def trace_(self) -> Any:
        """After coordinate descent, the best score so far at each evaluation."""
        return self._per_output(lambda output: output.choices[0].trace)
