"""Predictions, suggestions and times of this checkout beside another's, to hold them through a change.

    git worktree add ../before main
    .venv/bin/python -m benchmarks.regression ../before/src [--times] [--only WORDS]

Each checkout runs in a process of its own. They take turns, so that both see the same load on the machine.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

_TURNS, _SECONDS_A_TURN = 5, 0.06


def _use(source):
    sys.path.insert(0, str(source))


def _cases():
    from benchmarks import regression_cases  # only once the checkout has been chosen

    return regression_cases


def _names():
    return list(_cases().MODELS), list(_cases().STUDIES)


def _model_results(name):
    import gpfuse as gf

    model = _cases().MODELS[name]()
    X = _cases().points_for(model)
    mean, std = model.predict(X, return_std=True)
    held_mean, held_std = model.leave_one_out()
    # Each with the size against which a change in it is judged.
    return {
        "mean": (mean, std),
        "std": (std, std),
        "noisy std": (noisy := model.predict(X, return_std=True, noisy=True)[1], noisy),
        "covariance": (model.predict(X, return_cov=True)[1], std[:, None] * std),
        "gradient": (gradient := model.gradient(X), np.nanmax(np.abs(gradient))),
        "draws": (model.sample(X, 1)[:, 0], std),
        "leave-one-out": (np.array([held_mean, held_std]), held_std),
        "likelihood": (model.log_marginal_likelihood_, 1.0),
        "suggestions": (gf.suggest(model, 2).iloc[:, 0].to_numpy(), 1.0),
    }


def _study_results(name):
    trial = _cases().STUDIES[name]().ask()
    return {"next run": (np.array([trial.params["a"], np.log10(trial.params["b"]) / 2, trial.source == "x"]), 1.0)}


@cache
def _timed_calls():
    folder, cases = tempfile.TemporaryDirectory(), _cases()
    calls = {f"fit: {name}": fit for name, fit in cases.MODELS.items()}
    calls |= {f"five asks: {name}": partial(lambda make: make().ask(5), make) for name, make in cases.STUDIES.items()}
    return calls | dict(cases.jobs(Path(folder.name))), folder


def _timed_names():
    return list(_timed_calls()[0])


def _least_seconds(name):
    call, least, end = _timed_calls()[0][name], np.inf, time.perf_counter() + _SECONDS_A_TURN
    while least == np.inf or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        least = min(least, time.perf_counter() - start)
    return least


def _compare_results(checkouts, only):
    models, studies = checkouts[0].submit(_names).result()
    for record, names in ((_model_results, models), (_study_results, studies)):
        for name in (name for name in names if only in name):
            before, after = (each.result() for each in [checkout.submit(record, name) for checkout in checkouts])
            changes = {key: np.nanmax(np.abs(after[key][0] - old) / size) for key, (old, size) in before.items()}
            worst = max(changes, key=changes.get)
            print(f"{name:34} largest change {changes[worst]:8.1e}" + (f" in {worst}" if changes[worst] else ""))


def _compare_times(checkouts, only):
    names, _ = (each.result() for each in [checkout.submit(_timed_names) for checkout in checkouts])
    for name in (name for name in names if only in name):
        turns = [[checkout.submit(_least_seconds, name).result() for checkout in checkouts] for _ in range(_TURNS)]
        before, after = np.min(turns, axis=0)
        print(f"{name:46} {before:9.3g} s {after:9.3g} s {after / before:6.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("before", type=Path, help="the src folder of the other checkout")
    parser.add_argument("--times", action="store_true", help="compare times, and not results")
    parser.add_argument("--only", default="", help="only the cases with these words in their names")
    arguments = parser.parse_args()
    process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), _use)
    with process((arguments.before,)) as before, process((Path(__file__).parent.parent / "src",)) as after:
        (_compare_times if arguments.times else _compare_results)([before, after], arguments.only)
