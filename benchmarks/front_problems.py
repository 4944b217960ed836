"""Problems with several objectives, all minimised, and the peers' searches for their fronts."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import moocore
import numpy as np
import pandas as pd

from benchmarks.harness import latin, remembered

FIRST_RUNS = 10
PYMOO = {
    "ZDT3": ("zdt3", {"n_var": 4}),
    "DTLZ2": ("dtlz2", {"n_var": 6, "n_obj": 3}),
    "Welded beam": ("welded_beam", {}),
    "OSY": ("osy", {}),
    "Kursawe": ("kursawe", {}),
    "Two-bar truss": ("truss2d", {}),
    "DTLZ7": ("dtlz7", {"n_var": 4, "n_obj": 3}),
    "TNK": ("tnk", {}),
}


class Problem(NamedTuple):
    evaluate: Callable
    """From rows of X to the objectives and then the constraints, which hold at or below zero."""
    inputs: int
    objectives: int
    best_front: np.ndarray
    levels: tuple[int, ...] = ()
    """If the inputs are categories, how many each has; X then holds their numbers. Otherwise X is on the unit cube."""

    def first_design(self, seed):
        X = latin(FIRST_RUNS, self.inputs, np.random.default_rng(seed))
        return np.floor(X * self.levels) if self.levels else X

    @property
    def constraints(self):
        return self.evaluate(self.first_design(0)).shape[1] - self.objectives

    def missed(self, X):
        """The share of the best hypervolume, up to a tenth beyond the best front, that these runs miss."""
        values, results = np.hsplit(self.evaluate(X), [self.objectives])
        reference = self.best_front.max(axis=0) + 0.1 * np.ptp(self.best_front, axis=0)
        found = moocore.hypervolume(values[(results <= 0).all(axis=1)], ref=reference)
        return 1 - found / moocore.hypervolume(self.best_front, ref=reference)


@remembered
def _by_nsga2(name, options):
    """The front of all of 40,000 runs."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    found = []

    def keep(algorithm):
        found.append(algorithm.pop.get("F")[algorithm.pop.get("feas")])

    minimize(get_problem(name, **options), NSGA2(200), ("n_eval", 40_000), seed=0, callback=keep)
    return moocore.filter_dominated(np.vstack(found))


def from_pymoo(name, options):
    from pymoo.problems import get_problem

    problem = get_problem(name, **options)

    def evaluate(X):
        # The truss divides by inputs whose lower bound is zero.
        points = problem.xl + np.maximum(X, 1e-3 * (name == "truss2d")) * (problem.xu - problem.xl)
        return np.hstack(problem.evaluate(points, return_values_of=["F", "G"]))

    return Problem(evaluate, problem.n_var, problem.n_obj, _by_nsga2(name, options))


def redoxmers(data):
    table = pd.read_csv(data / "mo_redoxmers.csv")
    codes = np.array([pd.factorize(table[name])[0] for name in table.columns[:4]])
    levels = tuple((codes.max(axis=1) + 1).tolist())
    grid = np.empty((*levels, 3))
    grid[tuple(codes)] = table.iloc[:, 4:]
    front = moocore.filter_dominated(grid.reshape(-1, 3))
    return Problem(lambda X: grid[tuple(np.asarray(X).astype(int).T)], 4, 3, front, levels)


def problem_named(name, data):
    return redoxmers(data) if name == "Redoxmers" else from_pymoo(*PYMOO[name])


def egobox(problem, X, runs, seed):
    import egobox

    specs = [egobox.XSpec(egobox.XType.ENUM, [count]) for count in problem.levels] or [[0.0, 1.0]] * problem.inputs
    design = {"n_doe": len(X)} if problem.levels else {"x_doe": X}  # it fails on a given design of categories
    search = egobox.Belfegor(specs, n_obj=problem.objectives, n_cstr=problem.constraints, **design)
    return search.minimize(problem.evaluate, max_iters=runs - len(X), seed=seed).result.x_doe


def optuna(problem, X, runs, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    names, count = [f"x{at}" for at in range(problem.inputs)], problem.objectives

    def objectives(trial):
        x = [trial.suggest_categorical(*pair) for pair in zip(names, map(range, problem.levels), strict=False)]
        [results] = problem.evaluate(np.array([x or [trial.suggest_float(name, 0, 1) for name in names]])).tolist()
        trial.set_user_attr("constraints", results[count:])
        return results[:count]

    limits = (lambda trial: trial.user_attrs["constraints"]) if problem.constraints else None
    sampler = optuna.samplers.GPSampler(
        seed=seed, n_startup_trials=len(X), deterministic_objective=True, constraints_func=limits
    )
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * count)
    for row in X.astype(int if problem.levels else float).tolist():
        study.enqueue_trial(dict(zip(names, row, strict=True)))
    study.optimize(objectives, runs)
    return np.array([[trial.params[name] for name in names] for trial in study.trials])


def botorch(problem, X, runs, seed):
    """qLogNEHVI, with 32 samples, 4 starts and an inferred reference point. Categories are one-hot."""
    import torch
    from botorch.acquisition.multi_objective import IdentityMCMultiOutputObjective
    from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf, optimize_acqf_discrete
    from botorch.sampling import SobolQMCNormalSampler
    from botorch.utils.multi_objective.hypervolume import infer_reference_point
    from botorch.utils.multi_objective.pareto import is_non_dominated
    from gpytorch.mlls import ExactMarginalLogLikelihood

    def encoded(X):
        blocks = [np.eye(count)[column.astype(int)] for count, column in zip(problem.levels, X.T, strict=False)]
        return torch.tensor(np.hstack(blocks or [X]))

    torch.manual_seed(seed)
    count, bounds = problem.objectives, torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, problem.inputs)
    while len(X) < runs:
        gains = torch.tensor(-problem.evaluate(X))
        model = SingleTaskGP(encoded(X), gains)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        is_feasible = (gains[:, count:] >= 0).all(dim=1)
        values = gains[is_feasible, :count] if is_feasible.sum() > 1 else gains[:, :count]
        acquisition = qLogNoisyExpectedHypervolumeImprovement(
            model,
            infer_reference_point(values[is_non_dominated(values)]),
            encoded(X),
            SobolQMCNormalSampler(torch.Size([32])),
            IdentityMCMultiOutputObjective(list(range(count))),
            [lambda draws, at=at: -draws[..., at] for at in range(count, gains.shape[1])] or None,
            prune_baseline=True,
        )
        if problem.levels:
            grid = np.array(sorted(set(np.ndindex(problem.levels)) - set(map(tuple, X.astype(int).tolist()))))
            [point], _ = optimize_acqf_discrete(acquisition, 1, encoded(grid))
            X = np.vstack([X, grid[(encoded(grid) == point).all(dim=1).numpy()]])
        else:
            X = np.vstack([X, optimize_acqf(acquisition, bounds, 1, 4, 256)[0].numpy()])
    return X


PEERS = {"Optuna": optuna, "egobox": egobox, "BoTorch": botorch}


@remembered
def runs_of(peer, name, data, runs, seed):
    problem = problem_named(name, data)
    return PEERS[peer](problem, problem.first_design(seed), runs, seed)
