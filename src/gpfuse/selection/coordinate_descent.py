"""The optimiser that needs no gradient, and so serves any metric."""

from dataclasses import dataclass

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.likelihood import ExactLikelihood
from gpfuse.inference.model import Data, Model
from gpfuse.numerics.threads import threads_for
from gpfuse.selection.metrics import metric_named, split

# Moves of the other parameters shift this one's optimum, so its scan must not close entirely.
_LEAST_REACH = 0.15


@dataclass(frozen=True)
class CoordinateDescent:
    """Pick a parameter at random, try `scan` values around it, keep the best, and repeat.

    It stops after `budget` evaluations of `metric`: "log_likelihood", "leave_one_out", or the summed
    "error" or "variance" on a fifth of the rows that is held out.
    """

    metric: str = "log_likelihood"
    budget: int = 200
    scan: int = 6

    def run(self, model: Model, data: Data, rng: np.random.Generator) -> tuple[Array, Array]:
        """The best θ, and the best score so far after each evaluation."""
        if self.budget < 1 or self.scan < 2:
            raise InputError("CoordinateDescent needs a budget of at least 1 and a scan of at least 2.")
        metric, space = metric_named(self.metric), model.space
        training, held = split(data, rng) if metric.needs_held_out else (data, data)
        likelihood = ExactLikelihood(model, training)

        def loss_at(theta: Array) -> float:
            feasible = np.isfinite(likelihood.loss(theta))
            return metric.loss(metric.score(ExactPosterior.of(likelihood, theta), held)) if feasible else np.inf

        with threads_for(len(data)):
            best, free, reach = space.start, np.flatnonzero(space.lower < space.upper), space.spread.copy()
            trace = [loss_at(best)]
            while len(free) and len(trace) < self.budget:
                progress.report(f"coordinate descent, evaluation {len(trace)} of {self.budget}")
                at = rng.choice(free)
                middle = best[at]
                for offset in np.linspace(-1, 1, self.scan)[: self.budget - len(trace)]:
                    trial = best.copy()
                    trial[at] = np.clip(middle + offset * reach[at], space.lower[at], space.upper[at])
                    if (loss := loss_at(trial)) < trace[-1]:
                        best = trial
                    trace.append(min(trace[-1], loss))
                # The next scan of this parameter spans twice the move, or closes in if there was none.
                reach[at] = min(max(2 * abs(best[at] - middle), 0.4 * reach[at], _LEAST_REACH), 2 * space.spread[at])
        return best, np.array([metric.loss(loss) for loss in trace])
