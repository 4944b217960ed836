"""Kernels side by side: a table of scores, and a vote over random splits."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse import progress
from gpfuse.data import Dataset
from gpfuse.errors import InputError
from gpfuse.estimators.options import Options, seed_from
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.estimators.training import train
from gpfuse.fitting import fit
from gpfuse.fitting.metrics import METRICS, inside_range, metric_named, split
from gpfuse.kernels import Exponential, Gaussian, Kernel, Matern32, Matern52, RationalQuadratic

Kernels = Sequence[Kernel] | Mapping[str, Kernel] | None


class Vote(NamedTuple):
    winner: Kernel
    tally: pd.Series
    """The votes for each kernel, most first."""


def _named(kernels: Kernels) -> dict[str, Kernel]:
    if kernels is None:
        kernels = [Gaussian(), Exponential(), Matern32(), Matern52(), RationalQuadratic()]
    named = dict(kernels) if isinstance(kernels, Mapping) else {repr(k).replace("()", ""): k for k in kernels}
    if not named or not all(isinstance(kernel, Kernel) for kernel in named.values()):
        raise InputError("kernels must be a list, or a dict by name, of kernels from gpfuse.kernels.")
    return named


def _fitted(kernels: Kernels, X: Any, y: Any, options: dict[str, Any]) -> dict[str, Surrogate]:
    if np.ndim(y) != 1:
        raise InputError("Kernels are compared on one output at a time; y must have one dimension.")
    if options.get("hyperparameters") == "sample":
        raise InputError('Kernels are compared at point estimates; leave out hyperparameters="sample".')
    options = {**options, "solver": "exact"}
    return {name: Surrogate(train(Options(kernel, **options), X, y)) for name, kernel in _named(kernels).items()}


def _test_rows(model: Surrogate, X: Any, y: Any) -> Dataset:
    points = model.encode(X)
    rows = points.measured(model.measured(y, len(points))[:, 0])
    rows = rows.take(inside_range(rows.X, model.fitted_.outputs[0].posterior.data.X))
    if not len(rows):
        raise InputError("No test row lies inside the range of the training rows.")
    return rows


def _scores(model: Surrogate, X_test: Any, y_test: Any, seed: int) -> dict[str, float]:
    whole = trained = model.fitted_.outputs[0].posterior
    if X_test is None:
        training, held_out = split(whole.data, np.random.default_rng(seed))
        trained = fit(model.fitted_.spec, training).posterior
    else:
        held_out = _test_rows(model, X_test, y_test)
    return {
        name: metric.score(trained if metric.needs_held_out else whole, model.log_marginal_likelihood_, held_out)
        for name, metric in METRICS.items()
    }


def compare_kernels(
    X: Any,
    y: Any,
    kernels: Kernels = None,
    X_test: Any = None,
    y_test: Any = None,
    random_state: Any = 0,
    **options: Any,
) -> pd.DataFrame:
    """Fit each of several kernels, and score it in four ways.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, inputs)
    y : array of shape (rows,)
    kernels : list of kernels, or dict of them by name, optional
        By default the five stationary ones.
    X_test, y_test : optional
        Rows to test on. Without them a fifth of the rows is held out, after a refit to the rest.
    random_state : int, generator or None, default 0
        Chooses that fifth.
    **options
        As for `GP`.

    Returns
    -------
    DataFrame with a row for each kernel, the best log marginal likelihood first
        `log_likelihood` and `leave_one_out` (the summed log predictive density) use all the rows. `error`
        (absolute) and `variance` are summed over the test rows inside the training range. Variance alone
        rewards overconfidence.

    Examples
    --------
    >>> X = np.linspace(0, 3, 20)[:, None]
    >>> compare_kernels(X, np.sin(X[:, 0]), [Exponential(), Gaussian()]).index.tolist()
    ['Gaussian', 'Exponential']
    """
    seed = seed_from(random_state)
    scores = {name: _scores(model, X_test, y_test, seed) for name, model in _fitted(kernels, X, y, options).items()}
    return pd.DataFrame(scores).T.rename_axis("kernel").sort_values("log_likelihood", ascending=False)


def vote_kernels(
    X: Any,
    y: Any,
    kernels: Kernels = None,
    metric: str = "error",
    splits: int = 10,
    random_state: Any = 0,
    **options: Any,
) -> Vote:
    """Let random splits into training and test rows each vote for their best kernel.

    Parameters
    ----------
    X, y, kernels, random_state, **options
        As for `compare_kernels`. A tie goes to the kernel that is listed first.
    metric : "error", "variance", "log_likelihood" or "leave_one_out", default "error"
    splits : int, default 10

    Returns
    -------
    winner : the kernel with the most votes, as it was given
    tally : Series of the votes for each, most first

    Examples
    --------
    >>> X = np.linspace(0, 3, 20)[:, None]
    >>> vote_kernels(X, np.sin(X[:, 0]), [Exponential(), Gaussian()], splits=3).tally.to_dict()
    {'Gaussian': 3, 'Exponential': 0}
    """
    if splits < 1:
        raise InputError(f"splits must be at least 1, not {splits}.")
    scorer, seed = metric_named(metric), seed_from(random_state)
    models = {name: model.fitted_ for name, model in _fitted(kernels, X, y, options).items()}
    tally = pd.Series(0, index=list(models), name="votes")
    for index in range(splits):
        progress.report(f"split {index + 1} of {splits}")
        losses = []
        for model in models.values():
            training, held_out = split(model.outputs[0].posterior.data, np.random.default_rng([seed, index]))
            result = fit(model.spec, training)
            losses.append(scorer.loss(scorer.score(result.posterior, result.log_likelihood, held_out)))
        tally.iloc[int(np.argmin(losses))] += 1
    return Vote(models[tally.idxmax()].options.kernel, tally.sort_values(ascending=False, kind="stable"))
