"""Noisy studies: which runs are repeated, and what is given as the answer."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpfuse as gf
from gpfuse import Study

SQUARE = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
YIELDS = dict(zip("ABCDEFGH", [70, 72, 75, 68, 74, 78, 71, 76], strict=True))


def viscosity(params):
    return 200 + 400 * params["a"] ** 2 + 150 * np.sin(3 * params["b"])


def bowl(params):
    return (params["a"] - 0.3) ** 2 + (params["b"] - 0.6) ** 2


def noisy(function, std, seed=0):
    rng = np.random.default_rng(seed)
    return lambda params: function(params) + std * rng.standard_normal()


def repeats(study):
    return int(study.runs.duplicated(list(study.space.dimensions)).sum())


def work_through(command, measure, counts):
    """As a lab does, with sheets."""
    for count in counts:
        sheet = pd.read_csv(io.StringIO(command("ask", "lab.toml", "-n", count).out))
        sheet[sheet.columns[-1]] = [measure(row) for row in sheet.to_dict("records")]
        sheet.to_csv("told.csv", index=False)
        assert command("tell", "lab.toml", "told.csv").ok
    assert command("report", "lab.toml").ok
    return command("status", "lab.toml").out, Path("lab.html").read_text(encoding="utf-8")


def test_noisy_recipes_are_repeated_where_it_matters():
    right = 0
    for seed in range(10):
        study = Study({"recipe": list(YIELDS)}, maximize="yield", random_state=seed)
        answer = study.run(noisy(lambda params: YIELDS[params["recipe"]], 3, seed), 48)
        assert len(study.trials) == 48 and study.runs.recipe.isin(["A", "D", "G"]).sum() < 12
        right += answer.params["recipe"] == "F"
    assert right >= 8  # one run of each finds it half of the time


@pytest.mark.parametrize("inputs", [{"n": gf.Integer(0, 7)}, pd.DataFrame({"n": range(8), "z": [1, 5, 2, 7] * 2})])
@pytest.mark.parametrize("seed", range(3))
def test_noisy_numbers_and_candidates_are_repeated_too(inputs, seed):
    study = Study(inputs, maximize="yield", random_state=seed)
    study.run(noisy(lambda params: list(YIELDS.values())[int(params["n"])], 3, seed), 12)
    assert study.stop_reason == "budget spent"


@pytest.mark.parametrize(("noise", "runs"), [("auto", 9), (0, 8)])
def test_exact_recipes_are_checked_once_unless_they_are_known_to_be_exact(noise, runs):
    study = Study({"recipe": list(YIELDS)}, maximize="yield", noise=noise)
    assert study.run(lambda params: YIELDS[params["recipe"]], 48).value == 78
    assert (len(study.trials), study.stop_reason) == (runs, "space exhausted")
    assert "confirmed by trial" in study._repr_html_()


def test_a_smooth_exact_function_is_never_repeated_and_a_rough_one_once():
    smooth, rough = Study(SQUARE), Study(SQUARE)
    smooth.run(viscosity, 30)
    rough.run(lambda params: bowl(params) + 0.03 * np.sin(1e5 * params["a"] * params["b"]), 40)
    assert (repeats(smooth), repeats(rough)) == (0, 1)
    assert "confirmed by trial" in rough._repr_html_()


@pytest.mark.parametrize("objective", ["y", "abs(y - 0.2)"])
def test_repeats_that_differ_overrule_a_noise_of_zero(objective):
    study = Study(SQUARE, minimize=objective, noise=0, replicates=2)
    study.run(noisy(bowl, 0.05), 14)
    assert "as the runs are noisy" in study._repr_html_() and study.predicted_best.std > 0.005


def test_runs_that_only_look_noisy_are_not_confirmed_and_get_a_remedy():
    study, measure = Study(SQUARE), noisy(bowl, 0.05)
    for trial in study.sample(40):
        study.tell(trial, measure(trial.params))
    assert "look noisy" in study._repr_html_() and "one repeated run would settle" in study._repr_html_()


def test_a_noisy_value_is_hit_and_its_interval_holds():
    misses, covered = [], 0
    for seed in range(5):
        study = Study(SQUARE, minimize="abs(viscosity - 450)", random_state=seed)
        answer = study.run(noisy(viscosity, 15, seed), 24)
        predicted = study.predicted_best
        assert answer.params == predicted.params and "confirmed" not in study._repr_html_()
        misses.append(abs(viscosity(answer.params) - 450))
        covered += abs(misses[-1] - predicted.value) < 1.96 * predicted.std
    assert np.mean(misses) < 8 and covered >= 4  # a single run is off by 12 on average


def test_a_lab_hits_a_noisy_value(command):
    inputs = "".join(f"{name} = {{ low = 0, high = 1, step = 0.01 }}\n" for name in "ab")
    Path("lab.toml").write_text(f'minimize = "abs(viscosity - 450)"\n[inputs]\n{inputs}')
    status, page = work_through(command, noisy(viscosity, 15), [6] + [4] * 5)
    assert "confirmed by" not in status + page and "by the model" in status and "by the model" in page
    a, b, mean, width = map(float, re.search(r"a = (.*), b = (.*)\n +viscosity = (.*) ± (\S*)", status).groups())
    assert abs(viscosity({"a": a, "b": b}) - 450) < 10 and abs(viscosity({"a": a, "b": b}) - mean) < width < 20


@pytest.mark.parametrize("option", ["", "replicates = 2", "noise = 3"])
def test_a_lab_repeats_its_recipes(command, option):
    Path("lab.toml").write_text(f'maximize = "yield"\n{option}\n[inputs]\nrecipe = {list(YIELDS)}')
    measure = noisy(lambda params: YIELDS[params["recipe"]], 3)
    status, page = work_through(command, measure, [8] * 6)
    assert "recipe = F" in status and "may be luck" in status and "confirmed by" not in status + page
    runs = gf.open_study("lab.toml").runs
    assert len(runs) > 40 and set(runs.recipe.value_counts().index[:2]) == {"F", "H"}


def test_a_noisy_constraint_is_not_met_by_luck():
    for seed in range(3):
        measure = noisy(lambda params: 2 * params["a"] * params["b"], 0.05, seed)
        study = Study(SQUARE, minimize="a + b", constraints=["strength >= 0.5"], random_state=seed)
        a, b = study.run(measure, 30).params.values()
        assert 2 * a * b > 0.49 and a + b < 1.08


def test_a_lucky_run_does_not_reach_the_goal():
    lucky, reached = Study(SQUARE, noise=0.1), Study(SQUARE, noise=0.1)
    lucky.run(noisy(bowl, 0.1), 30, stop_at=-0.05)
    assert lucky.best.value < -0.05 and lucky.stop_reason == "budget spent"
    answer = reached.run(noisy(bowl, 0.1), 60, stop_at=0.15)
    assert bowl(answer.params) < 0.15 and reached.stop_reason == "goal reached"


def test_minimize_gives_the_models_answer_under_noise():
    measure = noisy(bowl, 0.03)
    result = gf.minimize(lambda x: measure({"a": x[0], "b": x[1]}), [(0, 1)] * 2, 35)
    low, high = result.interval
    assert result.study.best.value < low < bowl(dict(zip("ab", result.x, strict=True))) < high < 0.04
    assert "noisy" in result.message


def test_a_noisy_study_resumes_as_it_would_have_gone_on(tmp_path):
    inputs = dict.fromkeys("ab", gf.Real(0, 1, step=0.25))
    whole, measure = Study(inputs), noisy(bowl, 0.1)
    for _ in range(30):
        whole.tell(trial := whole.ask(), measure(trial.params))
    measure = noisy(bowl, 0.1)
    for _ in range(30):
        with Study(inputs, path=tmp_path / "study.db") as study:
            study.tell(trial := study.ask(), measure(trial.params))
            runs = study.runs
    assert repeats(whole) > 1 and runs.equals(whole.runs)


def test_noise_with_a_cheap_source_and_failures():
    measure = noisy(bowl, 0.03)
    study = Study(SQUARE, {"rough": 0.2, "fine": 1}, "fine", noise=0.03)
    answer = study.run(lambda params, source: measure(params) if params["a"] < 0.8 else None, 25)
    assert bowl(answer.params) < 0.02
