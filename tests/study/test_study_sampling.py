"""Building a surrogate: a plain design, and learning several outputs."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import qmc
from study_cases import write_study

import gpfuse as gf
from gpfuse import InputError, Study


def points(trials):
    return np.array([list(trial.params.values()) for trial in trials])


def test_a_sample_is_a_latin_hypercube_that_beats_chance():
    X = points(Study(dict.fromkeys("abc", (0, 1))).sample(40))
    assert (np.sort((40 * X).astype(int), axis=0) == np.arange(40)[:, None]).all()
    plain = [qmc.discrepancy(qmc.LatinHypercube(3, seed=seed).random(40)) for seed in range(20)]
    assert qmc.discrepancy(X) < min(plain)


def test_a_sample_of_mixtures_is_spread_out():
    X = points(Study(dict.fromkeys("abc", (0, 1)), constraints="a + b + c == 1").sample(30))
    by_chance = [pdist(each).min() for each in np.random.default_rng(0).dirichlet([1] * 3, (20, 30))]
    assert X.sum(axis=1) == pytest.approx(1) and pdist(X).min() > max(by_chance)


def test_a_sample_repeats_only_its_replicates():
    study = Study({"n": gf.Integer(1, 5), "lot": ["A", "B"]}, replicates=2)
    trials = study.sample(3, fixed={"lot": "B"}) + study.sample(9, fixed={"lot": "B"})
    assert sorted(trial.params["n"] for trial in trials) == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert study.stop_reason == "space exhausted"


def test_run_without_a_budget_makes_the_queued_runs_only():
    study = Study({"x": (0, 1)})
    with pytest.raises(InputError, match="give a budget"):
        study.run(lambda params: 1.0)
    study.sample(1)
    study.sample(3, queue=True)
    study.run(lambda params: params["x"])
    assert [trial.state for trial in study.trials] == ["pending", "done", "done", "done"]


def test_every_output_that_is_learned_steers_the_runs():
    def simulate(params):
        return {"first": np.sin(7 * params["a"]), "second": np.sin(7 * params["b"])}

    study = Study({"a": (0, 1), "b": (0, 1)}, learn=["first", "second"], noise=0)
    study.run(simulate, 14)
    grid = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    assert np.abs(study.model().predict(grid) - pd.DataFrame(simulate(grid)).to_numpy()).max() < 0.05
    alone = Study({"a": (0, 1), "b": (0, 1)}, learn="first", noise=0)
    alone.run(simulate, 14)
    assert not np.allclose(points(alone.trials), points(study.trials))


@pytest.mark.parametrize("aim", [{"learn": []}, {"learn": ["a", "a"]}])
def test_learn_names_each_output_once(aim):
    with pytest.raises(InputError, match="each once"):
        Study({"x": (0, 1)}, **aim)


STUDY = 'learn = ["y", "z"]\nbudget = 10\ncommand = "{python} -S sim.py {x}"\n[inputs]\nx = [0, 1]'
SIMULATOR = "import json, sys\nx = float(sys.argv[1])\nprint(json.dumps({'y': x * x, 'z': 1 - x}))"


def test_a_surrogate_needs_no_script(command):
    write_study(Path(), STUDY, SIMULATOR)
    assert command("sample", "study.toml", "-n", 8, "--run").ok
    assert len(gf.open_study("study.toml").trials) == 8
    assert command("run", "study.toml", "--save", "both.gpf").ok
    assert gf.load("both.gpf").predict({"x": [0.5]})[0] == pytest.approx([0.25, 0.5], abs=0.01)
    assert command("report", "study.toml").ok
    assert "How good is the model of z?" in Path("study.html").read_text(encoding="utf-8")


def test_an_interrupted_sample_goes_on_and_does_not_grow(command):
    study = gf.open_study(write_study(Path(), STUDY, SIMULATOR))
    study.sample(3, queue=True)
    assert command("sample", "study.toml", "-n", 3, "--run").ok
    assert [trial.state for trial in study.trials] == ["done"] * 3


def test_a_sample_is_handed_out_as_a_sheet(command):
    Path("lab.toml").write_text('target = "rig"\n' + STUDY + "\n[sources.rig]\ncost = 5\n[sources.bench]\ncost = 1")
    sheet = pd.read_csv(io.StringIO(command("sample", "lab.toml", "-n", 12, "--source", "bench").out))
    assert list(sheet) == ["trial", "source", "x", "y", "z"] and sheet.source.tolist() == ["bench"] * 12
    sheet.assign(y=1, z=2).to_csv("told.csv", index=False)
    assert "12 recorded" in command("tell", "lab.toml", "told.csv").err
    assert "need --run" in command("sample", "lab.toml", "-n", 2, "--save", "m.gpf").err
