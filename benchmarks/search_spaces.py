"""Searches of spaces that are no boxes, each beside the way in which it could be written without the feature."""

import shutil
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import gpfuse as gf
from benchmarks.harness import show
from benchmarks.race import wanted
from benchmarks.search import SEEDS
from gpfuse.study.config import runner_from
from gpfuse.study.settings import read_settings

CIRCUIT = Path(__file__).parent.parent / "examples" / "circuit"


def circuit(seed):
    """The least supply current in mA that meets the specifications; infinite if no run does."""
    given, found = tomllib.loads((CIRCUIT / "study.toml").read_text(encoding="utf-8")), {}
    for label, kind in (("ordered", gf.Ordered), ("unordered", gf.Category)):
        inputs = {name: kind(values) for name, values in given["inputs"].items()}
        study = gf.Study(inputs, random_state=seed, minimize=given["minimize"], constraints=given["constraints"])
        with tempfile.TemporaryDirectory() as folder:
            path = shutil.copytree(CIRCUIT, Path(folder) / "circuit") / "study.toml"
            best = study.run(runner_from(read_settings(path), path, study), given["budget"])
        found[label] = best.value if best else np.inf
    return found


def mixtures(seed):
    """The regret of a smooth function of shares, at 6 runs for each. Its least point lacks a third of them."""
    found = {}
    for count in (3, 6, 10):
        rng, names = np.random.default_rng([seed, count]), [f"s{at}" for at in range(count)]
        recipe = np.r_[rng.dirichlet([2] * (count - count // 3)), np.zeros(count // 3)]
        mixing = np.eye(count) + 0.3 * rng.standard_normal((count, count))

        def regret(params, recipe=recipe, mixing=mixing):
            shares = np.array(list(params.values()))
            shares = np.r_[shares, 1 - shares.sum()][: len(recipe)]
            return np.log1p(10 * ((mixing @ (shares - recipe)) ** 2).sum()) + shares[recipe == 0].sum()

        for label, used, relation in (("sum == 1", names, "== 1"), ("last left out", names[:-1], "<= 1")):
            rule = f"{' + '.join(used)} {relation}"
            study = gf.Study(dict.fromkeys(used, (0, 1)), random_state=seed, constraints=[rule])
            found[f"{count} shares, {label}"] = study.run(regret, 6 * count).value
    return found


def angles(seed):
    """The regret of a function of three angles, after 30 runs."""
    phases = np.random.default_rng(seed).uniform(0, 360, 3)

    def regret(params):
        turns = np.radians(np.array(list(params.values())) - phases)
        return (1 - np.cos(turns)).sum() + 1 - np.cos(turns[0] - turns[1])

    return {
        label: gf.Study(dict.fromkeys("abc", gf.Real(0, 360, periodic=wraps)), random_state=seed).run(regret, 30).value
        for label, wraps in (("periodic", True), ("plain", False))
    }


def run(data):
    for problem in (circuit, mixtures, angles):
        if not wanted(problem.__name__):
            continue
        if problem is circuit and not shutil.which("ngspice"):
            print("\nThe circuit is left out, as it needs ngspice.")
            continue
        results = [problem(seed) for seed in SEEDS]
        found = {label: [each[label] for each in results] for label in results[0]}
        rows = [{"Written as": label, "Median": np.median(each), "Worst": max(each)} for label, each in found.items()]
        show(f"{problem.__name__}, over ten seeds", rows)
