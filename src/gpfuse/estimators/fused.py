"""One prediction from several fitted models of the same quantity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpfuse import times
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.frames import as_table
from gpfuse.estimators.observations import outputs
from gpfuse.estimators.options import one_of
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.fidelity.fusion import Fusion, correlation_of, reified, winkler

METHODS = ("reification", "residuals", "curves", "segments", "crossings")
_MOST_REFERENCE_POINTS = 2000


def _predictions(models: Sequence[Any], X: Any) -> tuple[Array, Array]:
    results = [model.predict(X, return_std=True) for model in models]
    if any(np.ndim(mean) != 1 for mean, _ in results):
        raise InputError("Models with several outputs cannot be fused; fit one model for each output.")
    means, stds = np.array(results, dtype=float).transpose(1, 2, 0)
    # An exact model at its own data has no doubt at all; a floor keeps the ratios finite.
    return means, np.maximum(stds, 1e-9 * stds.max(axis=1, keepdims=True) + 1e-15 * np.abs(means) + 1e-140)


def _position(X: Any, along: int | str) -> Array:
    try:
        column = X[along] if isinstance(along, str) else np.asarray(X)[:, along]
        return times.to_days(column) if any(map(times.is_time, column[:1])) else np.asarray(column, dtype=float)
    except (LookupError, ValueError):
        raise InputError(f"along={along!r} must name a column of numbers in X.") from None


@dataclass(frozen=True, eq=False)
class Fused:
    """What `fuse` returns. Its answer at a point does not depend on which other points are asked about."""

    models: tuple[Any, ...]
    literal: bool
    tables: Array | None
    """The correlation matrix of each segment; None for reification."""
    edges: Array
    along: int | str

    def explain(self, X: Any) -> Fusion:
        """The mean, std, weights (points, models) and correlations (points, models, models)."""
        X = as_table(X, "X")
        means, stds = _predictions(self.models, X)
        if self.tables is None:
            return winkler(means, stds, reified(means, stds), self.literal)
        if not len(self.edges):
            return winkler(means, stds, np.repeat(self.tables, len(means), axis=0), self.literal)
        along = self.along if hasattr(X, "columns") else self._column
        return winkler(means, stds, self.tables[np.searchsorted(self.edges, _position(X, along))], self.literal)

    @property
    def _column(self) -> int:
        return list(self.models[0].feature_names_in_).index(self.along) if isinstance(self.along, str) else self.along

    def predict(self, X: Any, return_std: bool = False) -> Any:
        fusion = self.explain(X)
        return (fusion.mean, fusion.std) if return_std else fusion.mean

    def weights(self, X: Any) -> Array:
        return self.explain(X).weights

    def correlations(self, X: Any) -> Array:
        return self.explain(X).correlations


def _given(correlation: Any, count: int) -> Array:
    matrix = np.array(correlation, dtype=float)
    if matrix.ndim == 0:
        matrix = np.where(np.eye(count, dtype=bool), 1.0, matrix)
    is_valid = matrix.shape == (count, count) and np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)
    if not (is_valid and (np.abs(matrix) <= 1 + 1e-12).all()):
        raise InputError(f"correlation must be a number from -1 to 1, or a {count} × {count} correlation matrix.")
    return matrix


def _training_inputs(models: Sequence[Any]) -> Any:
    known = [model.fitted_ for model in models if isinstance(model, Surrogate)]
    if not known:
        raise InputError("Give the points on which to compare the mean curves, as X.")
    rows = pd.concat([state.encoder.decode(state.outputs[0].posterior.data.X) for state in known], ignore_index=True)
    rows = rows.iloc[:: 1 + len(rows) // _MOST_REFERENCE_POINTS]
    return rows if known[0].encoder.has_names else rows.to_numpy()


def _edges(method: str, position: Array, means: Array, segments: int) -> Array:
    order = np.argsort(position)
    position = position[order]
    if method == "segments":
        if segments < 1:
            raise InputError(f"segments must be at least 1, not {segments}.")
        return np.quantile(position, np.linspace(0, 1, segments + 1)[1:-1])
    ranks = np.argsort(means[order], axis=1)
    return ((position[1:] + position[:-1]) / 2)[(ranks[1:] != ranks[:-1]).any(axis=1)]


def fuse(
    models: Sequence[Any],
    correlation: Any = "reification",
    X: Any = None,
    y: Any = None,
    *,
    segments: int = 4,
    along: int | str = 0,
    literal: bool = False,
) -> Fused:
    """Combine models that have `predict(X, return_std=True)` by Winkler's rule.

    `correlation` says how their errors are related: "reification" (from the models alone, point by point);
    "residuals" (on held-out `X`, `y`); from their mean curves on `X` (default: their training inputs), over
    all points ("curves"), in equal "segments" of the input `along`, or between the curves' "crossings";
    or a number or matrix. `literal` applies the bare formula, whose error bars are often far too narrow.
    """
    models, edges = () if hasattr(models, "predict") else tuple(models), np.empty(0)
    if not models:
        raise InputError("fuse needs a list of fitted models, as in fuse([first, second]).")
    if not isinstance(correlation, str):
        return Fused(models, literal, _given(correlation, len(models))[None], edges, along)
    if one_of("correlation", correlation, METHODS) == "reification":
        return Fused(models, literal, None, edges, along)
    if correlation == "residuals":
        if X is None or y is None or len(y) <= len(models):
            raise InputError(f'correlation="residuals" needs held-out X and y, of at least {len(models) + 1} rows.')
        means = _predictions(models, X)[0]
        errors = means - outputs(y, len(means)).reshape(-1, 1)
        return Fused(models, literal, correlation_of(errors)[None], edges, along)
    X = _training_inputs(models) if X is None else as_table(X, "X")
    means = _predictions(models, X)[0]
    parts = [means]
    if correlation != "curves":
        along = X.columns[along] if hasattr(X, "columns") and isinstance(along, int) else along
        position = _position(X, along)
        edges = _edges(correlation, position, means, segments)
        parts = [means[np.searchsorted(edges, position) == segment] for segment in range(len(edges) + 1)]
    parts = [part if len(part) > 2 else means for part in parts]  # two points always correlate perfectly
    return Fused(models, literal, np.array([correlation_of(part - part.mean(axis=0)) for part in parts]), edges, along)
