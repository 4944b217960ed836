"""A study in one call, in the manner of `scipy.optimize`."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from gpfuse.errors import InputError
from gpfuse.study.study import Study
from gpfuse.study.trial import PENDING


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
    """Minimise f(x), or f(x, source) if `sources` are given, within `budget` runs or units of cost.

    `bounds` has a (low, high), `Real`, `Integer` or list of categories for each input; constraints call them
    x0, x1, …. The rows of `x0` are run first, as far as the budget goes, unless their values are given as `y0`.
    `workers` and `executor` go to `Study.run`, and `options` to `Study`.
    The result has `x`, `fun`, `nfev`, `success`, `message` and the `study`.
    """
    if isinstance(bounds, Bounds):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    if not isinstance(bounds, list | tuple | np.ndarray):
        raise InputError("bounds must be a list with a (low, high) for each input; for named inputs, use a Study.")
    if options.get("uncertain") is not None:
        raise InputError("minimize gives the best single run; for uncertain inputs, use a Study.")
    study = Study({f"x{at}": each for at, each in enumerate(bounds)}, random_state=random_state, **options)
    names, kind = list(study.space.dimensions), object if any(each.categories for each in study.space.inputs) else float

    def as_array(params: dict[str, Any]) -> np.ndarray:
        return np.array([params[name] for name in names], dtype=kind)

    starts: Any = [] if x0 is None else np.atleast_2d(np.asarray(x0, dtype=kind))
    if x0 is not None and (np.shape(starts)[1] != len(names) or (y0 is not None and np.size(y0) != len(starts))):
        raise InputError(f"x0 must have {len(names)} columns, and y0 one value for each of its rows.")
    with study.transaction():
        known = [trial.params for trial in study.trials]  # of a study that is being resumed
        for at, x in enumerate(starts):
            if (params := study.space.checked(dict(zip(names, x, strict=True)))) in known:
                continue
            if y0 is not None:
                study.add(params, np.ravel(y0)[at])
            else:
                study.enqueue(params)
    best = study.run(
        lambda params, *source: f(as_array(params), *source),
        budget,
        stop_at=stop_at,
        workers=workers,
        executor=executor,
    )
    trials, message = [trial for trial in study.trials if trial.state != PENDING], study.stop_reason
    if best is None:
        failures = [trial.reason for trial in trials if trial.reason]
        message = f"{message}, with no feasible run" + (
            f"; {len(failures)} failed, the last with {failures[-1]}" if failures else ""
        )
    x, fun = (None, np.nan) if best is None else (as_array(best.params), best.value)
    runs = len(trials) - (0 if y0 is None else len(starts))
    return OptimizeResult(x=x, fun=fun, nfev=runs, success=best is not None, message=message, study=study)
