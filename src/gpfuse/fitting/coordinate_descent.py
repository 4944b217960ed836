"""Randomised coordinate descent: the optimiser that needs no gradient, and so serves any metric."""

from dataclasses import dataclass

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.data import Dataset
from gpfuse.errors import InputError
from gpfuse.fitting.metrics import metric_named, split
from gpfuse.kernels.model import Model
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers.exact import ExactLikelihood

# Moves of the other parameters shift this one's optimum, so its scan must not close entirely.
_LEAST_REACH = 0.15


@dataclass(frozen=True)
class CoordinateDescent:
    """Pick a parameter at random, try `scan` values around it, keep the best, and repeat.

    Parameters
    ----------
    metric : str, default "log_likelihood"
        Or "leave_one_out"; or the summed "error" or "variance" on a fifth of the rows that is held out.
    budget : int, default 200
        The number of times that the metric is evaluated.
    scan : int, default 6
        The values that are tried each time.

    Examples
    --------
    >>> from gpfuse import GP, kernels
    >>> gp = GP(kernels.Matern52(), optimizer=CoordinateDescent("leave_one_out", budget=100))
    """

    metric: str = "log_likelihood"
    budget: int = 200
    scan: int = 6

    def run(self, model: Model, data: Dataset, rng: np.random.Generator) -> tuple[Array, Array]:
        """The best θ, and the best score so far after each evaluation."""
        if self.budget < 1 or self.scan < 2:
            raise InputError("CoordinateDescent needs a budget of at least 1 and a scan of at least 2.")
        metric, hyperprior = metric_named(self.metric), model.hyperprior
        training, held_out = split(data, rng) if metric.needs_held_out else (data, data)
        likelihood = ExactLikelihood(model.compiled, training)

        def loss_at(theta: Array) -> float:
            loss = likelihood.loss(theta)
            if not np.isfinite(loss):
                return np.inf
            return metric.loss(metric.score(likelihood.posterior(theta), -loss, held_out))

        with threads_for(len(data)):
            best, reach = hyperprior.start, hyperprior.spread.copy()
            free = np.flatnonzero(hyperprior.is_free)
            trace = [loss_at(best)]
            while len(free) and len(trace) < self.budget:
                progress.report(f"coordinate descent, evaluation {len(trace)} of {self.budget}")
                at = rng.choice(free)
                middle = best[at]
                for offset in np.linspace(-1, 1, self.scan)[: self.budget - len(trace)]:
                    trial = best.copy()
                    trial[at] = np.clip(middle + offset * reach[at], hyperprior.lower[at], hyperprior.upper[at])
                    if (loss := loss_at(trial)) < trace[-1]:
                        best = trial
                    trace.append(min(trace[-1], loss))
                # The next scan of this parameter spans twice the move, or closes in if there was none.
                reach[at] = min(
                    max(2 * abs(best[at] - middle), 0.4 * reach[at], _LEAST_REACH), 2 * hyperprior.spread[at]
                )
        return best, np.array([metric.loss(loss) for loss in trace])
