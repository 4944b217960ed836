"""Active learning: how much of a model's variance on the target each run would remove.

A run at x removes cov(f(r), y(x))² / var y(x) from the variance at a point r, whatever its result. "variance" takes r
to be x itself (MacKay 1992), and "integrated_variance" averages over the space (Cohn 1996).
"""

from collections.abc import Iterator

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.data import Points
from gpfuse.fitting import FitResult, ModelSpec, SourceSpec, fit
from gpfuse.kernels import Matern52
from gpfuse.kernels.noise import Known
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates
from gpfuse.search.angles import with_angles
from gpfuse.search.failures import success_odds
from gpfuse.search.history import History, Proposal
from gpfuse.search.space import Space
from gpfuse.solvers import Posterior

METHODS = ("integrated_variance", "variance")
CANDIDATES, _REFERENCE_POINTS = 600, 250
# These bound the memory: the runs in one covariance matrix, and those whose covariances are kept up to date.
_BLOCK, _MOST_FOLLOWED_RUNS = 256, 4000
# Where a source is known this much better than elsewhere, its correlations are too fine to be trusted.
_TRUSTED_SHARE = 0.01
# As a share of the output's variance.
_LEAST_VARIANCE = 1e-12


def _blocks(points: Points, size: int) -> Iterator[Points]:
    return (points.take(slice(start, start + size)) for start in range(0, len(points), size))


class _Covariances:
    """Between the possible runs and the target's points that count. Taking a run updates them."""

    def __init__(self, posterior: Posterior, method: str, runs: Points, reference: Points) -> None:
        self._runs, self._reference, self._is_local = runs, reference, method == "variance"
        self._floor = _LEAST_VARIANCE * posterior.domain.output_variance
        self.typical_variance = posterior.predict(reference)[1].mean() + self._floor
        self._start_from(posterior)

    def _start_from(self, posterior: Posterior) -> None:
        self._posterior, blocks = posterior, list(_blocks(self._runs, _BLOCK))
        self._at_runs = [posterior.at(block) for block in blocks]
        if self._is_local:
            target = self._reference.source[0]
            self._at_target = [posterior.at(Points.at(block.X, target)) for block in blocks]
            pairs = zip(self._at_target, self._at_runs, strict=True)
            self._cross = np.concatenate([np.diag(target.covariance(runs)) for target, runs in pairs])[None]
        else:
            self._at_target = [posterior.at(self._reference)]
            self._cross = np.hstack([self._at_target[0].covariance(runs) for runs in self._at_runs])
        self._variance = np.hstack([runs.moments[1] for runs in self._at_runs])
        self._noise = posterior.noise(self._runs)
        self._cholesky_columns: list[Array] = []

    @property
    def _measured_variance(self) -> Array:
        return np.maximum(self._variance, 0.0) + self._noise + self._floor

    def reductions(self) -> Array:
        source = self._runs.source
        usual = np.bincount(source, np.maximum(self._variance, 0.0))[source] / np.bincount(source)[source]
        mean_square = np.einsum("ij,ij->j", self._cross, self._cross) / len(self._cross)
        return mean_square / (self._measured_variance + _TRUSTED_SHARE * usual)

    def take(self, run: int) -> None:
        """One step of a pivoted Cholesky factorisation, where the posterior allows that."""
        posterior, point = self._posterior, self._runs.take(slice(run, run + 1))
        if not posterior.has_fixed_covariances:
            self._start_from(posterior.condition(point.measured(posterior.predict_mean(point))))
            return
        taken = posterior.at(point)
        column = np.concatenate([each.covariance(taken)[:, 0] for each in (*self._at_runs, *self._at_target)])
        column -= sum(earlier * earlier[run] for earlier in self._cholesky_columns)
        column /= np.sqrt(self._measured_variance[run])
        of_runs, of_target = np.split(column, [len(self._runs)])
        self._cross -= of_target * of_runs if self._is_local else np.outer(of_target, of_runs)
        self._variance -= of_runs**2
        self._cholesky_columns.append(column)


def variance_reductions(posterior: Posterior, method: str, runs: Points, reference: Points) -> Array:
    """The target's variance that each run would remove: on average over `reference`, or at its own point."""
    blocks = _blocks(runs, _MOST_FOLLOWED_RUNS)
    return np.concatenate([_Covariances(posterior, method, block, reference).reductions() for block in blocks])


def _shortlist(posteriors: list[Posterior], method: str, runs: Points, weights: Array, reference: Points) -> Indices:
    """The best runs of a long table, which may all be alike, and an even sample of the rest."""
    if len(runs) <= _MOST_FOLLOWED_RUNS:
        return np.arange(len(runs))
    each = [variance_reductions(posterior, method, runs, reference) for posterior in posteriors]
    ranked = np.argsort(-weights * sum(own / (own.max() or 1.0) for own in each), kind="stable")
    half = _MOST_FOLLOWED_RUNS // 2
    return ranked[np.r_[:half, np.linspace(half, len(runs) - 1, half).astype(int)]]


def most_informative(
    posteriors: list[Posterior],
    method: str,
    runs: Points,
    weights: Array,
    reference: Points,
    count: int,
    pending: Points | None = None,
) -> Indices:
    """The indices of the best `count` runs, each given the `pending` ones and those before it.

    A run's weight is its odds of success over its cost.
    """
    with threads_for(posteriors[0].width):
        kept = _shortlist(posteriors, method, runs, weights, reference)
        followed = runs.take(kept) if pending is None else runs.take(kept).plus(pending)
        outputs = [_Covariances(posterior, method, followed, reference) for posterior in posteriors]
        chosen: list[int] = []
        not_yet_taken = list(range(len(kept), len(followed)))
        for _ in range(min(count, len(kept))):
            shares = np.zeros(len(kept))
            for output in outputs:
                for run in not_yet_taken:
                    output.take(run)
                shares += output.reductions()[: len(kept)] / output.typical_variance
            scores = weights[kept] * shares
            scores[chosen] = -1.0
            chosen.append(int(scores.argmax()))
            not_yet_taken = chosen[-1:]
    return kept[chosen]


def reference_points(X: Array, target: int, rng: np.random.Generator) -> Points:
    """The rows of X over which the target's variance is averaged."""
    return Points.at(rng.permutation(X)[:_REFERENCE_POINTS], target)


def on_sources(pools: dict[int, Array]) -> Points:
    """Each source's rows of X, one source after another."""
    return Points(np.vstack(list(pools.values())), np.repeat(list(pools), [len(X) for X in pools.values()]))


def _fit(space: Space, history: History, quantity: int, seed: int) -> FitResult:
    """Here the model is the product, so its spec is the default one."""
    noise, periods = history.noise(quantity), {each.name: 1.0 for each in space.angles}
    kernel = with_angles(Matern52(), space.inputs, periods) if periods else None
    spec = SourceSpec(kernel, None if noise is None else Known(noise), outliers=False, seed=seed)
    return fit(ModelSpec(space.inputs, (spec,) * len(history.costs)), history.dataset(quantity))


def propose(
    space: Space, history: History, method: str, affordable: list[int], seed: int, rng: np.random.Generator
) -> Proposal | None:
    """A learning study's next run. The history's margins hold any further outputs to learn, which count alike."""
    results = [_fit(space, history, quantity, seed) for quantity in range(1 + history.margins.shape[1])]
    sources = [source for source in results[0].sources if all(source in result.sources for result in results)]
    cloud = rng.permutation(candidates.scattered(space, CANDIDATES, rng))
    pools, weights = {}, []
    for source in sources:
        pool = cloud[candidates.is_new(space, cloud, history.X[history.of(source)])][:CANDIDATES]
        if source in affordable and len(pool):
            pools[source] = pool
            weights.append(np.exp(success_odds(space.inputs, history, source, rng)(pool)) / history.costs[source])
    if not pools:
        return None
    runs, reference = on_sources(pools), reference_points(cloud, history.target, rng)
    pending = history.points(~history.done & np.isin(history.source, sources))
    posteriors = [result.posterior for result in results]
    [best] = most_informative(posteriors, method, runs, np.concatenate(weights), reference, 1, pending)
    return Proposal(runs.X[best], int(runs.source[best]))
