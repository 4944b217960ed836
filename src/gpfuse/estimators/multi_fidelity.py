"""The model of several sources."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpfuse.errors import InputError
from gpfuse.estimators.base import Surrogate
from gpfuse.estimators.encoding import Encoder, is_frame
from gpfuse.estimators.options import one_of
from gpfuse.fidelity.joint import joint_model
from gpfuse.fidelity.levels import fit_levels
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels import Kernel, Noise
from gpfuse.kernels.domain import SOURCE, Domain
from gpfuse.selection.automatic import choose_exactly
from gpfuse.selection.coordinate_descent import CoordinateDescent
from gpfuse.selection.recipe import Choice, Recipe
from gpfuse.selection.solvers import is_exact

STRUCTURES = ("auto", "linear", "varying", "star", "nonlinear")
MOST_SOURCES = 12


class MultiFidelityGP(Surrogate):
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
        one_of("structure", self.structure, STRUCTURES)
        if isinstance(source, str) and is_frame(X) and source in X.columns:
            X, source = X.drop(columns=source), X[source]
        encoder, X = Encoder.learn(X)
        labels = _labels(source, len(X))
        sources = self._ordered(Counter(labels))
        X[:, SOURCE] = [*map({label: index for index, label in enumerate(sources)}.get, labels)]
        name = getattr(source, "name", None)
        return self._fit(encoder, X, y, y_std, time, sources, name if isinstance(name, str) else None)

    def _ordered(self, counts: Counter[Any]) -> tuple[Any, ...]:
        present = ", ".join(map(repr, list(counts)[:MOST_SOURCES]))
        if len(counts) > MOST_SOURCES:
            raise InputError(
                f"source has {len(counts):,} different labels ({present}, …); the limit is {MOST_SOURCES}."
            )
        order = None if self.order is None else list(self.order)
        target = order[-1] if self.target is None and order else self.target
        if target is None and len(counts) > 1:
            raise InputError(f"Say which source is the accurate one: target must be one of {present}.")
        for label in [target, *(order or ()), *(self.noise if isinstance(self.noise, Mapping) else ())]:
            if label is not None and label not in counts:
                raise InputError(f"No row is from the source {label!r}; the sources are {present}.")
        if order is None:
            return tuple(sorted(counts, key=lambda label: (label == target, -counts[label], str(label))))
        if Counter(order) != Counter(set(counts)) or order[-1] != target:
            raise InputError(f"order must list each of {present} once, with the target last.")
        return tuple(sorted(counts, key=order.index))

    def _noise_option(self, source: Any) -> Any:
        return self.noise.get(source, "auto") if isinstance(self.noise, Mapping) else self.noise

    def learn(
        self, recipes: tuple[Recipe, ...], domains: list[Domain], data: Data
    ) -> tuple[Posterior, tuple[Choice, ...]]:
        # The joint model is one dense matrix; a large table gets the same chain one level at a time.
        if self.structure != "linear" or len(recipes) == 1 or not is_exact(recipes[0], len(data)):
            return fit_levels(self.structure, recipes, domains, data, self.order is not None)
        model = joint_model(recipes, domains)
        # A handful of accurate rows needs the priors in full.
        point = "point" if self.hyperparameters == "auto" else self.hyperparameters
        recipe = replace(recipes[-1], kernel=model.kernel, outliers=self.outliers is True, hyperparameters=point)
        choice = choose_exactly(recipe, model, data)
        return choice.posterior, (choice,)

    @property
    def sources_(self) -> list[Any]:
        """The labels in the order of fitting, with the target last."""
        return list(self._state.sources)


def _labels(source: Any, rows: int) -> list[Any]:
    cells = (
        source.to_numpy(dtype=object, na_value=None)
        if hasattr(source, "to_numpy")
        else np.asarray(source, dtype=object)
    )
    if cells.shape != (rows,):
        raise InputError(f"source must hold one label for each of the {rows} rows, not shape {cells.shape}.")
    labels = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    for row, label in enumerate(labels):
        if not isinstance(label, str | int | float) or label != label:
            raise InputError(f"source has {label!r} in row {row}; a label is text or a number.")
    return labels
