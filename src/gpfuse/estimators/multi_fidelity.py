"""The model of several sources."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.base import Estimator
from gpfuse.estimators.frames import as_table, is_frame
from gpfuse.intervals import Z95
from gpfuse.kernels import Kernel, Noise
from gpfuse.kernels.domain import SOURCE, at_source
from gpfuse.selection.coordinate_descent import CoordinateDescent

# A row looks like a cheap source's if that makes it a hundred times as probable. Where the sources' values cross,
# a few of the target's own may.
_DECISIVE_LOG_ODDS = math.log(100)
_TOLERATED_CHEAP_SHARE = 0.2


class MultiFidelityGP(Estimator):
    """A model of an accurate source that borrows from cheaper ones. It has the methods of `GP`.

    Parameters
    ----------
    target : the label of the accurate source. It may be left out if `order` is given.
    structure : "auto" averages over all links, "no link" included. By name: "linear" (a chain with constant ρ),
        "varying" (a chain with ρ(x)), "star" (each cheap source tied to the target only), "nonlinear".
    order : the labels from the cheapest to the target. By default, the more rows, the cheaper.
    noise : as for `GP`, or a dict from labels to that; a source left out is "auto".

    The other parameters are those of `GP`, and apply to each source.
    """

    # With scikit-learn's metadata routing on, both methods get the labels without being asked to.
    __metadata_request__fit: ClassVar = {"source": True}
    __metadata_request__score: ClassVar = {"source": True}

    def __init__(
        self,
        target: Any = None,
        structure: str = "auto",
        order: Sequence[Any] | None = None,
        *,
        kernel: Kernel | str = "auto",
        noise: Mapping[Any, Any] | Noise | float | str = "auto",
        solver: Any = "auto",
        random_state: Any = 0,
        mean: str = "auto",
        hyperparameters: str = "auto",
        outliers: bool | str = "auto",
        optimizer: CoordinateDescent | str = "newton",
    ) -> None:
        self.target = target
        self.structure = structure
        self.order = order
        self.kernel = kernel
        self.noise = noise
        self.solver = solver
        self.random_state = random_state
        self.mean = mean
        self.hyperparameters = hyperparameters
        self.outliers = outliers
        self.optimizer = optimizer

    def fit(self, X: Any, y: Any, source: Any, y_std: Any = None, time: Any = None) -> Self:
        """As `GP.fit`. `source` is one label for each row, or the name of the DataFrame's column that holds them."""
        if source is None:
            raise InputError("source must hold one label for each row; for a single source, use GP.")
        return self._fit(X, y, source, y_std, time)

    def score(self, X: Any, y: Any, sample_weight: Any = None, source: Any = None) -> float:
        """The coefficient of determination R² on the target's rows; other sources' rows do not count.

        `source` is as for `fit`. It may be left out if X has the column that held the labels in the fit, or if
        every row is the target's.
        """
        state, X = self._state, as_table(X, "X")
        if source is None and is_frame(X) and state.source_name in X.columns:
            source = X[state.source_name]
        X = self.encode(X, source)
        y = self._measured(y, len(X))
        if source is None:
            self._require_no_cheap_rows(X, y)
        is_target = X[:, SOURCE] == len(state.sources) - 1
        if not is_target.any():
            raise InputError(f"No row is from the target {state.sources[-1]!r}, so there is nothing to score.")
        return self._score(X, y, sample_weight, is_target)

    def _require_no_cheap_rows(self, X: Array, y: Array) -> None:
        """Without metadata routing, scikit-learn hands a fold's labels to `fit` and not to `score`."""
        output, sources = self._state.outputs[0], self._state.sources
        log_densities = []
        for source, offset in enumerate(output.offsets):
            mean, variance = output.posterior.predict(at_source(X, source), noisy=True)
            log_densities.append(-0.5 * ((y[:, 0] - offset - mean) ** 2 / variance + np.log(variance)))
            if source < len(sources) - 1:  # a row that the cheap source misses too is no sign of it
                log_densities[-1][(y[:, 0] - offset - mean) ** 2 > Z95**2 * variance] = -np.inf
        for label, own in zip(sources[:-1], log_densities, strict=False):
            looks_cheap = own > log_densities[-1] + _DECISIVE_LOG_ODDS
            if looks_cheap.mean() > _TOLERATED_CHEAP_SHARE:
                raise InputError(
                    f"{looks_cheap.sum():,} of the {len(X):,} rows look like runs of {label!r}, and only the target's "
                    "count; pass source= to score. In cross-validation, keep the labels in a column of X, or call "
                    "sklearn.set_config(enable_metadata_routing=True)."
                )

    @property
    def sources_(self) -> list[Any]:
        """The labels in the order of fitting, with the target last."""
        return list(self._state.sources)
