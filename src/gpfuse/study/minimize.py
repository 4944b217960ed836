"""A study in one call, in the manner of `scipy.optimize`."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from gpfuse.errors import InputError
from gpfuse.intervals import Z95
from gpfuse.search.dimensions import Category, Ordered
from gpfuse.search.space import Params
from gpfuse.study.answers import noisy_answer
from gpfuse.study.simulators import OfVector
from gpfuse.study.study import Study
from gpfuse.study.trial import PENDING, Prediction, Trial


def _is_row(given: object) -> bool:
    return isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)


def _starting_points(study: Study, x0: Any) -> list[Params]:
    """From one point or a list of points. A choice may itself be a tuple, so NumPy cannot tell their shape."""
    names = list(study.space.dimensions)

    def checked(point: Any) -> Params:
        values = list(point) if _is_row(point) else [point]
        if len(values) != len(names):
            raise InputError(f"x0 must have {len(names)} columns, and y0 one value for each of its rows.")
        return study.space.checked(dict(zip(names, values, strict=True)))

    if hasattr(x0, "__array__"):
        x0 = np.asarray(x0).tolist()
    try:
        return [checked(x0)]
    except InputError:
        if not (_is_row(x0) and len(x0) and all(map(_is_row, x0))):
            raise
    return [checked(point) for point in x0]


def _start_from(study: Study, starts: list[Params], y0: Any) -> None:
    if y0 is not None and np.size(y0) != len(starts):
        raise InputError(f"y0 must have one value for each of the {len(starts)} rows of x0.")
    with study.transaction():
        known = [trial.params for trial in study.trials]  # of a study that is being resumed
        for at, params in enumerate(starts):
            if params in known:
                continue
            if y0 is None:
                study.enqueue(params)
            else:
                study.add(params, np.ravel(y0)[at])


def _answer(study: Study) -> tuple[Prediction | None, bool]:
    """An exact run has no uncertainty. The flag says whether the runs are noisy."""
    noisy, best = noisy_answer(study.state, shown_only=True), study.best
    if noisy and (noisy.predicted or study.goal.limits):
        return noisy.predicted, True
    if best is None or best.value is None:
        return None, False
    return Prediction(best.params, best.value, np.nan if noisy else 0.0), False


def _message(study: Study, ended: list[Trial], answer: Prediction | None, is_noisy: bool) -> str:
    if answer is not None:
        return str(study.stop_reason) + ("; the runs are noisy, so x and fun are the model's" if is_noisy else "")
    message = f"{study.stop_reason}, with no {'point that is likely to be feasible' if is_noisy else 'feasible run'}"
    if failures := [trial.reason for trial in ended if trial.reason]:
        message += f"; {len(failures)} failed, the last with {failures[-1]}"
    return message


def minimize(
    f: Callable[..., Any],
    bounds: Any,
    budget: float = 60,
    random_state: Any = 0,
    *,
    x0: Any = None,
    y0: Any = None,
    stop_at: float | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> OptimizeResult:
    """Minimise an expensive function of a vector.

    Parameters
    ----------
    f : function
        f(x), or f(x, source) if `sources` are given. `x` is an array with a value for each input.
    bounds : list or scipy.optimize.Bounds
        A (low, high), `Real`, `Integer` or list of choices for each input. Constraints call the inputs x0, x1, ….
    budget : float, default 60
        The number of runs, or with sources their total cost.
    random_state : int, default 0
        The same seed gives the same runs.
    x0 : array of shape (inputs,) or (points, inputs), optional
        Points that are run first, as far as the budget goes. One outside the bounds is never the answer.
    y0 : array of shape (points,), optional
        The values at `x0`, if they are known. Those points are then neither run nor charged.
    stop_at, workers, executor : optional
        As for `Study.run`.
    **options
        As for `Study`, such as `constraints`, `noise`, `sources` and `path`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        The best run's `x` and `fun`, the number of runs `nfev`, `success`, `message`, and the `study`. If noise is
        stated, or a repeated run shows it, `x` and `fun` are the model's answer. `std` is the standard deviation of
        `fun`, and `interval` its 95% interval; for exact runs they have no width.

    Examples
    --------
    >>> import gpfuse as gf
    >>> result = gf.minimize(lambda x: (x[0] - 0.3) ** 2, [(0, 1)], budget=15)
    >>> print(result.x.round(2))
    [0.3]
    """
    if isinstance(bounds, Bounds):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    if not isinstance(bounds, list | tuple | np.ndarray):
        raise InputError("bounds must be a list with a (low, high) for each input; for named inputs, use a Study.")
    if options.get("uncertain") is not None:
        raise InputError("minimize gives the best single run; for uncertain inputs, use a Study.")
    study = Study({f"x{at}": each for at, each in enumerate(bounds)}, random_state=random_state, **options)
    has_choices = any(isinstance(kind, Category | Ordered) for kind in study.space.dimensions.values())
    simulate = OfVector(f, tuple(study.space.dimensions), object if has_choices else float)
    starts = [] if x0 is None else _starting_points(study, x0)
    _start_from(study, starts, y0)
    study.run(simulate, budget, stop_at=stop_at, workers=workers, executor=executor)

    best, is_noisy = _answer(study)
    fun, std = (np.nan, np.nan) if best is None else (best.value, best.std)
    ended = [trial for trial in study.trials if trial.state != PENDING]
    return OptimizeResult(
        x=None if best is None else simulate.vector(best.params),
        fun=fun,
        std=std,
        interval=(fun - Z95 * std, fun + Z95 * std),
        nfev=len(ended) - (0 if y0 is None else len(starts)),
        success=best is not None,
        message=_message(study, ended, best, is_noisy),
        study=study,
    )
