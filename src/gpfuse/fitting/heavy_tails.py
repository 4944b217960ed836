"""Student-t noise, as Gaussian noise with a variance of its own for each row.

A Student-t variable of scale σ and ν degrees of freedom is normal with a variance s that is inverse-gamma(ν/2, νσ²/2).
Let r be a row's leave-one-out error, and v the function's variance there without the row. As in expectation
propagation (Jylänki, Vanhatalo and Vehtari 2011), the row gets the one variance S that moves the mean as far as the
Student-t likelihood would:

    1 / (v + S) = E[1 / (v + s) | r].

σ and ν maximise the probability of those errors. Fits and these updates alternate.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax, stdtrit

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.data import Dataset, Points
from gpfuse.fitting.spec import FitResult, ModelSpec
from gpfuse.kernels import Noise, StudentT, White
from gpfuse.kernels.noise import Known
from gpfuse.solvers import Posterior
from gpfuse.solvers.offset import median
from gpfuse.solvers.repeats import GroupedPosterior

_DEGREES_OF_FREEDOM = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0, 20.0)
# The grid of log s has this step, and starts at this share of the output's variance.
_GRID_STEP, _LEAST_VARIANCE = 0.25, 1e-14
_CHUNK_ROWS = 2000
# A few leave-one-out errors cannot tell a small noise from none, so log σ² has a prior about the fit's own estimate.
_SCALE_SPREAD = 1.0
# A row is wild if its S is this many times σ². The other rows' noise is learned with the kernel until these are found.
_WILD, _MOST_ROUNDS = 8.0, 4
# Updates at fixed hyperparameters, after each fit.
_UPDATES = 3
# In spreads of the output. A greater error would set the scale of the kernel's priors.
_LARGEST_ERROR = 3.0
# A new measurement's noise is given as the normal one that has the same 95% interval.
_QUANTILE = 0.975

Fit = Callable[[ModelSpec, Dataset], FitResult]


class _Tails(NamedTuple):
    """One source's noise, and its rows' stand-ins."""

    scale: float
    degrees_of_freedom: float
    y: Array
    variances: Array
    log_probability: float
    """Of the leave-one-out errors."""


def has_heavy_tails(spec: ModelSpec) -> bool:
    return any(isinstance(each.noise, StudentT) for each in spec.sources)


def fit_heavy_tailed(spec: ModelSpec, data: Dataset, fit: Fit) -> FitResult:
    """`fit` knows only Gaussian noise. A row whose variance the user gave keeps it."""
    assert data.row is not None
    given = np.full(len(data), np.nan) if data.known_variance is None else data.known_variance
    free = {
        source: rows
        for source, each in enumerate(spec.sources)
        if isinstance(each.noise, StudentT) and len(rows := np.flatnonzero((data.source == source) & np.isnan(given)))
    }
    # Gross errors can swamp the first fit, and extreme values can be real, so both beginnings get their turn.
    data_with_gaps, clipped = data.changed(known_variance=given), data.y.copy()
    for rows in free.values():
        middle, reach = median(data.y[rows]), _LARGEST_ERROR * _spread(data.y[rows], data.y)
        clipped[rows] = np.clip(data.y[rows], middle - reach, middle + reach)
    starts = [data.y] if (clipped == data.y).all() else [data.y, clipped]
    found = [_weighted(spec, data_with_gaps, start, free, fit) for start in starts]
    weighted, tails = max(found, key=lambda pair: sum(each.log_probability for each in pair[1].values()))

    widths = {source: stdtrit(each.degrees_of_freedom, _QUANTILE) * each.scale for source, each in tails.items()}
    noises: dict[int, Noise] = {source: Known(float(width / ndtri(_QUANTILE))) for source, width in widths.items()}
    result = fit(_with_noises(spec, noises, is_final=True), weighted)
    described = dict(result.sources)
    for source, each in tails.items():
        described[source] = described[source]._replace(noise=StudentT(each.degrees_of_freedom))
    kept = data.take(np.isin(data.row, result.posterior.data.row))  # type: ignore[arg-type]
    return result._replace(posterior=GroupedPosterior(result.posterior, kept, kept.row), sources=described)  # type: ignore[arg-type]


def _weighted(
    spec: ModelSpec, data: Dataset, start: Array, free: dict[int, np.ndarray], fit: Fit
) -> tuple[Dataset, dict[int, _Tails]]:
    """The stand-ins for the `free` rows of each source, from a first fit to the values `start`."""
    assert data.known_variance is not None
    learning = _with_noises(spec, dict.fromkeys(free, White()), is_final=False)
    seen, was_wild = data.changed(y=start), np.zeros(len(data), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        progress.report("weighing the rows")
        weighted, tails = _settled(spec, fit(learning, seen).posterior, seen, data, free)
        assert weighted.known_variance is not None
        is_wild = np.zeros(len(data), dtype=bool)
        for source, rows in free.items():
            is_wild[rows] = tails[source].variances > _WILD * tails[source].scale ** 2
        if (is_wild == was_wild).all():
            break
        known = np.where(is_wild, weighted.known_variance, data.known_variance)
        seen, was_wild = data.changed(y=np.where(is_wild, weighted.y, data.y), known_variance=known), is_wild
    return weighted, tails


def _spread(y: Array, every: Array) -> float:
    """The standard deviation of normal values, by a measure that wild ones do not move; or that of every source's."""
    varying = [float(values.std()) for values in (y, every) if np.ptp(values)]
    return 1.5 * median(np.abs(y - median(y))) or next(iter(varying), abs(float(y[0])) or 1.0)


def _with_noises(spec: ModelSpec, noises: dict[int, Noise], is_final: bool) -> ModelSpec:
    """Until the final fit no row may go, since each needs its variance."""
    sources = [
        replace(each, noise=noises.get(source, each.noise), outliers=is_final and each.checks_outliers)
        for source, each in enumerate(spec.sources)
    ]
    return replace(spec, sources=tuple(sources))


def _settled(
    spec: ModelSpec, posterior: Posterior, seen: Dataset, data: Dataset, free: dict[int, np.ndarray]
) -> tuple[Dataset, dict[int, _Tails]]:
    """The stand-ins for the rows of `data`, at the hyperparameters of a posterior that has `seen` earlier ones."""
    assert data.row is not None and seen.known_variance is not None
    for update in range(_UPDATES):
        posterior = posterior.with_data(seen) if update else posterior
        order = np.argsort(posterior.data.row)[np.argsort(np.argsort(data.row))]  # type: ignore[arg-type]
        mean, variance = posterior.leave_one_out(order)
        variance = np.maximum(variance - posterior.noise(seen), 0.0)
        y, known, tails = data.y.copy(), np.array(seen.known_variance), {}
        for source, rows in free.items():
            noise = spec.sources[source].noise
            assert isinstance(noise, StudentT)
            [learned] = posterior.noise(Points.at(data.X[:1], source))
            spread = _spread(data.y[rows], data.y)
            tails[source] = _tails(noise, learned, spread, data.y[rows], mean[rows], variance[rows])
            y[rows], known[rows] = tails[source].y, tails[source].variances
        seen = data.changed(y=y, known_variance=known)
    return seen, tails


def _tails(noise: StudentT, learned: float, spread: float, y: Array, mean: Array, variance: Array) -> _Tails:
    """From the function's leave-one-out moments at one source's rows, and the noise variance that the fit `learned`."""
    errors, variance = (y - mean) / spread, variance / spread**2
    log_grid = np.arange(np.log(_LEAST_VARIANCE), np.log(100 * max((errors**2).max(), 1.0)), _GRID_STEP)

    def likelihoods(rows: slice) -> tuple[Array, Array]:
        """log p(r | s), and v + s, as (rows, grid)."""
        totals = variance[rows, None] + np.exp(log_grid)
        return -0.5 * (errors[rows, None] ** 2 / totals + np.log(totals)), totals

    sample = likelihoods(slice(0, None, 1 + len(y) // _CHUNK_ROWS))[0]
    freedoms = _DEGREES_OF_FREEDOM if noise.degrees_of_freedom is None else (noise.degrees_of_freedom,)
    log_ratios = log_grid[:, None] - log_grid  # of σ² to s
    log_priors = np.array([0.5 * freedom * (log_ratios - np.exp(log_ratios)) for freedom in freedoms])
    scores = np.log(softmax(log_priors, axis=2) @ softmax(sample, axis=1).T + 1e-300).sum(axis=2)
    scores -= np.abs(log_grid - np.log(learned / spread**2 + _LEAST_VARIANCE)) / _SCALE_SPREAD
    best = np.unravel_index(scores.argmax(), scores.shape)
    freedom, squared_scale = freedoms[best[0]], float(np.exp(log_grid[best[1]]))

    precisions = np.empty(len(y))
    for start in range(0, len(y), _CHUNK_ROWS):
        log_likelihoods, totals = likelihoods(rows := slice(start, start + _CHUNK_ROWS))
        precisions[rows] = (softmax(log_likelihoods + log_priors[best], axis=1) / totals).sum(axis=1)
    # A smaller error with a smaller variance pulls the mean just as far.
    shrink = _LARGEST_ERROR / np.maximum(np.abs(errors), _LARGEST_ERROR)
    variances = np.maximum(shrink / precisions - variance, squared_scale / 2)
    # Those weights average 1/σ², but a row's Fisher information is less, and the error bars depend on that.
    variances *= (freedom + 3) / (freedom + 1)
    log_probability = float(scores.max() + logsumexp(sample, axis=1).sum())
    stand_ins = mean + spread * shrink * errors
    return _Tails(spread * squared_scale**0.5, freedom, stand_ins, spread**2 * variances, log_probability)
