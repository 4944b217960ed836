"""Objectives that are expressions: a study that is given the outputs, beside one that is given only the value."""

import time
from typing import NamedTuple

import numpy as np

import gpfuse as gf
from benchmarks import functions as f
from benchmarks.harness import geometric_mean, show
from gpfuse.search.expressions import Expression

SEEDS = range(8)
# Smaller regrets are rounding, and count as this.
LEAST_REGRET = 1e-9
TIMES = np.array([0.2, 0.5, 1.0, 2.0, 4.0])


def viscosity(x):
    return {"v": 200 + 400 * x[0] ** 2 + 150 * np.sin(3 * x[1]) - 120 * x[0] * x[2]}


def decay(x):
    def curve(x):
        return (1 + x[0]) * np.exp(-(0.3 + 2 * x[1]) * TIMES) + x[2] * np.sin((1 + 2 * x[3]) * TIMES)

    return {f"r{at}": misfit for at, misfit in enumerate(curve(x) - curve([0.6, 0.3, 0.45, 0.7]))}


def stresses(x):
    u = x - [0.35, 0.6, 0.5]
    return {"a": np.expm1(2 * u[0]) + u[2] ** 2, "b": np.expm1(u[1] - u[0]) + u @ u, "c": np.expm1(-u[0] - u[1])}


def wing(x):
    lift = 0.2 + 1.2 * x[0]
    return {"cl": lift, "cd": 0.01 + 0.02 * lift**2 + 0.02 * (x[1] - 0.6 * x[0]) ** 2 + 0.01 * (x[2] - 0.3) ** 2}


def rough_parts(x):
    shared = 300 * np.sin(40 * x[0]) * np.cos(31 * x[1])
    return {"cost": shared + f.branin(x[None])[0], "income": shared}


class Problem(NamedTuple):
    objective: str
    outputs: object
    inputs: int
    runs: int
    least: float = 0.0
    noise: float = 0.0
    """Of each output."""


PROBLEMS = {
    "A value to hit": Problem("abs(v - 450)", viscosity, 3, 20),
    "A value to hit, noisy": Problem("abs(v - 450)", viscosity, 3, 30, noise=15.0),
    "Least squares": Problem(" + ".join(f"r{at}**2" for at in range(len(TIMES))), decay, 4, 30),
    "The worst of three": Problem("max(a, max(b, c))", stresses, 3, 30),
    "A ratio": Problem("cd / cl", wing, 3, 25, 2 * (0.01 * 0.02) ** 0.5),
    "A ratio, noisy": Problem("cd / cl", wing, 3, 30, 2 * (0.01 * 0.02) ** 0.5, 1e-3),
    "A smooth difference of rough outputs": Problem("cost - income", rough_parts, 2, 30, 5 / (4 * np.pi)),
}


def regret(problem, seed, by_outputs):
    rng, objective = np.random.default_rng(seed), Expression(problem.objective)

    def simulate(x):
        outputs = {name: value + problem.noise * rng.standard_normal() for name, value in problem.outputs(x).items()}
        return outputs if by_outputs else objective(outputs)

    options = {"minimize": problem.objective} if by_outputs else {}
    result = gf.minimize(simulate, [(0, 1)] * problem.inputs, problem.runs, seed, **options)
    return max(objective(problem.outputs(result.x)) - problem.least, LEAST_REGRET)


def run(data):
    rows = []
    for name, problem in PROBLEMS.items():
        row = {"Problem": f"{name}, {problem.runs} runs"}
        for label, by_outputs in (("From the outputs", True), ("From the value", False)):
            start = time.process_time()
            row[label] = geometric_mean([regret(problem, seed, by_outputs) for seed in SEEDS])
            row[f"{label}, s"] = (time.process_time() - start) / len(SEEDS)
        rows.append(row)
    show(f"Expressions: true regret, geometric mean of {len(SEEDS)} seeds, and seconds for a search", rows)
