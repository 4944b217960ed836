"""One prediction from several fitted models of the same quantity.

Winkler's rule (1981) gives estimates whose errors have covariance Σ the weights w = Σ⁻¹e / eᵀΣ⁻¹e, and the result
the variance 1/eᵀΣ⁻¹e. Means and deviations are (points, models), and correlations (points, models, models).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse.arrays import Array
from gpfuse.data import times
from gpfuse.data.frames import as_table
from gpfuse.errors import InputError
from gpfuse.estimators.observations import output_values
from gpfuse.estimators.options import one_of
from gpfuse.estimators.surrogate import Surrogate

METHODS = ("reification", "residuals", "curves", "segments", "crossings")
# These give a correlation to about 0.02.
_MOST_REFERENCE_POINTS = 2000
# A correlation matrix is repaired until no eigenvalue is below this, so that its inverse keeps ten digits.
_LEAST_EIGENVALUE = 1e-6


class Fusion(NamedTuple):
    mean: Array
    std: Array
    weights: Array
    correlations: Array


def reified(means: Array, stds: Array) -> Array:
    """The correlation of Thomison and Allaire (2017): take each model in turn as the truth, and weigh by precision."""
    variances = stds[:, :, None] ** 2
    other_variances = variances.swapaxes(1, 2)
    own = np.sqrt(variances / ((means[:, :, None] - means[:, None]) ** 2 + variances))
    return (other_variances * own + variances * own.swapaxes(1, 2)) / (variances + other_variances)


def correlation_of(columns: Array) -> Array:
    """About zero, so centre the columns first if that is wanted. A column of zeros is correlated with none."""
    lengths = np.linalg.norm(columns, axis=0)
    unit = columns / np.where(lengths > 0, lengths, 1.0)
    correlation = unit.T @ unit
    np.fill_diagonal(correlation, 1.0)
    return correlation


def _repaired(correlations: Array) -> Array:
    # By Gershgorin's circles, the rest have no small eigenvalue.
    doubtful = (np.einsum("pij->pi", np.abs(correlations)) > 2 - _LEAST_EIGENVALUE).any(axis=1)
    values, vectors = np.linalg.eigh(correlations[doubtful])
    repaired = correlations.copy()
    positive = (vectors * np.maximum(values, _LEAST_EIGENVALUE)[:, None]) @ vectors.swapaxes(1, 2)
    scale = np.sqrt(np.einsum("pii->pi", positive))
    repaired[doubtful] = positive / (scale[:, :, None] * scale[:, None])
    return repaired


def _non_negative_solution(matrices: Array, targets: Array) -> Array:
    """Minimise ½xᵀAx − bᵀx over x ≥ 0 by Murty's pivoting, which ends for every positive definite A."""
    used, solution = np.ones(targets.shape, dtype=bool), np.zeros(targets.shape)
    open_points, identity = np.arange(len(targets)), np.eye(targets.shape[1])
    while len(open_points):
        mask, A, b = used[open_points], matrices[open_points], targets[open_points]
        x = np.linalg.solve(np.where(mask[:, :, None] & mask[:, None], A, identity), (b * mask)[:, :, None])
        solution[open_points] = x[:, :, 0]
        wrong = np.where(mask, x[:, :, 0], (A @ x)[:, :, 0] - b) < -1e-9
        open_points, wrong = open_points[wrong.any(axis=1)], wrong[wrong.any(axis=1)]
        used[open_points, wrong.argmax(axis=1)] ^= True
    return np.maximum(solution, 0.0)


def winkler(means: Array, stds: Array, correlations: Array, literal: bool) -> Fusion:
    """Unless `literal`: Σ is repaired, weights are not negative, and disagreement widens the result."""
    least = stds.min(axis=1, keepdims=True)
    precision_roots = least / stds
    if literal:
        try:
            solution = np.linalg.solve(correlations, precision_roots[:, :, None])[:, :, 0]
        except np.linalg.LinAlgError:
            raise InputError(
                "The models' errors are perfectly correlated at some point; leave out literal=True."
            ) from None
    else:
        correlations = _repaired(correlations)
        solution = _non_negative_solution(correlations, precision_roots)
    total = (solution * precision_roots).sum(axis=1)
    weights = solution * precision_roots / total[:, None]
    mean, variance = (weights * means).sum(axis=1), least[:, 0] ** 2 / total
    if not literal and means.shape[1] > 1:
        # Birge's ratio: the scatter of the means over what their error bars allow.
        pooled = np.average(means, axis=1, weights=precision_roots**2)
        scatter = (((means - pooled[:, None]) / stds) ** 2).sum(axis=1) / (means.shape[1] - 1)
        variance *= np.maximum(scatter, 1.0)
    return Fusion(mean, np.sqrt(np.where(variance >= 0, variance, np.nan)), weights, correlations)


def _predictions(models: Sequence[Any], X: Any) -> tuple[Array, Array]:
    results = [model.predict(X, return_std=True) for model in models]
    if any(np.ndim(mean) != 1 for mean, _ in results):
        raise InputError("Models with several outputs cannot be fused; fit one model for each output.")
    means, stds = np.array(results, dtype=float).transpose(1, 2, 0)
    # An exact model at its own data has no variance at all; a floor keeps the ratios finite.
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
        """The fused mean at each row of X, and its standard deviation if asked."""
        fusion = self.explain(X)
        return (fusion.mean, fusion.std) if return_std else fusion.mean

    def weights(self, X: Any) -> Array:
        """(points, models): each model's share in the mean."""
        return self.explain(X).weights

    def correlations(self, X: Any) -> Array:
        """(points, models, models): between the models' errors."""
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
    """Combine separate models of one quantity by Winkler's rule.

    Parameters
    ----------
    models : list of anything that has `predict(X, return_std=True)`
    correlation : str, number or matrix, default "reification"
        How their errors are related. "reification" takes that from the models alone, point by point, and
        "residuals" from held-out `X` and `y`. The others take it from their mean curves on `X`: over all points
        ("curves"), in equal "segments" of one input, or between the curves' "crossings".
    X : table of shape (rows, inputs), optional
        For the curves it defaults to the models' training inputs.
    y : array of shape (rows,), optional
    segments : int, default 4
    along : name or position, default 0
        The input of the segments or crossings.
    literal : bool, default False
        Whether to apply the bare formula, whose error bars are often far too narrow.

    Returns
    -------
    An object with `predict(X, return_std)`, `weights(X)` and `correlations(X)`.

    Examples
    --------
    >>> from gpfuse import GP
    >>> left, right = np.linspace(0, 2, 9)[:, None], np.linspace(1, 3, 9)[:, None]
    >>> fused = fuse([GP().fit(X, np.sin(3 * X[:, 0])) for X in (left, right)])
    >>> fused.weights([[0.25]]).round(2).tolist()
    [[1.0, 0.0]]
    """
    models = () if hasattr(models, "predict") else tuple(models)
    edges = np.empty(0)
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
        errors = means - output_values(y, len(means)).reshape(-1, 1)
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
