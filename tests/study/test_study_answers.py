"""The answer is right despite noise, runs from outside the space, diverged values and unusual choices."""

import enum
import math
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from study_cases import first_squared

import gpfuse as gf

LINE, SQUARE = {"x": (0.0, 1.0)}, {"a": (0.0, 1.0), "b": (0.0, 1.0)}


def bowl(params):
    return (params["a"] - 0.3) ** 2 + (params["b"] - 0.6) ** 2


@pytest.mark.parametrize("noise", [5, {"mass": 5}, {"mass": 5, "gap": 1e-6}])
@pytest.mark.parametrize("constraint", ["gap >= 0.0099", "1000 * gap >= 9.9"])
def test_the_objectives_noise_does_not_blur_a_constraint(noise, constraint):
    rng = np.random.default_rng(0)

    def simulate(params):
        return {"mass": 1000 + 100 * params["a"] + 5 * rng.normal(), "gap": 0.01 - 0.02 * bowl(params)}

    study = gf.Study(SQUARE, minimize="mass", constraints=[constraint], noise=noise)
    study.run(simulate, 25)
    assert (study.runs.gap >= 0.0099).sum() >= 5
    assert study.model().noise_std_ == pytest.approx(5)


def test_the_noise_of_outputs_is_carried_through_expressions():
    noise = {"cl": 0.01, "cd": 1e-4, "gap": 0.002}
    study = gf.Study(LINE, maximize="cl / cd", constraints=["1000 * gap >= 10", "gap + cm <= 1"], noise=noise)
    x = np.linspace(0, 1, 8)
    cl, cd = 1 + x, 0.01 + 0.03 * x**2
    study.add(pd.DataFrame({"x": x, "cl": cl, "cd": cd, "gap": 0.02, "cm": 0.0}))
    draws = np.random.default_rng(0).normal(size=(2, 100_000, 1))
    expected = ((cl + 0.01 * draws[0]) / (cd + 1e-4 * draws[1])).std(axis=0)
    models = study.state.search_models(study.trials)
    ratio, gap, mixed = np.sqrt(models.history.variances.T)
    np.testing.assert_allclose(ratio, expected, rtol=0.01)
    np.testing.assert_allclose(gap, 2)
    assert np.isnan(mixed).all()
    posterior = models.objective.posterior
    np.testing.assert_allclose(np.sort(posterior.noise(posterior.data)), np.sort(expected**2), rtol=0.03)
    assert study.model().noise_std_ == pytest.approx(np.sqrt(np.mean(expected**2)), rel=0.01)


@pytest.mark.parametrize(
    ("noise", "message"), [({"valeu": 1}, "'valeu', which is no output"), ({"value": -1}, "noise of value must be")]
)
def test_a_wrong_noise_is_refused(noise, message):
    with pytest.raises(gf.InputError, match=message):
        gf.Study(LINE, noise=noise)


def valley(params):
    return ((params["x"] - 40) / 20) ** 2


@pytest.mark.parametrize(
    "space",
    [
        {"inputs": {"x": (55, 80)}},
        {"inputs": {"x": (0, 100)}, "constraints": ["x >= 55"]},
        {"inputs": {"x": (0, 100)}, "constraints": [lambda params: params["x"] >= 55]},
        {"inputs": pd.DataFrame({"x": [1.0, 55, 57, 63, 75, 99]})},
    ],
    ids=["bounds", "constraint", "function", "candidates"],
)
def test_runs_outside_the_space_are_never_the_answer(space):
    study, old = gf.Study(**space), pd.DataFrame({"x": np.arange(0.0, 101, 10)})
    study.add(old.assign(value=valley(old)))
    assert study.best is None or study.best.params["x"] == 60
    best = study.run(valley, 12, stop_at=0.1)
    assert study.stop_reason != "goal reached"
    assert best.params["x"] == pytest.approx(55, abs=0.05)
    assert study.predicted_best.value == pytest.approx(valley(study.predicted_best.params), abs=0.01)
    assert study.predicted_best.value == pytest.approx(0.5625, abs=0.01)


def test_runs_outside_the_space_inform_the_model():
    study, old = gf.Study({"x": (39, 42)}), pd.DataFrame({"x": [0, 10, 20, 30, 36, 41, 45, 50, 60, 70]})
    study.add(old.assign(value=valley(old)))
    assert study.model().predict({"x": 39.5}) == pytest.approx(valley({"x": 39.5}), abs=1e-3)
    assert len(study.state.search_models(study.trials).objective.posterior.data) == 10
    assert "9 of them" in study._repr_html_()


def test_a_new_constraint_on_inputs_disqualifies_old_runs(tmp_path):
    gf.Study({"x": (0, 100)}, path=tmp_path / "s.db").run(valley, 10)
    study = gf.Study({"x": (0, 100)}, path=tmp_path / "s.db", constraints=["x >= 55"])
    assert study.run(valley, 22).params["x"] == pytest.approx(55, abs=0.1)


def test_a_run_on_the_edge_counts_despite_rounding_unless_the_edge_is_excluded():
    for constraint, is_inside in (("a + b <= 0.3", True), ("a + b < 0.3", False)):
        study = gf.Study(SQUARE, constraints=[constraint])
        study.add({"a": 0.1, "b": 0.2}, 1.0)
        assert (study.best is not None) == is_inside


@pytest.mark.parametrize("y0", [None, [0.0, 4.0]])
def test_a_start_outside_the_bounds_is_not_the_minimum(y0):
    assert gf.minimize(first_squared, [(1, 3)], 10, x0=[[0], [2]], y0=y0).x == pytest.approx([1])


def test_a_robust_design_lies_in_the_space():
    study = gf.Study({"x": (1, 2), "load": (-3, 3)}, uncertain={"load": stats.norm()})
    runs = pd.DataFrame([(x, load) for x in (-1, 0, 0.5, 1.5, 2) for load in (-4, -1, 1, 4)], columns=["x", "load"])
    study.add(runs.assign(value=runs.x**2 + runs.load))
    assert study.predicted_best[:2] == ({"x": 1.5}, pytest.approx(2.25, abs=0.05))


PLACES = {
    "one run": lambda params, call: call == 3,
    "a region": lambda params, call: params["a"] + params["b"] > 1.2,
    "most runs": lambda params, call: abs(params["a"] - 0.35) > 0.15,
}


def searched(place, bad, **options):
    calls = iter(range(99))
    study = gf.Study(SQUARE, **options)
    study.run(lambda params: bad(params) if PLACES[place](params, next(calls)) else study.goal.sign * bowl(params), 24)
    return study


@pytest.mark.filterwarnings("ignore:All 3 runs")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("aim", "bad"),
    [
        ("minimize", lambda params: 1e10),
        ("minimize", lambda params: -1e30),
        ("minimize", lambda params: 10 ** (10 + 89 * params["b"])),
        ("maximize", lambda params: 9.99e99),
        ("maximize", lambda params: -3.7e12 * (1 + params["a"])),
    ],
)
def test_a_diverged_value_does_no_more_harm_than_nan(place, aim, bad):
    study = searched(place, bad, **{aim: "value"})
    assert abs(study.best.value) < 1e-5
    assert abs(study.predicted_best.value) < 1e-3
    assert "diverged" in study.runs.reason.dropna().iloc[0]


def test_a_penalty_gives_the_very_runs_that_nan_gives():
    penalised, failing = (searched("a region", lambda params, bad=bad: bad) for bad in (1e10, math.nan))
    pd.testing.assert_frame_equal(penalised.runs[["a", "b", "state"]], failing.runs[["a", "b", "state"]])
    assert penalised.model().predict({"a": 0.1, "b": 0.1}) == pytest.approx(0.29, abs=0.01)


def test_a_constraint_and_a_cheap_source_may_diverge():
    def simulate(params, source):
        lift = 1e30 if source == "coarse" and params["b"] < 0.3 else bowl(params)
        return {"y": lift, "g": 1e10 if params["a"] > 0.8 else params["a"]}

    study = gf.Study(SQUARE, {"coarse": 0.2, "fine": 1}, "fine", minimize="y", constraints=["g >= 0.5"])
    assert study.run(simulate, 20).value == pytest.approx(0.04, abs=1e-3)


def test_a_learned_model_leaves_diverged_runs_out():
    study = gf.Study(LINE, learn="value")
    study.run(lambda params: 1e30 if params["x"] > 0.8 else math.sin(6 * params["x"]), 14)
    x = np.linspace(0.05, 0.7, 20)
    np.testing.assert_allclose(study.model().predict({"x": x}), np.sin(6 * x), atol=0.02)


def test_an_output_that_diverges_cannot_make_a_ratio_look_best():
    study = gf.Study(LINE, minimize="cd / cl")
    study.add(pd.DataFrame({"x": [0, 0.3, 0.6, 1], "cd": [3, 2, 4, 5], "cl": [1, 1.1, 1e30, 1.2]}))
    assert study.best.number == 1
    study.tell(2, {"cd": 1, "cl": 1})  # like any failed run, it may be told again
    assert study.best.number == 2


@pytest.mark.parametrize(
    ("f", "aim", "optimum"),
    [
        (lambda p: math.exp(30 * p["a"]) * (1 + (p["b"] - 0.4) ** 2), "minimize", pytest.approx(1, abs=1e-3)),
        (lambda p: 10 ** (12 * p["a"]), "maximize", 1e12),
        (lambda p: 1e12 * (p["a"] + 2 * p["b"]), "minimize", 0),
        (lambda p: 1e15 * bowl(p), "minimize", pytest.approx(0, abs=1e9)),
    ],
)
def test_a_function_that_spans_many_decades_loses_no_run(f, aim, optimum):
    study = gf.Study(SQUARE, **{aim: "value"})
    assert study.run(f, 30).value == optimum
    assert set(study.runs.state) == {"done"}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-20, 90), st.floats(0, 30), st.integers(0, 1000))
def test_no_run_of_a_smooth_function_is_taken_for_diverged_at_any_scale(decades, rate, seed):
    x = (np.arange(12) + np.random.default_rng(seed).random(12)) / 12
    study = gf.Study(LINE)
    study.add(pd.DataFrame({"x": x, "value": 10**decades * np.exp(rate * (x - 1)) * (x - 0.5)}))
    assert set(study.runs.state) == {"done"}


@pytest.mark.parametrize(
    ("f", "constraints", "optimum", "most"),
    [
        (lambda p: p["a"] + 2 * p["b"], [], 0, 0),
        (lambda p: p["a"] + (p["b"] - 0.3) ** 2, [], 0, 3),
        (lambda p: p["a"] + 2 * p["b"], ["a + b >= 0.5"], 0.5, 3),
        (bowl, [], 0, 3),
    ],
    ids=["corner", "edge", "constraint", "inside"],
)
def test_exact_runs_are_not_all_but_repeated(f, constraints, optimum, most):
    study = gf.Study(SQUARE, constraints=constraints)
    assert study.run(f, 30).value == pytest.approx(optimum, abs=5e-7)
    X = study.runs[["a", "b"]].to_numpy()
    assert np.tril(cdist(X, X) < 1e-4, -1).any(axis=1).sum() <= most


class Finish(enum.Enum):
    MATT = 1
    GLOSS = 2


@pytest.mark.parametrize(
    "choices",
    [[(8,), (8, 8)], [(1, 2), (3, 4)], [None, "l2", 0.5], [None, 3, 4], [False, True], [0, 1, True], [*Finish]],
    ids=str,
)
def test_choices_arrive_as_given(choices, tmp_path):
    given_as, seen = [*map(repr, choices)], []

    def simulate(params):
        seen.append(repr(params["c"]))
        return given_as.index(seen[-1]) + params["x"]

    def opened():
        return gf.Study(LINE | {"c": choices}, path=tmp_path / "s.db")

    opened().enqueue({"x": 0.5, "c": choices[1]})
    opened().run(simulate, 9)
    study = opened()
    assert [repr(trial.params["c"]) for trial in study.trials] == seen == [*map(repr, study.runs.c.tolist())]
    assert repr(study.best.params["c"]) == repr(study.predicted_best.params["c"]) == given_as[0]
    assert study.model().predict({"x": 0.5, "c": str(choices[1])}) == pytest.approx(1.5, abs=0.05)
    again = gf.Study(LINE | {"c": choices})
    again.add(study.runs)
    assert [repr(trial.params["c"]) for trial in again.trials] == seen


def test_minimize_hands_over_a_tuple_as_one_element():
    result = gf.minimize(lambda x: sum(x[0]) + x[1], [[(1, 2), (3, 4)], (0, 1)], 8, x0=[(3, 4), 0.5])
    assert result.x[0] == (1, 2) and result.study.trials[0].value == 7.5


def test_a_source_may_be_labelled_by_a_tuple(tmp_path):
    for budget in (3, 5):
        study = gf.Study(LINE, {(8, 8): 0.5, (32, 32): 1}, (32, 32), tmp_path / "s.db")
        assert study.run(lambda params, source: params["x"] + 1 / source[0], budget).source == (32, 32)


def test_whole_numbers_do_not_wrap():
    study = gf.Study({"n": gf.Integer(1, 1000)}, maximize="210000000000*n*n*n + y", constraints=["n*n*n*n*n*n*n >= 0"])
    for n in (300, 400, 1000):
        study.add({"n": n}, 0)
    assert (study.best.params, study.best.value) == ({"n": 1000}, pytest.approx(2.1e20))


def test_minimize_runs_on_a_pool_of_processes():
    with ProcessPoolExecutor(2) as pool:
        result = gf.minimize(first_squared, [(1, 3)], 8, executor=pool)
    assert (result.nfev, result.fun) == (8, pytest.approx(1, abs=0.1))


@pytest.mark.parametrize(("library", "frame"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_any_dataframe_is_read_by_name(library, frame):
    make = getattr(pytest.importorskip(library), frame)
    study = gf.Study(make({"a": [0.1, 0.2, 0.3], "alloy": ["al", "ti", "al"]}), {"L": 0.1, "H": 1}, "H")
    study.add(make({"value": [2.0, 1.0], "source": ["H", "L"], "alloy": ["ti", "al"], "a": [0.2, 0.3]}))
    assert (study.best.params, study.best.value) == ({"a": 0.2, "alloy": "ti"}, 2)


def test_candidates_may_have_dates():
    table = pd.DataFrame({"lot": ["2024-01-31", "2024-02-29"], "a": [1.0, 2.0]})
    assert gf.Study(table).run(lambda params: -params["a"], 2).params == {"lot": "2024-02-29", "a": 2}


@pytest.mark.parametrize("sources", [None, {"coarse": 0.1, "fine": 1.0}])
@pytest.mark.parametrize("noise", ["auto", 0.05])
def test_the_predicted_best_is_the_models_own_prediction(sources, noise):
    rng = np.random.default_rng(0)
    space = {"rate": gf.Real(1e-3, 1, log=True), "count": gf.Integer(1, 9), "alloy": ["al", "ti"]}
    study = gf.Study(space, sources, "fine" if sources else None, maximize="y", noise=noise)

    def simulate(params, source=None):
        y = 3 - (np.log10(params["rate"]) + 1) ** 2 - 0.1 * params["count"] + (params["alloy"] == "ti")
        return y + 0.3 * (source == "coarse") + 0.05 * rng.normal()

    study.run(simulate, 12)
    params, value, std = study.predicted_best
    np.testing.assert_allclose(np.ravel(study.model().predict(params, return_std=True)), [value, std], rtol=1e-9)
    assert value == pytest.approx(study.model().predict(study.runs).max())
    study.add(params, value + 1)
    assert study.predicted_best.value > value


def test_a_robust_answer_is_the_expectation_of_the_model():
    uncertain = {"load": stats.norm(0.5, 0.1), "alloy": {"al": 0.9, "ti": 0.1}}
    study = gf.Study({"x": (0, 1), "load": (0, 1), "alloy": ["al", "ti"]}, minimize="y", uncertain=uncertain)
    x, load = np.random.default_rng(0).random((2, 12))
    study.add(pd.DataFrame({"x": x, "load": load, "alloy": "al", "y": np.cos(5 * x) + load}))
    params, value, std = study.predicted_best  # though no run has had the alloy ti
    expected = gf.expectation(study.model(), [params], uncertain)
    assert (value, std) == (expected["mean"][0], expected["std"][0])


@pytest.mark.parametrize("choices", [[(8,), (8, 8), None], [True, False], [[1, 2], [2, 1], "none"], [0, 1, True]])
def test_the_model_takes_the_studys_own_points(choices):
    study = gf.Study({"choice": choices, "x": (0, 1)})
    study.run(lambda params: params["x"] + list(map(repr, choices)).index(repr(params["choice"])), 10)
    values = [trial.value for trial in study.trials]
    np.testing.assert_allclose(study.model().predict(study.runs), values, atol=0.02)
    np.testing.assert_allclose([study.model().predict(each.params)[0] for each in study.trials], values, atol=0.02)
