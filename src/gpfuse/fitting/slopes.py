"""The local slope ρ of a link, through which a cheap source's uncertainty reaches the next source.

The link's kernel needs it before it is fitted, so it comes from a Bayesian linear regression on the parents' means m:

    y = a + b·x + Σⱼ (mⱼ (cⱼ + dⱼ·x) + a cubic in mⱼ),    ρⱼ = ∂y/∂mⱼ.

That is averaged, by its evidence, over noise levels, over sizes of b, and over having d and the cubic or not.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gpfuse.arrays import Array
from gpfuse.data import Dataset, Domain, Input
from gpfuse.solvers.recursive import Link, SlopeTerm

# All are in units of the output's spread, or of its variance for the noise.
_NOISES = 10.0 ** np.arange(-6, 0.5, 0.5)[:, None]
_OFFSET_SIZE, _TREND_SIZES = 3.0, (1e-2, 1.0, 4.0)
# Of the cubic and of d, each with its prior probability.
_VARIATIONS = {(0.0, 0.0): 0.7, (0.5, 0.0): 0.1, (0.0, 0.3): 0.1, (0.5, 0.3): 0.1}
# A term that changes the slope by less than this would only cost time.
_NEGLIGIBLE = 0.03


class _Basis(NamedTuple):
    values: Array
    term: SlopeTerm
    """Its slope, for a coefficient of 1 and a mean of unit spread. The power may be 0."""


def _bases(parent: int, mean: Input, inputs: list[Input], features: Array) -> list[_Basis]:
    """m, m², m³ and then m times each input, all of standardised variables."""

    def standardised(each: Input) -> _Basis:
        term = SlopeTerm(parent, each.column, float(each.low + each.high) / 2, float(each.span) / 12**0.5, 1, 1.0)
        return _Basis((features[:, each.column] - term.origin) / term.unit, term)

    m, own = standardised(mean)
    powers = [_Basis(m**power, own._replace(power=power - 1, weight=float(power))) for power in (1, 2, 3)]
    return powers + [_Basis(m * x, term) for x, term in map(standardised, inputs)]


def _regression(basis: Array, y: Array) -> tuple[Array, Array, Array]:
    """For each noise level: the log evidence, and the means and variances of coefficients with unit normal priors."""
    values, axes = np.linalg.eigh(basis.T @ basis)
    values = np.maximum(values, 0)
    means = (y @ basis @ axes / (values + _NOISES)) @ axes.T
    misfit = ((y - means @ basis.T) ** 2 / _NOISES).sum(axis=1) + (means**2).sum(axis=1)
    evidences = -0.5 * (misfit + len(y) * np.log(_NOISES[:, 0]) + np.log1p(values / _NOISES).sum(axis=1))
    return evidences, means, (_NOISES / (values + _NOISES)) @ (axes**2).T


def with_slopes(link: Link, domain: Domain, means: dict[int, Input], data: Dataset, may_vary: bool) -> Link:
    """The link with the ρ that these rows show. `means` describes each parent's column of the features."""
    inputs, output_spread = domain.numeric, domain.output_variance**0.5
    bases = [basis for parent, mean in means.items() for basis in _bases(parent, mean, inputs, data.features)]
    linking, trend = np.array([each.values for each in bases]).T, domain.unit_cube(data.X) - 0.5
    evidences, first_moments, second_moments = [], [], []
    variations = _VARIATIONS if may_vary else {(0.0, 0.0): 1.0}
    for ((cubic, varying), probability), trend_size in product(variations.items(), _TREND_SIZES):
        sizes = np.tile([1.0, cubic, cubic / 2] + [varying / max(len(inputs), 1) ** 0.5] * len(inputs), len(means))
        others = np.c_[np.full(len(data), _OFFSET_SIZE), trend * trend_size / len(domain.inputs) ** 0.5]
        evidence, mean, variance = _regression(np.c_[linking * sizes, others], data.y / output_spread)
        evidences.append(evidence + math.log(probability))
        first_moments.append(mean[:, : len(bases)] * sizes)
        second_moments.append((mean**2 + variance)[:, : len(bases)] * sizes**2)
    odds, factors = softmax(np.concatenate(evidences)), np.array([each.term.weight for each in bases])
    weights = odds @ np.vstack(first_moments) * factors
    variances = np.maximum(odds @ np.vstack(second_moments) * factors**2 - weights**2, 0)
    # What the regression leaves unexplained may be a ρ that changes in other ways.
    unexplained = odds @ np.resize(_NOISES, len(odds)) / 2

    units = {parent: output_spread / (mean.span / 12**0.5) for parent, mean in means.items()}
    terms = tuple(
        term._replace(weight=weight * units[term.parent])
        for (_, term), weight in zip(bases, weights.tolist(), strict=True)
        if term.power and abs(weight) > _NEGLIGIBLE
    )
    unit, by_parent = np.array(list(units.values())), (len(means), -1)
    rho_variance = (variances.reshape(by_parent).sum(axis=1) + unexplained) * unit**2
    return replace(link, rho_mean=weights.reshape(by_parent)[:, 0] * unit, rho_variance=rho_variance, slope_terms=terms)
