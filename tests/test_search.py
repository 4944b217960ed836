import io

import numpy as np
import pandas as pd
import pytest
from problems import high, lin, low, relative_error, stacked
from scipy import integrate, stats

import gpfuse as gf
from gpfuse.search import acquisitions
from gpfuse.search.expressions import Expression

UNIT, SQUARE = {"x": (0.0, 1.0)}, {"a": (0.0, 1.0), "b": (0.0, 1.0)}


def wave(x):
    return x[0] * np.sin(4 * np.pi * x[0])


def bowl(params):
    return (params["a"] - 0.3) ** 2 + (params["b"] - 0.6) ** 2


@pytest.mark.parametrize("z", [4.0, 0.3, -2.0, -8.0])
def test_log_expected_improvement_is_the_integral(z):
    expected = integrate.quad(lambda gain: gain * stats.norm.pdf(gain, 2 * z, 2), 0, np.inf, epsabs=0)[0]
    assert acquisitions.log_expected_improvement(np.r_[1 - 2 * z], np.r_[2.0], 1.0)[0] == pytest.approx(
        np.log(expected)
    )


@pytest.mark.parametrize("choice", [*acquisitions.BY_NAME, lambda mean, std, best: np.exp(best - mean) * std])
def test_an_acquisition_functions_derivatives_match_finite_differences(choice):
    gp = gf.GP(gf.kernels.Matern52()).fit(lin(4), high(lin(4)) / 4)
    context = acquisitions.Context(gp.fitted_.outputs[0].posterior, gp.encode(lin(30)), 0.0, np.random.default_rng(0))
    acquisition = acquisitions.acquisition_function(choice, context)
    mean, std = np.r_[-0.9, 0.2, 3.0, 9.0], np.r_[0.01, 1.0, 0.4, 0.5]
    _, by_mean, by_std = acquisition(mean, std, 0.0)
    for slope, a, b in ((by_mean, 1e-6, 0), (by_std, 0, 1e-6)):
        change = acquisition(mean + a, std + b, 0.0)[0] - acquisition(mean - a, std - b, 0.0)[0]
        np.testing.assert_allclose(slope, change / 2e-6, rtol=1e-4, atol=1e-5)


def test_an_acquisitions_gradient_matches_finite_differences():
    gp = gf.GP(gf.kernels.Matern52(), hyperparameters="sample").fit(lin(6), high(lin(6)))
    posterior, X = gp.fitted_.outputs[0].posterior, np.array([[0.13], [0.71]])
    functions = acquisitions.log_expected_improvement, acquisitions.log_probability
    acquisition = acquisitions.Acquisition([acquisitions.Factor(posterior, each, -2.0, 0) for each in functions])
    expected = (acquisition(X + 1e-6) - acquisition(X - 1e-6)) / 2e-6
    np.testing.assert_allclose(acquisition.with_gradients(X)[1][:, 0], expected, rtol=1e-4)


def test_the_default_converges_tightly():
    result = gf.minimize(wave, [(-0.5, 1)], budget=25)
    assert result.success
    assert result.nfev <= 25
    assert result.x[0] == pytest.approx(0.882159, abs=2e-5)
    assert result.fun == pytest.approx(-0.878592, abs=1e-6)


@pytest.mark.parametrize("choice", [*acquisitions.BY_NAME, lambda mean, std, best: 2 * std - mean])
def test_every_acquisition_finds_the_minimum(choice):
    assert gf.Study(SQUARE, acquisition=choice).run(bowl, 22).value < 1e-3


def test_a_noisy_objective():
    rng, study = np.random.default_rng(0), gf.Study(SQUARE)
    study.run(lambda params: bowl(params) + 0.02 * rng.normal(), 50)
    assert bowl(study.predicted_best.params) < 0.01


def forrester_search(cheap, cost=1.0):
    study = gf.Study(UNIT, {"L": cost, "H": 10.0}, "H")
    study.run(lambda params, source: (high if source == "H" else cheap)(np.array([[params["x"]]]))[0], 200)
    return study


@pytest.mark.parametrize("cost", [1.0, 0.01])
@pytest.mark.parametrize("cheap", [low, lambda X: np.sin(1e5 * X[:, 0])], ids=["informative", "noise"])
def test_the_answer_is_confirmed_within_the_budget(cheap, cost):
    study = forrester_search(cheap, cost)
    assert study.best.source == "H"
    assert study.best.value == pytest.approx(-6.020740, abs=1e-3)
    assert study.runs.cost.sum() <= 200
    assert (study.runs.source == "L").sum() < (60 if cheap is low else 20)


def test_an_offset_in_the_cheap_source_changes_nothing():
    plain, shifted = (forrester_search(cheap).runs[:16] for cheap in (low, lambda X: low(X) - 100))
    assert plain.source.tolist() == shifted.source.tolist()
    np.testing.assert_allclose(plain.x, shifted.x, atol=1e-3)


@pytest.mark.parametrize("batch", [1, 4])
def test_no_point_is_repeated(batch):
    study = gf.Study(UNIT)
    for _ in range(24 // batch):
        for trial in study.ask(batch):
            study.tell(trial, 1 - trial.params["x"])
    assert study.best.params["x"] == 1
    assert np.diff(np.sort(study.runs.x)).min() > 0


def test_pending_runs_spread_out_also_across_sources():
    study = gf.Study(SQUARE, {"L": 0.1, "H": 1}, "H")
    for trial in study.ask(20):
        study.tell(trial, np.sin(9 * trial.params["a"]) * np.cos(7 * trial.params["b"]))
    batch = study.ask(6)
    assert len({(trial.source, *np.round([*trial.params.values()], 3)) for trial in batch}) == 6


def test_a_small_space_is_exhausted():
    study = gf.Study({"n": gf.Integer(1, 4), "alloy": ["al", "ti", "steel"]})
    best = study.run(lambda params: params["n"] + len(params["alloy"]), 20)
    assert len(study.runs) == len(study.runs.drop_duplicates(["n", "alloy"])) == 12
    assert study.stop_reason == "space exhausted"
    assert best.value == 3
    assert study.ask() is None


def test_a_mixed_space():
    study = gf.Study(
        {"rate": gf.Real(1e-4, 0.2, log=True), "n": gf.Integer(1, 40), "kind": ["a", "b", "c"], "w": (1, 100)}
    )
    best = study.run(
        lambda p: (np.log10(p["rate"]) + 3) ** 2 + (p["n"] - 7) ** 2 / 100 + (p["kind"] != "b") + p["w"] / 100, 60
    )
    assert (best.params["n"], best.params["kind"]) == (7, "b")
    assert best.params["rate"] == pytest.approx(1e-3, rel=0.1)
    assert study.runs.rate.between(1e-4, 0.2).all()
    assert study.runs.w.dtype == float


def test_it_stops_at_a_goal_or_when_nothing_is_to_gain():
    study = gf.Study(SQUARE)
    assert study.run(bowl, 100, stop_at=1e-2).value <= 1e-2
    assert study.stop_reason == "goal reached"
    result = gf.minimize(lambda x: 1 - x[0], [(0, 1)], budget=200)
    assert (result.message, result.fun) == ("expected gain is negligible", 0)
    assert result.nfev < 80


@pytest.mark.parametrize(("seed", "failure"), list(enumerate([lambda: np.nan, lambda: None, lambda: 1 / 0])))
def test_a_failing_region_is_learned(seed, failure):
    study = gf.Study(SQUARE, random_state=seed)
    best = study.run(lambda p: failure() if p["a"] + p["b"] > 1.3 else (p["a"] - 0.9) ** 2 + (p["b"] - 0.9) ** 2, 45)
    failed = study.runs[study.runs.state == "failed"]
    assert best.value < 0.125 + 0.002
    assert 0 < len(failed) < 22  # the best point is on the edge
    assert failed.reason.notna().all()
    assert failed.value.isna().all()
    assert study.spent == len(study.runs)


def test_it_goes_on_after_the_whole_first_design_fails():
    calls = iter(range(99))
    with pytest.warns(UserWarning, match="runs have failed"):
        assert gf.Study(SQUARE).run(lambda params: np.nan if next(calls) < 7 else bowl(params), 40).value < 0.01


def test_named_outputs_and_constraints():
    study = gf.Study(SQUARE, maximize="lift / drag", constraints=["moment >= -0.25", "a + b <= 1.5"])
    best = study.run(lambda p: {"lift": 2 * p["a"] + p["b"], "drag": 2.0, "moment": -(p["a"] ** 2)}, 30)
    assert best.value == pytest.approx(1.0, abs=0.01)
    assert best.outputs["moment"] >= -0.25
    assert (study.runs.a + study.runs.b <= 1.5).all()


def test_feasibility_is_sought_first_and_never_pretended():
    def simulate(params):
        return {"cost": params["a"], "miss": bowl(params)}

    assert gf.Study(SQUARE, minimize="cost", constraints=["miss <= 0.001"]).run(simulate, 25).outputs["miss"] <= 0.001
    hopeless = gf.Study(SQUARE, minimize="cost", constraints=["miss <= -1"])
    assert hopeless.run(simulate, 15) is None
    assert hopeless.predicted_best is None


def test_a_table_of_candidates_and_runs_already_made():
    table = pd.DataFrame(np.random.default_rng(0).random((300, 2)), columns=["a", "b"])
    study = gf.Study(table)
    study.add(table[:6].assign(value=bowl(table[:6])))
    assert study.run(bowl, 15).value == bowl(table).min()
    assert len(study.runs.merge(table)) == len(study.runs.drop_duplicates(["a", "b"])) == 21


@pytest.mark.parametrize(
    "text", ["__import__('os')", "a.real", "a[0]", "'x' * 9", "a if b else 1", "lambda: 1", "abs(a, b)", "a ="]
)
def test_an_expression_is_only_arithmetic(text):
    with pytest.raises(ValueError, match=r"may hold only|Cannot read"):
        Expression(text)


@pytest.mark.parametrize("acquisition", ["integrated_variance", "variance"])
def test_a_study_can_learn_a_function(acquisition):
    study, Z = gf.Study({"x": (-0.5, 1)}, learn="y", acquisition=acquisition), lin(200, -0.5, 1)
    study.run(lambda params: wave([params["x"]]), 20)
    assert relative_error(study.model().predict(Z), wave(Z.T)) < 0.02


def test_suggest_goes_to_the_gap_and_buys_the_cheap_source_there(command):
    cheap, accurate = np.r_[lin(12, 0, 0.4), lin(5, 0.85, 1)], np.c_[[0.0, 0.12, 0.25, 0.4, 0.9, 1.0]]
    X, y, source = stacked(L=(cheap, low(cheap)), H=(accurate, high(accurate)))
    gf.MultiFidelityGP("H").fit(pd.DataFrame(X, columns=["x"]), y, source).save("model.gpf")
    table = pd.read_csv(io.StringIO(command("suggest", "model.gpf", "-n", 2, "--costs", "L=0.05,H=1").out))
    assert table.x.between(0.45, 0.8).all()
    assert table.x[0] != table.x[1]
    assert table.source.tolist() == ["L", "L"]


@pytest.mark.parametrize("method", ["integrated_variance", "variance"])
def test_a_batch_of_suggestions_is_what_conditioning_one_by_one_gives(method):
    from gpfuse.kernels import Matern32

    rng = np.random.default_rng(0)
    X, pool = rng.random((12, 2)), rng.random((200, 2))
    gp = gf.GP(Matern32(), noise=0.05).fit(X, np.sin(5 * X[:, 0]) + np.cos(4 * X[:, 1]))
    for point in gf.suggest(gp, 4, candidates=pool, method=method).to_numpy():
        covariance = gp.predict(pool, return_cov=True)[1]
        shared = np.diag(covariance) ** 2 if method == "variance" else (covariance**2).mean(axis=0)
        removed = shared / (np.diag(covariance) + 0.05**2)
        assert removed[(pool == point).all(axis=1)] > 0.98 * removed.max()
        gp = gp.condition([point], [0.0])


def test_suggest_repeats_neither_a_candidate_nor_an_exact_run():
    X = lin(9)
    exact, noisy = (gf.GP(noise=noise).fit(X, np.sin(5 * X[:, 0])) for noise in (0, 0.1))
    assert sorted(gf.suggest(exact, 4, candidates=np.c_[[0.3, 0.3, 0.5, 0.6]]).x0) == [0.3, 0.6]
    assert len(gf.suggest(noisy, 3, candidates=X)) == 3
    with pytest.raises(gf.InputError, match="run already"):
        gf.suggest(exact, candidates=X)


def test_failures_that_come_by_chance_do_not_stall_the_search():
    for seed in range(8):
        failing, study = iter(np.random.default_rng(seed).random(40) < 0.3), gf.Study(SQUARE, random_state=seed)
        assert study.run(lambda params: np.nan if next(failing) else bowl(params), 40).value < 1e-3  # noqa: B023


@pytest.mark.parametrize(
    ("text", "values", "expected"),
    [
        ("yield / lambda - class", {"yield": 6, "lambda": 3, "class": 1}, 1),
        ("min(min, None) + 1e1", {"min": 1, "None": 2}, 11),
        ("Sag (mm)", {"Sag (mm)": 4}, 4),
        ("Top speed [m/s]", {"Top speed [m/s]": 4}, 4),
        ("abs (x)", {"x": -4}, 4),
        ("`cl/cd` * `a.b`", {"cl/cd": 2, "a.b": 3}, 6),
        ("2 * \N{MICRO SIGN}", {"\N{MICRO SIGN}": 2}, 4),
        ("4000000000 * 4000000000 * n", {"n": 4_000_000_000}, 6.4e28),
        ("-n * n", {"n": np.array([2**40])}, -(2.0**80)),
    ],
)
def test_an_expression_takes_any_name_and_any_size(text, values, expected):
    assert Expression(text).names == values.keys()
    assert Expression(text)(values) == pytest.approx(expected)


def test_a_heading_may_be_one_side_of_a_constraint():
    study = gf.Study(UNIT, constraints=["0 <= Sag (mm) <= Limit %"])
    assert study.goal.needs == {"value", "Sag (mm)", "Limit %"}


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: gf.Study({"x": (0, 10**400)}),
        lambda: gf.Real(0, 10**5000),
        lambda: gf.Study(UNIT).add({"x": 10**400}, 1),
        lambda: gf.Study(UNIT).add({"x": 0}, 1, cost=10**400),
        lambda: gf.Study(UNIT).tell(10**400, 1),
        lambda: gf.Study(UNIT).run(bowl, 10**400),
        lambda: gf.Study(UNIT, noise=10**400),
        lambda: gf.Study({"alloy": ["al", "ti"]}, minimize="2 * alloy"),
    ],
)
def test_what_cannot_be_computed_with_gets_one_sentence(attempt):
    with pytest.raises(gf.InputError) as caught:
        attempt()
    assert len(str(caught.value)) < 200
