"""One Matérn 5/2 kernel with learned noise, beside gpflash."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from scipy.linalg import lapack

import gpfuse as gf
from benchmarks import functions, peers
from benchmarks.harness import geometric_mean, relative_error, show, split_table, timed
from gpfuse.kernels import Matern52
from gpfuse.solvers.exact import ExactLikelihood


def drawn(function, inputs, noise, rows, seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.random((rows, inputs)), rng.random((2000, inputs))
    truth = function(Z)
    y = (function(X) - truth.mean()) / truth.std() + noise * rng.normal(size=rows)
    return X, y, Z, (truth - truth.mean()) / truth.std()


def _fit(X, y):
    return gf.GP(Matern52()).fit(X, y)


def _compared(name, problem, seeds):
    results = []
    for seed in range(seeds):
        X, y, Z, truth = problem(seed)
        repeats = 20 if len(y) < 100 else 3 if len(y) < 500 else 1
        (ours, gp), (theirs, peer) = timed(partial(_fit, X, y), repeats), timed(partial(peers.gpflash, X, y), repeats)
        results.append((ours, theirs, relative_error(gp.predict(Z), truth) / relative_error(peer(Z)[0], truth)))
    ours, theirs, error = map(geometric_mean, zip(*results, strict=True))
    return {
        "Data": name,
        "Rows": len(y),
        "gpfuse, s": ours,
        "gpflash, s": theirs,
        "Speed-up": theirs / ours,
        "Error ratio": error,
    }


def _step_over_lapack(rows):
    exact = _fit(*drawn(functions.hartmann, 6, 0.1, rows, 0)[:2]).fitted_.outputs[0].posterior.inner
    likelihood, matrix = ExactLikelihood(exact.model, exact.data, may_estimate=True), np.eye(rows) + 0.1

    def bare(work):
        lapack.dpotri(lapack.dpotrf(work.T, overwrite_a=True, clean=False)[0], overwrite_c=True)

    step = timed(lambda: likelihood.derivatives(exact.theta.copy()), 6)[0]  # a copy, so that it factorises afresh
    return step / min(timed(partial(bare, matrix.copy()))[0] for _ in range(6))


def _start_up():
    script = (
        "import numpy as np, gpfuse as gf; X = np.random.rand(50, 3); gf.GP().fit(X, X[:, 0] ** 2).predict(X, True)"
    )
    with tempfile.TemporaryDirectory() as cache:
        call = partial(
            subprocess.run, [sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        return timed(call)[0], timed(call, 3)[0]


def run(data):
    _fit(*drawn(functions.hartmann, 6, 0.1, 50, 0)[:2])
    noisy, exact = partial(drawn, functions.hartmann, 6, 0.1), partial(drawn, functions.borehole, 8, 0)
    rows = [
        _compared("Hartmann 6, noisy", partial(noisy, n), seeds)
        for n, seeds in ((50, 10), (300, 5), (1000, 5), (3000, 3))
    ]
    rows += [_compared("Borehole, exact", partial(exact, n), 3) for n in (50, 300, 1000)]
    for name in ("yacht", "energy", "concrete", "airfoil_self_noise") if data else ():
        rows.append(_compared(name, partial(split_table, data / f"{name}.csv"), 10 if name == "yacht" else 3))
    show("Fitting one kernel", rows)

    X, y, _, _ = noisy(1000, 0)
    Z, gp, peer = np.random.default_rng(1).random((5000, 6)), _fit(X, y), peers.gpflash(X, y)
    ours, theirs = timed(lambda: gp.predict(Z, return_std=True), 7)[0], timed(lambda: peer(Z), 7)[0]
    first, later = _start_up()
    figures = {
        "Mean and std at 5,000 points from 1,000 rows: speed-up over gpflash": theirs / ours,
        "One likelihood step over bare potrf + potri, 1,000 rows": _step_over_lapack(1000),
        "One likelihood step over bare potrf + potri, 3,000 rows": _step_over_lapack(3000),
        "A script that fits and predicts, first run ever, s": first,
        "The same script later, s": later,
    }
    show("Other figures", [{"What": name, "Figure": figure} for name, figure in figures.items()])
