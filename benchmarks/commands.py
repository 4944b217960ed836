"""Whole commands, start-up included, beside a script that does the same with pandas and a peer, or a floor."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.fits import USUAL_ROWS, drawn, two_sources
from benchmarks.harness import show
from benchmarks.race import race, wanted

NAMES = list("abcd")
COLUMNS = "--inputs a,b,c,d --output y"
STUDY = 'minimize = "y"\n[inputs]\n' + "".join(f"{name} = [0.0, 1.0]\n" for name in NAMES)
FIT = """import gpflash, pandas
runs = pandas.read_csv("runs.csv").to_numpy()
gpflash.GaussianProcess().fit(runs[:, :-1], runs[:, -1], sig2_f_val=-1.0).save_precompute("gp.flash")"""
PREDICT = """import gpflash, pandas
points = pandas.read_csv("points.csv", sep=%r, decimal=%r)
result = gpflash.GaussianProcess().load_posterior("gp.flash").predict(points.to_numpy())
mean, std = result.mean_post_vec, result.var_post_vec**0.5
points.assign(mean=mean, std=std, lower=mean - 1.96 * std, upper=mean + 1.96 * std).to_csv("out.csv", index=False)"""
IMPORTS = "import numba, pandas, scipy.linalg"


def _python(folder, *arguments):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    return partial(subprocess.run, [sys.executable, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def _commands(rows, folder):
    def gpfuse(line):
        return _python(folder, "-m", "gpfuse", *line.split())

    X, y, _, _ = drawn(rows, len(NAMES))
    pd.DataFrame(X, columns=NAMES).assign(y=y).to_csv(folder / "runs.csv", index=False)
    parts = [pd.DataFrame(X, columns=NAMES).assign(source=at, y=y) for at, (X, y) in enumerate(two_sources(rows)[0])]
    pd.concat(parts).to_csv(folder / "sources.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    for prepare in (
        gpfuse(f"fit runs.csv {COLUMNS} --kernel Matern52 --save gp.gpf"),
        _python(folder, "-c", FIT),
        gpfuse("tell study.toml runs.csv"),
    ):
        prepare()
    floor = {"floor: importing Numba, pandas, SciPy": _python(folder, "-c", IMPORTS)}
    yield "`--help`", gpfuse("--help"), {"floor: importing Typer": _python(folder, "-c", "import typer")}
    yield (
        "`fit`, one kernel",
        gpfuse(f"fit runs.csv {COLUMNS} --kernel Matern52 --save gp.gpf"),
        {"gpflash": _python(folder, "-c", FIT)},
    )
    yield "`fit`, the default", gpfuse(f"fit runs.csv {COLUMNS}"), floor
    yield "`fit`, two sources", gpfuse(f"fit sources.csv {COLUMNS} --source source --target 1"), floor
    points = pd.DataFrame(np.random.default_rng(0).random((1000 * rows, len(NAMES))), columns=NAMES)
    for name, separator, mark in (("`predict`", ",", "."), ("`predict`, decimal commas", ";", ",")):
        if wanted(f"{name} {rows}"):
            points.to_csv(folder / "points.csv", sep=separator, decimal=mark, index=False)
            script = _python(folder, "-c", PREDICT % (separator, mark))
            yield (
                f"{name}, 1,000 points for each row",
                gpfuse("predict gp.gpf points.csv -o out.csv"),
                {"gpflash": script},
            )
    for line in (
        "check gp.gpf runs.csv",
        "suggest gp.gpf -n 3",
        "sobol gp.gpf",
        f"compare runs.csv {COLUMNS}",
        "report gp.gpf",
    ):
        yield f"`{line.split()[0]}`", gpfuse(line), floor
    for command in ("ask", "status", "report"):
        yield f"`{command}`, a study", gpfuse(f"{command} study.toml"), floor


def run(data):
    for rows in (USUAL_ROWS, 10 * USUAL_ROWS):
        with tempfile.TemporaryDirectory() as folder:
            table = [
                {"Command": name} | race(ours, rivals)
                for name, ours, rivals in _commands(rows, Path(folder))
                if wanted(f"{name} {rows}")
            ]
        show(f"Commands on {rows:,} rows", table)
