"""Winkler's rule: w = Σ⁻¹e / eᵀΣ⁻¹e for estimates whose errors have covariance Σ.

Means and deviations are (points, models), and correlations (points, models, models).
"""

from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError

_LEAST_EIGENVALUE = 1e-6


class Fusion(NamedTuple):
    mean: Array
    std: Array
    weights: Array
    correlations: Array


def reified(means: Array, stds: Array) -> Array:
    """Thomison and Allaire's correlation: take each model in turn as the truth, and weigh by precision."""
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
    (values, vectors), repaired = np.linalg.eigh(correlations[doubtful]), correlations.copy()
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
