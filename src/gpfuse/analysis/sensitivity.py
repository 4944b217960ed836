"""Sobol indices: the share of an output's variance that each input causes, alone and in all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.analysis import quadrature
from gpfuse.analysis.distributions import Distributions, blank_row, fitted_inputs
from gpfuse.analysis.draws import error_draws
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.options import seed_from
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import Input
from gpfuse.numerics.threads import each_of

MOST_INPUTS = 200
_DRAWN_NODES, _DRAWS = 128, 1000
_COLUMNS = [kind + end for kind in ("first", "total") for end in ("", "_lower", "_upper")]


def _variances(a: Array, b: Array, mixed: Array) -> Array:
    """Saltelli's first-order part, Jansen's total part and the whole, over the first axis.

    The arguments are f at two independent samples, and at the first with one input taken from the second.
    """
    both, change = np.concatenate([a, b]), mixed - a
    return np.array([((b - both.mean(axis=0)) * change).mean(axis=0), (change**2).mean(axis=0) / 2, both.var(axis=0)])


def _shares(variances: Array) -> Array:
    return np.divide(variances[:2], variances[2], out=np.zeros_like(variances[:2]), where=variances[2] > 0)


def _indices(posterior: Posterior, A: Array, B: Array, inputs: tuple[Input, ...], seed: int) -> list[Array]:
    """For each input, the numbers that `_COLUMNS` names."""
    a, b, rng = posterior.predict_mean(A), posterior.predict_mean(B), np.random.default_rng(seed)
    normals, blur = rng.standard_normal((3 * _DRAWN_NODES, _DRAWS // 2)), quadrature.normal_scores(_DRAWS, rng)

    def of(at: int) -> Array:
        mixed, columns = A.copy(), inputs[at].columns
        mixed[:, columns] = B[:, columns]
        if np.array_equal(mixed, A):
            return np.zeros(len(_COLUMNS))
        means = np.array([a, b, posterior.predict_mean(mixed)])
        # All nodes serve the mean. A few tell how far each draw of the function moves the variances from the mean's.
        few, rows = means[:, :_DRAWN_NODES, None], np.vstack([X[:_DRAWN_NODES] for X in (A, B, mixed)])
        errors = error_draws(posterior, rows, normals, normals).reshape(3, _DRAWN_NODES, -1)
        drawn = np.hstack([_variances(*(few + errors)), _variances(*(few - errors))])
        draws = _shares(_variances(*means)[:, None] + drawn - _variances(*few))
        draws += quadrature.standard_error(_shares(_variances(*map(quadrature.by_replicate, means))))[:, None] * blur
        return np.clip(np.quantile(draws, [0.5, 0.025, 0.975], axis=1).T.ravel(), 0.0, 1.0)

    return each_of(of, len(inputs), "inputs", posterior.suits_threads)


def sobol(
    model: Surrogate,
    uncertain: Mapping[Any, Any] | None = None,
    *,
    output: Any = None,
    source: Any = None,
    nodes: int = 4096,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Sobol indices of independent inputs, with 95% intervals that count the model's and the sampling's error.

    `uncertain` is as for `expectation`; a number or a label holds an input fixed. An input that it leaves out
    is uniform over the data's range.

    Returns
    -------
    A row for each input, or for each output and input if there are several and `output` names none: `first` and
    `total`, each with `_lower` and `_upper`; and `outside`, the probability that the input is beyond the data.
    """
    inputs, seed = fitted_inputs(model), seed_from(random_state)
    if len(inputs) > MOST_INPUTS:
        raise InputError(f"Sobol indices are limited to {MOST_INPUTS} inputs, and the model has {len(inputs):,}.")
    outputs = model.fitted_.outputs if output is None else (model.fitted_.output(output),)
    distributions = Distributions.given(inputs, {} if uncertain is None else uncertain).or_uniform(inputs)
    levels = quadrature.unit_nodes(nodes, 2 * len(inputs), np.random.default_rng(seed))
    A, B = np.tile(blank_row(model, source), (2, nodes, 1))
    A[:, distributions.columns], B[:, distributions.columns] = map(distributions.values, np.hsplit(levels, 2))
    index, tables = pd.Index([each.name for each in inputs], name="input"), []
    for own in outputs:
        beyond, table = own.beyond(A), pd.DataFrame(_indices(own.posterior, A, B, inputs, seed), index, _COLUMNS)
        tables.append(table.assign(outside=[beyond[:, each.columns].any(axis=1).mean() for each in inputs]))
    return tables[0] if len(tables) == 1 else pd.concat(tables, keys=[own.name for own in outputs], names=["output"])
