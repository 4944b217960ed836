"""The search's models: one for the objective and one for each constraint, from the same `fit` as any other model.

They are fitted afresh for each proposal, so that a resumed search repeats itself. The spec is therefore a quick one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Input, Points
from gpfuse.fitting import FitResult, ModelSpec, SourceSpec, fit
from gpfuse.fitting.spec import Sampling
from gpfuse.inference import Effort
from gpfuse.kernels import Fixed, Gaussian, Kernel, Matern52, Noise, Prior, White
from gpfuse.kernels.noise import Known
from gpfuse.kernels.priors import ranges_of
from gpfuse.search.acquisitions import Acquisition, Context, Factor, Utility, acquisition_function, log_probability
from gpfuse.search.history import History
from gpfuse.solvers import Posterior

_SAMPLING = Sampling(Effort(population=32, moves=1), members=4, kernels=1)
# Hyperparameters are sampled until the target has this many runs, and this many more for each input.
_SAMPLED_RUNS, _SAMPLED_RUNS_PER_INPUT = 6, 2
# With more inputs, so few samples would be little more than draws from the prior.
_MOST_SAMPLED_INPUTS = 20
# The prior of a length scale: its median as a share of the space's diagonal, and its spread in e-folds. It is tighter
# than for regression, since an input that is written off early is never explored again.
_LENGTH_SCALE, _LENGTH_SCALE_SPREAD = 0.3, 1.0
# What separates two sources is usually this much smoother than either.
_SMOOTHER_DISCREPANCY = 5.0
# A length scale at which no two candidates are correlated.
_NUGGET_SCALE = 1e-9


def _kernels(inputs: tuple[Input, ...], is_table: bool, smoother: float = 1.0) -> list[Kernel]:
    share = smoother * _LENGTH_SCALE * len(inputs) ** 0.5
    scales = Prior([share * each for each in ranges_of(inputs)], _LENGTH_SCALE_SPREAD)
    if is_table:  # its columns rarely explain everything, and the rest is signal, not noise
        return [Matern52(scales) + Gaussian(Fixed(_NUGGET_SCALE))]
    return [Matern52(scales), Gaussian(scales)]


@dataclass(frozen=True)
class QuickSpec:
    """What the search assumes of every output. `for_quantity` completes it to a `ModelSpec`."""

    inputs: tuple[Input, ...]
    is_table: bool
    """Whether the points are the rows of a table of candidates."""
    may_take_logarithm: bool
    """Of the objective."""
    seed: int

    def for_quantity(self, history: History, quantity: int) -> ModelSpec:
        """Quantities are numbered as for `History.dataset`."""
        known_noise = history.noise(quantity)
        noise: Noise = White() if known_noise is None and not self.is_table else Known(known_noise or 0.0)
        runs = (history.done & history.of(history.target)).sum()
        is_sampled = runs <= _SAMPLED_RUNS + _SAMPLED_RUNS_PER_INPUT * len(self.inputs)
        is_sampled &= len(self.inputs) <= _MOST_SAMPLED_INPUTS
        kernel, *rivals = _kernels(self.inputs, self.is_table)
        source = SourceSpec(
            kernel,
            noise,
            hyperparameters="sample" if is_sampled else "point",
            outliers=False,
            solver="exact",
            seed=self.seed,
            rivals=tuple(rivals),
            discrepancy=_kernels(self.inputs, self.is_table, _SMOOTHER_DISCREPANCY)[-1],
            sampling=_SAMPLING,
        )
        has_stated_noise = (history.variances[:, quantity] > 0).any()  # which is in the output's own units
        return ModelSpec(
            self.inputs,
            (source,) * len(history.costs),
            structure="linear",
            transform=None,
            drops_useless_sources=True,
            may_take_logarithm=self.may_take_logarithm and quantity == 0 and not has_stated_noise,
        )

    def fitted(self, history: History, quantity: int) -> FitResult:
        return fit(self.for_quantity(history, quantity), history.dataset(quantity))


class Leaders(NamedTuple):
    """The runs that may be the answer, in the order of the objective's mean on the target."""

    X: Array
    source: np.ndarray
    means: Array


@dataclass(frozen=True, eq=False)
class SearchModels:
    """What is expected of a run, given every run so far. Each model is fitted when it is first needed.

    The history must have a finished run on the target.
    """

    spec: QuickSpec
    history: History

    def _fit(self, quantity: int) -> FitResult:
        return self.spec.fitted(self.history, quantity)

    @cached_property
    def objective(self) -> FitResult:
        """Its `sources` are those that proved useful."""
        return self._fit(0)

    @cached_property
    def constraints(self) -> list[Factor]:
        """The probability that each holds on the target."""
        fits, target = map(self._fit, range(1, 1 + self.history.margins.shape[1])), self.history.target
        return [
            Factor(each.posterior, log_probability, each.transform.forward(np.zeros(1))[0], target) for each in fits
        ]

    @property
    def unit(self) -> float:
        """What 1 in the model's values is in the objective's, near the best run."""
        if self.objective.transform.origin is None:
            return 1.0
        return float(np.exp(self.objective.posterior.data.y.min()))

    def on_target(self, X: Array) -> Points:
        return Points.at(X, self.history.target)

    def predict(self, X: Array) -> Array:
        """The objective's mean and variance on the target."""
        return self.objective.posterior.predict(self.on_target(X))

    def feasibility(self, X: Array) -> Array:
        """The probability that all the constraints hold."""
        return np.exp(Acquisition(self.constraints)(X))

    def is_probably_feasible(self, X: Array) -> np.ndarray:
        return self.feasibility(X) > 0.5

    def may_be_best(self, history: History) -> np.ndarray:
        """Which of these runs may be the answer: the target's feasible ones, and cheap ones that probably are."""
        rows = history.feasible & history.of(history.target)
        cheap = history.done & history.inside & ~history.of(history.target)
        if cheap.any():
            rows[cheap] = self.is_probably_feasible(history.X[cheap])
        return rows

    @cached_property
    def _on_useful_sources(self) -> np.ndarray:
        is_useful = np.array([source in self.objective.sources for source in range(len(self.history.costs))])
        return is_useful[self.history.source]

    @cached_property
    def leaders(self) -> Leaders:
        history = self.history
        rows = np.flatnonzero(self.may_be_best(history) & self._on_useful_sources)
        means = self.predict(history.X[rows])[0] if len(rows) else np.empty(0)
        order = np.argsort(means, kind="stable")
        return Leaders(history.X[rows[order]], history.source[rows[order]], means[order])

    @cached_property
    def believer(self) -> Posterior:
        """The kriging believer (Ginsbourger et al. 2010): unfinished runs are taken to have given the model's mean."""
        posterior, rows = self.objective.posterior, ~self.history.done & self._on_useful_sources
        if not rows.any():
            return posterior
        # They are believed exactly or, under noise, a whole batch would go to one spot.
        points = self.history.points(rows).changed(known_variance=np.zeros(rows.sum()))
        return posterior.condition(points.measured(posterior.predict_mean(points)))

    def best_with_pending(self, best: float) -> float:
        """The best value once the pending runs have come out as the model expects."""
        history = self.history
        X = history.X[~history.done & ~history.failed & history.inside & self._on_useful_sources]
        if not len(X):
            return best
        return float(self.predict(X)[0][self.is_probably_feasible(X)].min(initial=best))

    def feasibility_search(self) -> Acquisition:
        """The acquisition until a run is feasible."""
        unfinished = self.on_target(self.history.X[~self.history.done])
        return Acquisition([_taken_to_miss(each, unfinished) for each in self.constraints])

    def acquisition(
        self, choice: str | Utility, probes: Array, confirmed: bool, rng: np.random.Generator
    ) -> Acquisition:
        """Of a run on the target, before its odds of failing. Until a run is feasible, only feasibility counts.

        The run must beat the best `confirmed` run, or else the best that is predicted from any source.
        """
        history, means = self.history, self.leaders.means
        if confirmed:
            means = means[self.leaders.source == history.target]
        if not len(means):
            return self.feasibility_search()
        best = self.best_with_pending(means[0])
        function = acquisition_function(choice, Context(self.objective.posterior, self.on_target(probes), best, rng))
        return Acquisition([Factor(self.believer, function, best, history.target), *self.constraints])


def _taken_to_miss(constraint: Factor, unfinished: Points) -> Factor:
    """The constraint once these runs have broken it, so that the next one looks elsewhere."""
    if not len(unfinished):
        return constraint
    mean, variance = constraint.posterior.predict(unfinished)
    missed = unfinished.measured(np.maximum(mean, constraint.best + np.sqrt(variance)))
    return constraint._replace(posterior=constraint.posterior.condition(missed))
