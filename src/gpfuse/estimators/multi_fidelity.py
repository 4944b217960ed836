"""The model of several sources."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from gpfuse.errors import InputError
from gpfuse.estimators.base import Estimator
from gpfuse.kernels import Kernel, Noise
from gpfuse.selection.coordinate_descent import CoordinateDescent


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

    @property
    def sources_(self) -> list[Any]:
        """The labels in the order of fitting, with the target last."""
        return list(self._state.sources)
