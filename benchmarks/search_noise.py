"""Noisy searches: the true regret of the answer, beside the peers', from the same first designs.

Nobody is told the noise. BoTorch uses qLogNEI, and answers with the run that has the best posterior mean; Optuna uses
GPSampler, and answers with its best trial. A run of the crossed barrel is one of that design's three measurements at
random, and the truth is their mean.
"""

import numpy as np
import pandas as pd
from scipy import stats

import gpfuse as gf
from benchmarks import functions as f
from benchmarks.harness import latin, remembered, show, unit_cube

SEEDS, FIRST_RUNS = range(12), 10
BARREL, BARREL_RUNS = "Crossed barrel", 50
# function, inputs, runs, least value, the noise's standard deviation
FUNCTIONS = {
    "Branin": (f.branin, 2, 30, 5 / (4 * np.pi), 5.0),
    "Hartmann 6": (f.hartmann, 6, 50, -3.32236801141551, 0.15),
    "Ackley 3": (f.ackley, 3, 40, 0.0, 1.0),
}


class NoisyFunction:
    levels = None

    def __init__(self, name, seed):
        self.function, inputs, self.runs, self.least, self.noise = FUNCTIONS[name]
        self.rng = np.random.default_rng(seed)
        self.first = latin(FIRST_RUNS, inputs, self.rng)

    def measure(self, x):
        return self.function(np.array([x]))[0] + self.noise * self.rng.standard_normal()

    def regret(self, x):
        return self.function(np.array([x]))[0] - self.least


class Barrel:
    """The toughness of 600 printed structures (Gongora et al. 2020). They fill a grid, with gaps on one axis."""

    runs = BARREL_RUNS

    def __init__(self, table, seed):
        self.designs, design = np.unique(unit_cube(table[:, :-1]), axis=0, return_inverse=True)
        self.values = -table[np.argsort(design, kind="stable"), -1].reshape(len(self.designs), -1)
        self.levels = [np.unique(column) for column in self.designs.T]
        self.rng = np.random.default_rng(seed)
        self.first = self.rng.choice(self.designs, FIRST_RUNS, replace=False)

    def _nearest(self, x):
        return self.values[np.linalg.norm(self.designs - x, axis=1).argmin()]

    def measure(self, x):
        return self.rng.choice(self._nearest(x))

    def regret(self, x):
        return self._nearest(x).mean() - self.values.mean(axis=1).min()


def ours(problem, seed):
    names = [f"x{at}" for at in range(problem.first.shape[1])]
    inputs = pd.DataFrame(problem.designs, columns=names) if problem.levels else dict.fromkeys(names, (0.0, 1.0))
    study = gf.Study(inputs, random_state=seed, first_runs=FIRST_RUNS)
    for row in problem.first:
        study.enqueue(dict(zip(names, row, strict=True)))
    return list(study.run(lambda params: problem.measure(list(params.values())), problem.runs).params.values())


def botorch(problem, seed):
    import torch
    from botorch.acquisition import qLogNoisyExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf, optimize_acqf_discrete
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    X, gains = torch.tensor(problem.first), [-problem.measure(x) for x in problem.first]
    bounds = torch.tensor([[0.0] * X.shape[1], [1.0] * X.shape[1]], dtype=torch.float64)
    while True:
        model = SingleTaskGP(X, torch.tensor(gains)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if len(X) == problem.runs:
            return X[model.posterior(X).mean.argmax()].numpy()
        acquisition = qLogNoisyExpectedImprovement(model, X)
        if problem.levels:
            point, _ = optimize_acqf_discrete(acquisition, 1, torch.tensor(problem.designs))
        else:
            point, _ = optimize_acqf(acquisition, bounds, 1, 10, 512)
        X, gains = torch.cat([X, point]), [*gains, -problem.measure(point[0].numpy())]


def optuna(problem, seed):
    """It has no table of candidates, so it steps over the barrel's grid and gets the nearest design."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names = [f"x{at}" for at in range(problem.first.shape[1])]
    steps = [len(each) - 1 for each in problem.levels] if problem.levels else None

    def point(trial):
        if steps:
            return [trial.suggest_int(name, 0, count) / count for name, count in zip(names, steps, strict=True)]
        return [trial.suggest_float(name, 0, 1) for name in names]

    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed, n_startup_trials=FIRST_RUNS))
    for row in (problem.first * steps).round().astype(int) if steps else problem.first:
        study.enqueue_trial(dict(zip(names, row.tolist(), strict=True)))
    study.optimize(lambda trial: problem.measure(point(trial)), problem.runs)
    return point(study.best_trial)


PEERS = {"BoTorch": botorch, "Optuna": optuna}


def regret(optimiser, name, seed, table):
    problem = Barrel(table, seed) if name == BARREL else NoisyFunction(name, seed)
    return float(problem.regret(optimiser(problem, seed)))


@remembered
def peer_regret(who, name, seed, table):
    return regret(PEERS[who], name, seed, table)


def problems(data):
    """Each name, with its table if it has one."""
    tables = {BARREL: pd.read_csv(data / "noisy_crossed_barrel.csv").to_numpy(dtype=float)} if data else {}
    return tables | dict.fromkeys(FUNCTIONS)


def run(data):
    rows = []
    for name, table in problems(data).items():
        regrets = {"gpfuse": [regret(ours, name, seed, table) for seed in SEEDS]}
        regrets |= {who: [peer_regret(who, name, seed, table) for seed in SEEDS] for who in PEERS}
        cells = {who: f"{np.mean(each):.3g} ± {stats.sem(each):.2g}" for who, each in regrets.items()}
        rows.append({"Problem": f"{name}, {BARREL_RUNS if name == BARREL else FUNCTIONS[name][2]} runs", **cells})
    show(f"Noisy problems: true regret of the answer, mean of {len(SEEDS)} seeds ± its standard error", rows)
