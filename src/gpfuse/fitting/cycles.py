"""A model with a period, whose error bars must hold far beyond its rows.

There the rows cannot judge it, and two things that are harmless among them decide: a small error in the period, and
how smoothly the trend goes on. So the posterior is an average over both.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gpfuse import progress
from gpfuse.inference import Tuned, tune
from gpfuse.kernels import Gaussian, Matern32, Prior
from gpfuse.solvers import Posterior
from gpfuse.solvers.exact import ExactPosterior
from gpfuse.solvers.mixture import Mixture

# A longer period may only be imitating a step.
_FEWEST_CYCLES = 2.0
# The evidence's power. It measures the fit within the rows, which says little of a forecast.
_TEMPERING = 0.4
# The typical variance of a trend's wandering part, as a share of the output's.
_WANDERING = 0.1
_MOST_MODELS, _LEAST_WEIGHT = 4, 0.05


def is_cyclic(found: Tuned) -> bool:
    periods = [(found.model.parameters[at].input, math.exp(found.theta[at])) for at in found.model.positions("period")]
    return any(each is not None and each.span >= _FEWEST_CYCLES * period for each, period in periods)


def averaged_cycles(finalists: Sequence[Tuned]) -> Posterior:
    """Of the cyclic ones, of which the first must be one, and of its trend made rougher."""
    rivals = [*filter(is_cyclic, finalists), *_with_rougher_trends(finalists[0])]
    rivals = sorted(rivals, key=lambda each: -each.evidence)[:_MOST_MODELS]
    weights = softmax([_TEMPERING * each.evidence for each in rivals])
    kept = [each for each, weight in zip(rivals, weights, strict=True) if weight >= _LEAST_WEIGHT]
    weights = weights[: len(kept)]
    members = tuple(member for each in kept for member in _either_side_of_the_period(each))
    return Mixture(members, np.repeat(weights / weights.sum() / 2, 2))


def _with_rougher_trends(found: Tuned) -> list[Tuned]:
    """A Gaussian trend goes on as a polynomial would. In its place, or beside it, comes one whose slope wanders."""
    trend = found.model.kernel.leaves()[0]
    if not isinstance(trend, Gaussian):
        return []
    kernel, domain = found.model.kernel, found.model.domain
    kernels = [kernel.map_leaves(lambda leaf: Matern32() if leaf is trend else leaf)]
    kernels.append(kernel + Matern32(variance=Prior(_WANDERING * domain.output_variance, 1.0)))
    progress.report("trying rougher trends")
    models = [replace(found.model, kernel=each) for each in kernels]
    return [tune(model, found.data, start=found.start_for(model)) for model in models]


def _either_side_of_the_period(found: Tuned) -> list[ExactPosterior]:
    """Two posteriors whose periods have the mean and the variance of Laplace's approximation."""
    [at] = found.model.positions("period")
    assert found.optimum.curvature is not None
    step = np.zeros(len(found.theta))
    step[at] = max(found.optimum.curvature[at, at], 1.0) ** -0.5
    return [replace(found.posterior, theta=found.theta + sign * step, _solved=None) for sign in (1, -1)]
