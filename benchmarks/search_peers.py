"""The peers' optimisers, with their defaults. Each takes a first design and returns every value it saw."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import optimize

from benchmarks import functions as f
from benchmarks.harness import latin, remembered

FIRST_RUNS = 10
# function, inputs, runs, least value
DEVELOPMENT = {
    "Branin": (f.branin, 2, 35, 5 / (4 * np.pi)),
    "Hartmann 6": (f.hartmann, 6, 70, -3.32236801141551),
    "Ackley 5": (f.ackley, 5, 70, 0.0),
}
HELD_OUT = {
    "Six-hump camel": (f.camel, 2, 40, -1.031628453489877),
    "Hartmann 3": (f.hartmann, 3, 40, -3.86277978733266),
    "Rosenbrock 4": (f.rosenbrock, 4, 60, 0.0),
    "Levy 3": (f.levy, 3, 50, 0.0),
}


def egobox(function, X, runs, seed):
    import egobox

    optimizer = egobox.Egor([[0.0, 1.0]] * X.shape[1], x_doe=X)
    found = optimizer.minimize(lambda rows: function(rows)[:, None], max_iters=runs - len(X), seed=seed)
    return found.result.y_doe.ravel()


def optuna(function, X, runs, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names = [f"x{index}" for index in range(X.shape[1])]
    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=len(X), deterministic_objective=True)
    study = optuna.create_study(sampler=sampler)
    for row in X:
        study.enqueue_trial(dict(zip(names, row, strict=True)))
    study.optimize(lambda trial: function(np.array([[trial.suggest_float(n, 0, 1) for n in names]]))[0], runs)
    return np.array([trial.value for trial in study.trials])


def botorch(function, X, runs, seed):
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    bounds = torch.tensor([[0.0] * X.shape[1], [1.0] * X.shape[1]], dtype=torch.float64)
    while len(X) < runs:
        gains = torch.tensor(-function(X))[:, None]
        model = SingleTaskGP(torch.tensor(X), gains)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        point, _ = optimize_acqf(LogExpectedImprovement(model, gains.max()), bounds, 1, 10, 512)
        X = np.vstack([X, point.numpy()])
    return function(X)


class _Spent(Exception):
    pass


def _restarted(start_at, function, X, runs, seed):
    """A local method, from the first point of the design, and from a random one each time that it converges."""
    values, rng, start = [], np.random.default_rng([seed, 1]), X[0]

    def counted(x):
        if len(values) == runs:
            raise _Spent
        values.append(float(function(np.asarray(x)[None])[0]))
        return values[-1]

    with suppress(_Spent):
        while True:
            start_at(counted, 0.1 + 0.8 * start, {"seed": int(rng.integers(1, 2**31))})
            start = rng.random(len(start))
    return np.array(values)


def _cobyqa(function, start, _):
    options = {"initial_tr_radius": 0.2, "final_tr_radius": 1e-9}
    optimize.minimize(function, start, method="COBYQA", bounds=[(0, 1)] * len(start), options=options)


def _cma(name, function, start, options):
    import cma

    getattr(cma, name)(function, start, 0.2, options | {"bounds": [0, 1], "verbose": -9, "verb_log": 0})


cobyqa = partial(_restarted, _cobyqa)
lq_cma = partial(_restarted, partial(_cma, "fmin_lq_surr2"))
cma_es = partial(_restarted, partial(_cma, "fmin2"))

OPTIMISERS = {"egobox": egobox, "Optuna": optuna, "BoTorch": botorch}


def first_design(inputs, seed):
    return latin(FIRST_RUNS, inputs, np.random.default_rng(seed))


@remembered
def regret(optimiser, problem, seed):
    function, inputs, runs, least = (DEVELOPMENT | HELD_OUT)[problem]
    return OPTIMISERS[optimiser](function, first_design(inputs, seed), runs, seed).min() - least
