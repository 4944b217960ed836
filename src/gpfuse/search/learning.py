"""Active learning: how much of a model's doubt about the target each run would remove."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.fidelity.stacked import Stacked
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import KNOWN_VARIANCE, SOURCE, at_source
from gpfuse.numerics.threads import threads_for

METHODS = ("integrated_variance", "variance")
CANDIDATES, _REFERENCE_POINTS = 600, 250
_BLOCK, _MOST_FOLLOWED_RUNS = 256, 4000
_TRUSTED_SHARE = 0.01


class _Doubt:
    """The covariances that give each run its worth. Taking a run changes them, whatever its result will be."""

    def __init__(self, posterior: Posterior, method: str, runs: Array, reference: Array) -> None:
        self._runs, self._reference, self._is_local = runs, reference, method == "variance"
        self._floor = 1e-12 * posterior.domain.output_variance
        self.typical_variance = posterior.predict(reference)[1].mean() + self._floor
        self._start_from(posterior)

    def _start_from(self, posterior: Posterior) -> None:
        self._posterior, runs, reference = posterior, self._runs, self._reference
        blocks = np.split(runs, range(_BLOCK, len(runs), _BLOCK))
        self._sites = [posterior.at(block) for block in blocks]
        if self._is_local:  # only the target at the run's own point counts
            self._watched = [posterior.at(at_source(block, int(reference[0, SOURCE]))) for block in blocks]
            pairs = zip(self._watched, self._sites, strict=True)
            self._shared = np.concatenate([np.diag(here.covariance(run)) for here, run in pairs])[None]
        else:
            watched = posterior.at(reference)
            self._watched, self._shared = [watched], np.hstack([watched.covariance(site) for site in self._sites])
        self._variance, self._noise = np.hstack([site.moments[1] for site in self._sites]), posterior.noise(runs)
        self._taken: list[Array] = []

    @property
    def _measured(self) -> Array:
        return np.maximum(self._variance, 0.0) + self._noise + self._floor

    def reductions(self) -> Array:
        # Where a source is already known far better than elsewhere, its correlations are too fine to be trusted.
        sources = self._runs[:, SOURCE].astype(int)
        usual = np.bincount(sources, np.maximum(self._variance, 0.0))[sources] / np.bincount(sources)[sources]
        doubt = self._measured + _TRUSTED_SHARE * usual
        return np.einsum("ij,ij->j", self._shared, self._shared) / (len(self._shared) * doubt)

    def take(self, run: int) -> None:
        point = self._runs[run, None]
        if isinstance(self._posterior, Stacked):  # not jointly Gaussian: doubt about ρ scales with the parent's
            self._start_from(self._posterior.condition(Data(point, self._posterior.predict_mean(point))))
            return
        site = self._posterior.at(point)
        column = np.concatenate([each.covariance(site)[:, 0] for each in (*self._sites, *self._watched)])
        column = (column - sum(earlier * earlier[run] for earlier in self._taken)) / np.sqrt(self._measured[run])
        of_runs, of_watched = np.split(column, [len(self._runs)])
        self._shared -= of_watched * of_runs if self._is_local else np.outer(of_watched, of_runs)
        self._variance -= of_runs**2
        self._taken.append(column)


def variance_reductions(posterior: Posterior, method: str, runs: Array, reference: Array) -> Array:
    """The target's variance that each run would remove: on average over `reference`, or at its own point."""
    parts = np.split(runs, range(_MOST_FOLLOWED_RUNS, len(runs), _MOST_FOLLOWED_RUNS))
    return np.concatenate([_Doubt(posterior, method, part, reference).reductions() for part in parts])


def _shortlist(posteriors: list[Posterior], method: str, runs: Array, worth: Array, reference: Array) -> np.ndarray:
    """The best runs of a long table, which may all be alike, and an even sample of the rest."""
    if len(runs) <= _MOST_FOLLOWED_RUNS:
        return np.arange(len(runs))
    each = [variance_reductions(posterior, method, runs, reference) for posterior in posteriors]
    ranked = np.argsort(-worth * sum(own / (own.max() or 1.0) for own in each), kind="stable")
    half = _MOST_FOLLOWED_RUNS // 2
    return ranked[np.r_[:half, np.linspace(half, len(runs) - 1, half).astype(int)]]


def most_informative(
    posteriors: list[Posterior], method: str, runs: Array, worth: Array, reference: Array, pending: Array, count: int
) -> np.ndarray:
    """The indices of the best `count` runs, each given the `pending` ones and those before it.

    A run is weighed by its `worth`: the odds of success over the cost.
    """
    with threads_for(posteriors[0].width):
        kept, chosen = _shortlist(posteriors, method, runs, worth, reference), list[int]()
        every, worth = np.vstack([runs[kept], pending]), worth[kept]
        every[:, KNOWN_VARIANCE] = np.nan
        doubts, fresh = (
            [_Doubt(each, method, every, reference) for each in posteriors],
            list(range(len(kept), len(every))),
        )
        for _ in range(min(count, len(kept))):
            for doubt in doubts:
                for run in fresh:
                    doubt.take(run)
            scores = worth * sum(doubt.reductions()[: len(kept)] / doubt.typical_variance for doubt in doubts)
            scores[chosen] = -1.0
            chosen += (fresh := [int(scores.argmax())])
    return kept[chosen]


def reference_points(X: Array, target: int, rng: np.random.Generator) -> Array:
    return at_source(rng.permutation(X)[:_REFERENCE_POINTS], target)
