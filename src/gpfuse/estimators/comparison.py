"""Kernels side by side: a table of scores, and a vote over random splits."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse import progress
from gpfuse.errors import InputError
from gpfuse.estimators.options import Options, seed_from
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.estimators.training import train
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.model import Data
from gpfuse.kernels import Exponential, Gaussian, Kernel, Matern32, Matern52, RationalQuadratic
from gpfuse.selection.metrics import METRICS, inside_range, metric_named, split
from gpfuse.selection.solvers import choose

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
    options = {**options, "solver": "exact"}
    return {name: Surrogate(train(Options(kernel, **options), X, y)) for name, kernel in _named(kernels).items()}


def _exact(posterior: Any) -> ExactPosterior:
    if not isinstance(posterior, ExactPosterior):
        raise InputError('Kernels are compared at point estimates; leave out hyperparameters="sample".')
    return posterior


def _refitted(gp: Surrogate, training: Data) -> ExactPosterior:
    output = gp.fitted_.outputs[0]
    return _exact(choose(output.recipes[0], output.posterior.domain, training).posterior)


def compare_kernels(
    X: Any,
    y: Any,
    kernels: Kernels = None,
    X_test: Any = None,
    y_test: Any = None,
    random_state: Any = 0,
    **options: Any,
) -> pd.DataFrame:
    """A row for each kernel, best log marginal likelihood first. `options` go to `GP`.

    `log_likelihood` and `leave_one_out` (the summed log predictive density) use all rows. `error` (absolute)
    and `variance` are summed over the test rows inside the training range; with no test rows, over a
    held-out fifth, after a refit to the rest. Variance alone rewards overconfidence.
    """
    seed, scores = seed_from(random_state), {}
    for name, gp in _fitted(kernels, X, y, options).items():
        output = gp.fitted_.outputs[0]
        whole = scored = _exact(output.posterior)
        if X_test is None:
            training, held = split(whole.data, np.random.default_rng(seed))
            scored = _refitted(gp, training)
        else:
            held = gp.observed(X_test, y_test)[0]
            held = held.take(inside_range(held.X, whole.data.X))
            if not len(held):
                raise InputError("No test row lies inside the range of the training rows.")
        scores[name] = {key: m.score(scored if m.needs_held_out else whole, held) for key, m in METRICS.items()}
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
    """Each random split votes for its best kernel by `metric`. A tie goes to the kernel listed first."""
    if splits < 1:
        raise InputError(f"splits must be at least 1, not {splits}.")
    scorer, models, seed = metric_named(metric), _fitted(kernels, X, y, options), seed_from(random_state)
    tally = pd.Series(0, index=list(models), name="votes")
    for index in range(splits):
        progress.report(f"split {index + 1} of {splits}")
        losses = []
        for gp in models.values():
            training, held = split(gp.fitted_.outputs[0].posterior.data, np.random.default_rng([seed, index]))
            losses.append(scorer.loss(scorer.score(_refitted(gp, training), held)))
        tally.iloc[int(np.argmin(losses))] += 1
    return Vote(models[tally.idxmax()].fitted_.options.kernel, tally.sort_values(ascending=False, kind="stable"))
