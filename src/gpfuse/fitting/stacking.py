"""The default for one source: unlike models, weighted by how they predict rows that they never saw.

The evidence ranks models well only if one of them is true, which on a real simulator none is. Stacking (Yao, Vehtari,
Simpson and Gelman 2018) cross-validates each candidate, and takes the weights w that minimise

    CRPS of the mixture / CRPS of the best candidate  +  KL(w ‖ equal weights) / rows.

The same held-out errors then calibrate the mixture's variance, and are the accuracy that the summary reports.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.data import Dataset, Input
from gpfuse.data.dataset import point_keys
from gpfuse.errors import InputError
from gpfuse.fitting.cycles import is_cyclic
from gpfuse.fitting.exact import at_point, described
from gpfuse.fitting.kernel_search import MOST_ADDITIVE_INPUTS, KernelSearch
from gpfuse.fitting.outliers import without_outliers
from gpfuse.fitting.regimes import has_regimes, two_regimes
from gpfuse.fitting.spec import FitResult, Member, ModelSpec, Ranked
from gpfuse.fitting.transforms import Scale, candidates
from gpfuse.inference import Tuned, tune
from gpfuse.kernels import Exponential, Kernel, Matern52, Prior, priors
from gpfuse.kernels.compiled import Covariance
from gpfuse.kernels.model import Model
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers.calibration import cross_validated
from gpfuse.solvers.exact import ExactLikelihood
from gpfuse.solvers.mixture import Mixture, pooled

# With fewer rows than the first, or than the second for each input, folds say little and hyperparameters are sampled.
# With more than the third, one point estimate does as well at a fraction of the cost.
_FEWEST_ROWS, _FEWEST_ROWS_PER_INPUT, _MOST_ROWS = 20, 3, 400
_FOLDS = 5
# In log evidence for each row. A transform that starts this far behind gets no candidates.
_HOPELESS_TRANSFORM = 0.5
# A lighter member would only cost time.
_LEAST_WEIGHT = 0.04
_WEIGHT_STEPS = 40
# A model of two regimes is sure of its plane. The smooth first model keeps this weight beside it, and their
# disagreement there stands for the uncertainty of the plane.
_SMOOTH_WEIGHT = 0.1
# A design is a grid if it has this share of all the combinations of its inputs' levels.
_FULL_GRID = 0.9


def suits_stacking(spec: ModelSpec, data: Dataset) -> bool:
    """Whether these rows are stacked. They must be of one source, and state no noise, which is in y's own units."""
    if not spec.is_automatic or np.ptp(data.source) or data.has_stated_noise:
        return False
    fewest = max(_FEWEST_ROWS, _FEWEST_ROWS_PER_INPUT * sum(each.varies for each in spec.inputs))
    is_exact = spec.sources[data.source[0]].solver in ("auto", "exact")
    return is_exact and fewest <= len(data) <= _MOST_ROWS and bool(np.ptp(data.y))


class _Candidate(NamedTuple):
    scale: Scale
    tuned: Tuned
    held_out: Array
    """The moments of each row's measurement, in the user's units, from a fit that never saw it."""

    @property
    def is_first(self) -> bool:
        """Whether it is the plain, smooth model from which the others started."""
        return self.tuned is self.scale.first


class _Fold(NamedTuple):
    is_held_out: np.ndarray
    is_level: bool
    """Whether these rows are a whole level of a grid, and so must be predicted without each other."""


def fit_stack(spec: ModelSpec, data: Dataset) -> FitResult | None:
    """None if the rows have a period, since rows held out within the data cannot judge a forecast."""
    source = int(data.source[0])
    data, scales = _without_outliers(spec, data)
    if not np.ptp(data.y):
        return None
    leader = max(scale.evidence for scale in scales)
    scales = [scale for scale in scales if scale.evidence > leader - _HOPELESS_TRANSFORM * len(data)]
    searches = [KernelSearch(spec.sources[source], scale.first).run() for scale in scales]
    winner = max(zip(scales, searches, strict=True), key=lambda pair: pair[1][0].evidence + pair[0].log_jacobian)[1][0]
    if is_cyclic(winner):
        return None

    folds, entrants = _folds(spec.inputs, data), []
    for scale, tried in zip(scales, searches, strict=True):
        for tuned in _unlike_models(scale.first, tried):
            progress.report(f"cross-validating {tuned.model.formula()}")
            if (held_out := _held_out(tuned, folds)) is not None:
                entrants.append(_Candidate(scale, tuned, scale.moments_in_users_units(*held_out)))
    if not entrants:
        return None
    members, weights = _weighed(entrants, data.y)

    # It is described by the search's winner, under the transform that has most of the weight.
    shares = [sum(w for each, w in zip(members, weights, strict=True) if each.scale is scale) for scale in scales]
    scale, tried = scales[int(np.argmax(shares))], searches[int(np.argmax(shares))]
    found = at_point(tried[0], tuple(Ranked(each.model.formula(), each.evidence) for each in tried))
    listed = tuple(
        Member(each.tuned.model.formula(), each.scale.transform.origin is not None, weight)
        for each, weight in zip(members, weights.tolist(), strict=True)
    )
    mixture = Mixture(tuple(each.scale.in_users_units(each.tuned.posterior, data) for each in members), weights)
    held_out = pooled(np.array([each.held_out for each in members]), weights)
    return FitResult(
        cross_validated(mixture, held_out, Covariance(found.model.compiled, found.theta)),
        {source: described(found)._replace(members=listed)},
        found.log_likelihood + scale.log_jacobian,
        found.evidence + scale.log_jacobian,
    )


def _weighed(entrants: list[_Candidate], y: Array) -> tuple[list[_Candidate], Array]:
    """Those that deserve a place, the heaviest first, and their weights."""
    weights = _weights(np.array([each.held_out for each in entrants]), y)
    smooth = np.array([each.is_first for each in entrants])
    gated = sum(weight for each, weight in zip(entrants, weights, strict=True) if has_regimes(each.tuned.model))
    if smooth.any():
        weights[smooth.argmax()] = max(weights[smooth.argmax()], _SMOOTH_WEIGHT * gated)
    kept = [at for at in np.argsort(-weights, kind="stable") if weights[at] >= _LEAST_WEIGHT]
    return [entrants[at] for at in kept], weights[kept] / weights[kept].sum()


def _without_outliers(spec: ModelSpec, data: Dataset) -> tuple[Dataset, list[Scale]]:
    """The rows to keep, and each transform's first fit to them. An outlier must be one under every transform."""
    scales = [Scale.of(spec, transform, data) for transform in candidates(spec, data.y)]
    if not spec.sources[data.source[0]].checks_outliers:
        return data, scales
    is_kept = np.zeros(len(data), dtype=bool)
    for scale in scales:
        is_kept |= np.isin(data.row, without_outliers(scale.first).data.row)  # type: ignore[arg-type]
        if is_kept.all():
            return data, scales
    data = data.take(is_kept)
    return data, [Scale.of(spec, transform, data) for transform in candidates(spec, data.y)]


def _unlike_models(first: Tuned, tried: list[Tuned]) -> Iterator[Tuned]:
    """The search's winner, and models that go wrong in other ways."""
    domain = first.model.domain
    warped = next(
        (each for each in tried if each.model.positions("bend") and len(each.model.kernel.leaves()) == 1), first
    )
    yield from dict.fromkeys([tried[0], first, warped])

    def model(kernel: Kernel, mean: str = "constant") -> Model:
        return replace(first.model, kernel=kernel, mean=mean)

    rough = model(Exponential())
    yield tune(rough, first.data, start=first.start_for(rough))
    # With few rows for each input, relevance is easily learned wrong. This one keeps all inputs about equal.
    long_scales = [2 * scale for scale in priors.typical_length_scales(domain.inputs)]
    yield tune(model(Matern52(Prior(long_scales, 0.5)), "linear"), first.data)
    varying = [each for each in domain.inputs if each.varies]
    if 1 < len(varying) <= MOST_ADDITIVE_INPUTS:
        share = Prior(domain.output_variance / len(varying), 2.0)
        interactions = Matern52(Prior(long_scales, 1.0), variance=Prior(0.1 * domain.output_variance, 2.0))
        additive = sum((Matern52(columns=[each.name], variance=share) for each in varying), start=interactions)
        yield tune(model(additive), first.data)
    if regimes := two_regimes(first):
        yield regimes


def _folds(inputs: tuple[Input, ...], data: Dataset) -> list[_Fold]:
    """On a grid every new point lies between the levels, so whole inner levels are held out there."""
    levels = [np.unique(point_keys(data.X[:, each.columns]), return_inverse=True)[1] for each in inputs]
    counts = [int(codes.max()) + 1 for codes in levels]
    if sum(count > 1 for count in counts) > 1 and len(np.unique(point_keys(data.X))) >= _FULL_GRID * math.prod(counts):
        folds = []
        for each in (each for each in inputs if not each.categories):
            values = data.X[:, each.column]
            inner = np.unique(values)[1:-1]
            middle_first = np.argsort(np.abs(np.arange(len(inner)) - (len(inner) - 1) / 2), kind="stable")
            folds += [(rank, _Fold(values == inner[at], is_level=True)) for rank, at in enumerate(middle_first)]
        if folds:
            return [fold for _, fold in sorted(folds, key=lambda pair: pair[0])[:_FOLDS]]
    return [_Fold(np.arange(len(data)) % _FOLDS == fold, is_level=False) for fold in range(_FOLDS)]


def _held_out(tuned: Tuned, folds: list[_Fold]) -> Array | None:
    """Each row's moments given the other rows, at hyperparameters that were tuned without its fold.

    A row that no fold holds gets plain leave-one-out. None if a fold cannot be factorised.
    """
    model, data = tuned.model, tuned.data
    moments = np.array(tuned.posterior.leave_one_out())
    try:
        for rows, is_level in folds:
            without = tune(model, data.take(~rows), start=tuned.theta)
            if is_level:
                moments[:, rows] = without.posterior.predict(data.take(rows), noisy=True)
                continue
            with threads_for(len(data)):
                moments[:, rows] = ExactLikelihood(model.compiled, data).posterior(without.theta).leave_one_out(rows)
    except InputError:
        return None
    return moments


def _crps(moments: Array, y: Array) -> tuple[Array, Array, Array]:
    """Of normal predictions, for each row; with its derivatives in the mean and in the variance."""
    std = np.sqrt(moments[..., 1, :]) + 1e-150
    z = np.clip((y - moments[..., 0, :]) / std, -1e100, 1e100)
    by_mean, by_std = 1 - 2 * ndtr(z), (math.sqrt(2) * np.exp(-0.5 * z * z) - 1) / math.sqrt(math.pi)
    return std * (by_std - z * by_mean), by_mean, by_std / (2 * std)


def _weights(held_out: Array, y: Array) -> Array:
    """From the candidates' (candidates, 2, rows) held-out moments, by mirror descent with an adaptive step."""
    best_alone = _crps(held_out, y)[0].mean(axis=1).min() or 1.0

    def loss_and_gradient(logits: Array) -> tuple[float, Array]:
        weights = softmax(logits)
        mixed = pooled(held_out, weights)
        scores, by_mean, by_variance = _crps(mixed, y)
        deviations = held_out[:, 0] - mixed[0]
        gradient = (deviations * by_mean + (held_out[:, 1] + deviations**2) * by_variance).mean(axis=1) / best_alone
        penalty = np.log(len(weights) * weights + 1e-300) / len(y)
        return scores.mean() / best_alone + weights @ penalty, gradient + penalty

    logits, step = np.zeros(len(held_out)), 1.0
    loss, gradient = loss_and_gradient(logits)
    for _ in range(_WEIGHT_STEPS):
        # A hopeless candidate's gradient is huge, and must not set the step for the others.
        trial = logits - step * np.arcsinh(gradient - softmax(logits) @ gradient)
        trial_loss, trial_gradient = loss_and_gradient(trial)
        if trial_loss < loss:
            logits, loss, gradient, step = trial, trial_loss, trial_gradient, 1.5 * step
        else:
            step /= 3
    return softmax(logits)
