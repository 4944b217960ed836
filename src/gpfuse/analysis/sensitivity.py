"""Sobol indices: the share of an output's variance that each input causes, alone and in all.

They are estimated by quasi-Monte Carlo as in Saltelli et al. (2010), and their intervals by draws of the function.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.analysis import quadrature
from gpfuse.analysis.distributions import Distributions
from gpfuse.analysis.draws import error_draws
from gpfuse.arrays import Array
from gpfuse.data import Input, Points
from gpfuse.errors import InputError
from gpfuse.estimators.options import seed_from
from gpfuse.estimators.surrogate import Surrogate, fitted_state
from gpfuse.numerics.threads import each_of
from gpfuse.solvers import Posterior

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


def _indices(posterior: Posterior, A: Points, B: Points, inputs: tuple[Input, ...], seed: int) -> list[Array]:
    """For each input, the numbers that `_COLUMNS` names."""
    a, b, rng = posterior.predict_mean(A), posterior.predict_mean(B), np.random.default_rng(seed)
    normals, blur = rng.standard_normal((3 * _DRAWN_NODES, _DRAWS // 2)), quadrature.normal_scores(_DRAWS, rng)

    def of(at: int) -> Array:
        mixed, columns = A.changed(X=A.X.copy()), inputs[at].columns
        mixed.X[:, columns] = B.X[:, columns]
        if np.array_equal(mixed.X, A.X):
            return np.zeros(len(_COLUMNS))
        means = np.array([a, b, posterior.predict_mean(mixed)])
        # All nodes serve the mean. A few tell how far each draw of the function moves the variances from the mean's.
        head = slice(_DRAWN_NODES)
        few, rows = means[:, head, None], A.take(head).plus(B.take(head)).plus(mixed.take(head))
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

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    uncertain : dict, optional
        As for `expectation`; a number or a label holds an input fixed. An input that it leaves out is uniform over
        the data's range.
    output : name or position, optional
        By default every output.
    source : label, optional
        The default is the target.
    nodes : int, default 4096
        The size of each quasi-random sample; a power of two.
    random_state : int, generator or None, default 0

    Returns
    -------
    DataFrame
        A row for each input, or for each output and input if there are several: `first` and `total`, each with
        `_lower` and `_upper`; and `outside`, the probability that the input is beyond the data.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((30, 2))
    >>> gf.sobol(gf.GP().fit(X, 2 * X[:, 0] + X[:, 1]))["first"].round(1).to_dict()
    {'x0': 0.8, 'x1': 0.2}
    """
    state, seed = fitted_state(model), seed_from(random_state)
    inputs = state.encoder.inputs
    if len(inputs) > MOST_INPUTS:
        raise InputError(f"Sobol indices are limited to {MOST_INPUTS} inputs, and the model has {len(inputs):,}.")
    outputs = state.outputs if output is None else (state.output(output),)
    distributions = Distributions.given(inputs, {} if uncertain is None else uncertain).or_uniform(inputs)
    levels = quadrature.unit_nodes(nodes, 2 * len(inputs), np.random.default_rng(seed))
    X = np.empty((2, nodes, len(distributions.columns)))
    X[:, :, distributions.columns] = [distributions.values(half) for half in np.hsplit(levels, 2)]
    A, B = (Points.at(half, state.target if source is None else state.source_index(source)) for half in X)
    index, tables = pd.Index([each.name for each in inputs], name="input"), []
    for own in outputs:
        beyond, table = own.beyond(A), pd.DataFrame(_indices(own.posterior, A, B, inputs, seed), index, _COLUMNS)
        tables.append(table.assign(outside=[beyond[:, each.columns].any(axis=1).mean() for each in inputs]))
    return tables[0] if len(tables) == 1 else pd.concat(tables, keys=[own.name for own in outputs], names=["output"])
