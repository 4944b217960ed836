"""Where a source's runs fail. No penalty value is invented for them; only their places count."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.kernels.domain import Input, at_source
from gpfuse.search.acquisitions import log_probability
from gpfuse.search.candidates import gaps
from gpfuse.search.history import History
from gpfuse.search.surrogates import Beliefs, fit_surrogate
from gpfuse.search.worth import Criterion, Worth

_LABEL_NOISE = 0.2
# How much farther from a failure than from a success a point must be. It varies, or the search would stall
# at one spot on the edge of a failing region.
_CAUTION = 0.8, 1.8


def success_odds(inputs: tuple[Input, ...], history: History, source: int, rng: np.random.Generator) -> Worth:
    """A regression on ±1, and a veto on points near a failure and not near a success.

    The odds alone are too mild: nothing is ever learned of the objective where runs fail, so its promise
    there stays large enough to outweigh them. The veto shrinks as successes close in on a stray failure.
    """
    failed, done = history.of(source) & history.failed, history.of(source) & history.done
    if not failed.any() or not done.any():
        return Worth([])
    X, labels = at_source(history.X[failed | done], 0), 2.0 * failed[failed | done] - 1
    model = fit_surrogate(Beliefs(inputs, _LABEL_NOISE, False), X, labels, 0, rng)
    caution = rng.uniform(*_CAUTION)

    def veto(points: Array) -> np.ndarray:
        return gaps(points, history.X[failed]) < caution * gaps(points, history.X[done])

    return Worth([Criterion(model.posterior, log_probability, -model.offset, 0)], veto)
