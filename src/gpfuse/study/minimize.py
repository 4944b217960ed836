"""A study in one call, in the manner of `scipy.optimize`."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from gpfuse.errors import InputError
from gpfuse.intervals import Z95
from gpfuse.search.dimensions import Category, Ordered
from gpfuse.search.space import Params
from gpfuse.study.answers import noisy_answer
from gpfuse.study.front import confirmed_front, is_shown_noisy, predicted_front
from gpfuse.study.log import RunLog
from gpfuse.study.outcome import SOLE_OUTPUT
from gpfuse.study.simulators import OfVector, named_values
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


def _has_several_values(y0: Any, starts: list[Params]) -> bool:
    return len(starts) == 1 or np.shape(y0)[:-1] == (len(starts),)


def _start_from(study: Study, starts: list[Params], y0: Any) -> None:
    if y0 is not None and np.size(y0) != len(starts) and not _has_several_values(y0, starts):
        raise InputError(f"y0 must have one value, or one row of them, for each of the {len(starts)} rows of x0.")
    with study.transaction():
        known = [trial.params for trial in study.trials]  # of a study that is being resumed
        for at, params in enumerate(starts):
            if params in known:
                continue
            if y0 is None:
                study.enqueue(params)
            else:
                study.add(params, named_values(np.reshape(y0, (len(starts), -1))[at]))


class _MoreValues(Exception):
    """The function returns more values than its study has objectives."""


def _value_names(trials: list[Trial]) -> list[str]:
    """Those of the run that returned most, if any returned several values."""
    several = [list(each.outputs) for each in trials if "f1" in each.outputs and SOLE_OUTPUT not in each.outputs]
    return max(several, key=len, default=[])


def _stored_names(path: Any) -> list[str]:
    with closing(RunLog(path)) as log:
        return _value_names(log.trials())


def _with_all_objectives(study: Study, make: Callable[..., Study]) -> Study:
    """The same runs in a study of all the values that they have."""
    trials, due = study.trials, study.state.log.note("replicates_due")
    wider = make(minimize=_value_names(trials))
    wider.state.log.set_note("replicates_due", due)
    for trial in trials if wider.state.log.path is None else ():
        wider.state.log.write(trial)
    study.close()
    return wider


def _front_result(study: Study, vector: Callable[[Params], Any], given: int) -> OptimizeResult:
    is_shown = is_shown_noisy(study.state)
    front = predicted_front(study.state) if is_shown else confirmed_front(study.state)
    ended, found = [trial for trial in study.trials if trial.state != PENDING], bool(front.params)
    return OptimizeResult(
        x=np.array([vector(params) for params in front.params]).reshape(-1, len(study.space.dimensions)),
        fun=front.values,
        interval=(front.values, front.values) if front.intervals is None else tuple(front.intervals),
        knee=front.knee if found else None,
        nfev=len(ended) - given,
        success=found,
        message=_message(study, ended, found, is_shown),
        study=study,
    )


def _answer(study: Study) -> tuple[Prediction | None, bool]:
    """An exact run has no uncertainty. The flag says whether the runs are noisy."""
    noisy, best = noisy_answer(study.state, shown_only=True), study.best
    if noisy and (noisy.predicted or study.goal.limits):
        return noisy.predicted, True
    if best is None or best.value is None:
        return None, False
    return Prediction(best.params, best.value, np.nan if noisy else 0.0), False


def _message(study: Study, ended: list[Trial], has_answer: bool, is_noisy: bool) -> str:
    if has_answer:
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
        f(x), or f(x, source) if `sources` are given. `x` is an array with a value for each input. If it returns
        several numbers they are called f0, f1, …, and all are minimised unless `minimize` or `maximize` says otherwise.
    bounds : list or scipy.optimize.Bounds
        A (low, high), `Real`, `Integer` or list of choices for each input. Constraints call the inputs x0, x1, ….
    budget : float, default 60
        The number of runs, or with sources their total cost.
    random_state : int, default 0
        The same seed gives the same runs.
    x0 : array of shape (inputs,) or (points, inputs), optional
        Points that are run first, as far as the budget goes. One outside the bounds is never the answer.
    y0 : array of shape (points,) or (points, objectives), optional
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
        `fun`, and `interval` its 95% interval; for exact runs they have no width. With several objectives, `x` and
        `fun` have a row for each design of the front, `knee` is the row of the best balance, and there is no `std`.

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
    make = partial(Study, {f"x{at}": each for at, each in enumerate(bounds)}, random_state=random_state, **options)
    # How many values f returns is known only once it has run.
    is_open = all(options.get(aim) is None for aim in ("minimize", "maximize", "learn"))
    names = _stored_names(options["path"]) if is_open and options.get("path") is not None else []
    if is_open and not names and isinstance(noise := options.get("noise"), Mapping) and SOLE_OUTPUT not in noise:
        names = sorted(name for name in noise if re.fullmatch(r"f\d", str(name)))  # at least these
    study = make(minimize=names) if names else make()
    has_choices = any(isinstance(kind, Category | Ordered) for kind in study.space.dimensions.values())
    simulate = OfVector(f, tuple(study.space.dimensions), object if has_choices else float)
    starts = [] if x0 is None else _starting_points(study, x0)
    _start_from(study, starts, y0)
    given = 0 if y0 is None else len(starts)

    def check(trial: Trial) -> None:
        if is_open and len(_value_names([trial])) > len(study.goal.quantities):
            raise _MoreValues

    while True:
        try:
            for trial in study.trials:
                check(trial)
            each = replace(simulate, returns_several=study.goal.is_trade_off)
            study.run(each, budget, stop_at=stop_at, workers=workers, executor=executor, callback=check)
            break
        except _MoreValues:
            study = _with_all_objectives(study, make)
    if study.goal.is_trade_off:
        return _front_result(study, simulate.vector, given)

    best, is_noisy = _answer(study)
    fun, std = (np.nan, np.nan) if best is None else (best.value, best.std)
    ended = [trial for trial in study.trials if trial.state != PENDING]
    return OptimizeResult(
        x=None if best is None else simulate.vector(best.params),
        fun=fun,
        std=std,
        interval=(fun - Z95 * std, fun + Z95 * std),
        nfev=len(ended) - given,
        success=best is not None,
        message=_message(study, ended, best is not None, is_noisy),
        study=study,
    )
