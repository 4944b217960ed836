"""Studies of several objectives, from Python and from the command line."""

import html
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import moocore
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import gpfuse as gf

SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
BOTH = {"minimize": "mass", "maximize": "lift"}


def bowls(params, source=None):
    """The best designs have y = 0.3 and x from 0.2 to 0.8, where √mass + √−lift = 0.6."""
    x, off = params["x"], (params["y"] - 0.3) ** 2
    outputs = {"mass": (x - 0.2) ** 2 + off, "lift": -((x - 0.8) ** 2) - off}
    return {name: 0.9 * value + 0.02 * x for name, value in outputs.items()} if source == "coarse" else outputs


def missed(designs):
    """Of the best hypervolume up to (0.4, 0.4), which is 0.4² − 0.6⁴/6, by the true values of these designs."""
    values = pd.DataFrame(map(bowls, designs.to_dict("records"))) * [1, -1]
    return 1 - moocore.hypervolume(values.to_numpy(), ref=0.4) / (0.4**2 - 0.6**4 / 6)


@pytest.fixture(scope="module")
def searched():
    study = gf.Study(SQUARE, **BOTH)
    study.run(bowls, 25)
    return study


def test_the_search_finds_the_front(searched):
    # Twenty evenly spread points of the true front miss 0.016.
    assert missed(searched.front) < 0.03
    assert np.abs(searched.front.y - 0.3).median() < 0.01


def test_the_front_is_the_feasible_runs_on_the_target_that_nothing_beats():
    study = gf.Study(SQUARE, {"coarse": 0.1, "fine": 1}, "fine", minimize="2 * a", maximize="b", constraints=["c < 1"])
    runs = pd.DataFrame(np.random.default_rng(0).integers(0, 8, (60, 3)) / 4, columns=list("abc"))
    runs = runs.assign(b=runs.a + runs.b, x=np.linspace(0, 1.2, 60), y=0.5, source=["fine", "fine", "coarse"] * 20)
    study.add(runs)
    kept = runs[(runs.source == "fine") & (runs.c < 1) & (runs.x <= 1)]
    beaten = [
        ((kept.a <= a) & (kept.b >= b) & ((kept.a < a) | (kept.b > b))).any()
        for a, b in zip(kept.a, kept.b, strict=True)
    ]
    front = study.front
    assert sorted(front.trial) == kept.index[~np.array(beaten)].tolist()
    assert list(front) == ["trial", "x", "y", "a", "b", "c", "2 * a", "knee"]
    assert front["2 * a"].tolist() == sorted(2 * front.a)
    assert study.runs.query("front != ''").trial.tolist() == sorted(front.trial)


def test_the_predicted_front_holds_the_truth(searched):
    front = searched.predicted_front
    truth = pd.DataFrame(map(bowls, front.to_dict("records")))
    assert missed(front) < missed(searched.front)
    for name in truth:
        assert truth[name].between(front[f"{name}_lower"], front[f"{name}_upper"]).mean() > 0.9
    np.testing.assert_allclose(searched.model().predict(front[["x", "y"]]), front[["mass", "lift"]], atol=1e-9)
    assert front.x[front.knee].item() == pytest.approx(0.5, abs=0.03)


def test_units_and_the_order_of_the_objectives_change_nothing():
    X = pd.DataFrame(np.random.default_rng(1).random((14, 2)), columns=["x", "y"])
    runs = X.join(pd.DataFrame(map(bowls, X.to_dict("records")))).assign(cost_=lambda runs: np.exp(3 * runs.y))

    def asked(**aims):
        study = gf.Study(SQUARE, **aims)
        study.add(runs)
        return [list(trial.params.values()) for trial in study.ask(3)]

    plain = asked(minimize=["mass", "cost"], maximize="lift")
    np.testing.assert_allclose(asked(minimize=["-lift", "cost", "mass"]), plain, atol=1e-6)
    np.testing.assert_allclose(asked(minimize="1e6 * cost + 3", maximize=["lift / 50", "7 - mass"]), plain, atol=1e-3)


@pytest.mark.parametrize("limit", ["lift >= -0.05", "-0.05 < `lift`"])
def test_a_limit_on_an_objective_keeps_the_search_within_it(limit):
    study = gf.Study(SQUARE, **BOTH, constraints=[limit])
    assert study.goal.objective_limits == (np.inf, 0.05)
    front = study.run(bowls, 22)
    assert len(front) >= 11
    assert -0.05 <= front.lift.min() < -0.04


def test_failures_constraints_and_workers_go_together():
    def fragile(params):
        return None if params["x"] > 0.85 else bowls(params) | {"heat": np.exp(8 * params["y"])}

    study = gf.Study(SQUARE, **BOTH, constraints=["heat <= 7", "x >= 0.3"])
    with ThreadPoolExecutor(3) as pool:
        front = study.run(fragile, 36, executor=pool)
    assert (front.heat <= 7).all()
    assert front.x.min() >= 0.3
    assert front.y.median() == pytest.approx(np.log(7) / 8, abs=0.02)
    assert (study.predicted_front.y < np.log(7) / 8 + 0.01).all()


def test_a_batch_spreads_along_the_front(searched):
    study = gf.Study(SQUARE, **BOTH)
    study.add(searched.runs[:12])
    assert np.diff(sorted(trial.params["x"] for trial in study.ask(5))).min() > 0.02
    assert {trial.params["y"] for trial in study.ask(2, fixed={"y": 0.9})} == {0.9}


def test_a_cheap_source_saves_runs_of_the_target():
    both, alone = gf.Study(SQUARE, {"coarse": 0.05, "fine": 1}, "fine", **BOTH), gf.Study(SQUARE, **BOTH)
    assert missed(both.run(bowls, 10)) < missed(alone.run(bowls, 10))
    assert set(both.runs.source[both.front.trial]) == {"fine"}


@pytest.mark.parametrize("noise", ["auto", {"mass": 0.02, "lift": 0.02}])
def test_under_noise_the_answer_is_the_models(noise):
    rng, study = np.random.default_rng(0), gf.Study(SQUARE, **BOTH, noise=noise)
    study.run(lambda params: {name: value + 0.02 * rng.normal() for name, value in bowls(params).items()}, 36)
    assert missed(study.predicted_front) < missed(study.front)
    assert "by the model, with 95% intervals, as the runs are noisy" in study._repr_html_()


def test_rough_but_exact_runs_are_confirmed():
    study = gf.Study(SQUARE, **BOTH)
    study.run(lambda params: {name: y + 0.02 * np.sin(1e4 * params["x"]) for name, y in bowls(params).items()}, 25)
    assert study.runs.duplicated(["x", "y"]).sum() == 1
    assert "runs that nothing beats" in study._repr_html_()
    assert "noisy" not in study._repr_html_()


def test_the_front_of_a_table_is_found_early():
    grid = pd.DataFrame([(x, y) for x in np.linspace(0, 1, 11) for y in np.linspace(0, 1, 11)], columns=["x", "y"])
    study = gf.Study(grid, **BOTH)
    assert study.run(bowls, 24).x.tolist() == pytest.approx(np.linspace(0.2, 0.8, 7))
    assert study.predicted_front.x.tolist() == pytest.approx(np.linspace(0.2, 0.8, 7))


def test_any_space_has_a_front(tmp_path):
    space = {
        "alloy": ["al", "ti"],
        "x": gf.Real(0, 1, step=0.05),
        "coat": gf.Real(0, 1, when={"alloy": "ti"}),
        "turn": gf.Real(0, 360, periodic=True),
    }

    def simulate(params):
        return bowls(
            {"x": params["x"], "y": 0.3 + 0.4 * (params["alloy"] == "ti") + 0.1 * np.sin(params["turn"] / 57.3)}
        )

    study = gf.Study(space, **BOTH)
    front = study.run(simulate, 30)
    assert (front.alloy == "al").mean() > 0.8
    assert front.coat[front.alloy == "al"].isna().all()
    gf.write_report(study, tmp_path / "page.html")
    assert "x rises as mass rises" in (tmp_path / "page.html").read_text()


def test_six_objectives_are_searched_and_drawn(tmp_path):
    corners = np.exp(2j * np.pi * np.arange(6) / 6) * 0.2 + 0.5 + 0.5j
    result = gf.minimize(lambda x: np.abs(complex(*x) - corners) ** 2, [(0, 1)] * 2, 18)
    # The best designs fill the hexagon, which is a tenth of the square.
    assert (np.hypot(*(result.x - 0.5).T) < 0.21).sum() >= 9
    assert [label.get_text() for label in gf.plots.front(result.study).get_xticklabels()] == [f"f{k}" for k in range(6)]
    assert gf.plots.front(result.study, "f4", 2).get_ylabel() == "f2 (lower is better)"
    pyplot.close("all")


def test_a_study_gains_an_objective_and_resumes(tmp_path):
    with gf.Study(SQUARE, path=tmp_path / "runs.db", minimize="mass") as single:
        single.run(bowls, 8)
        first = single.runs
    unbroken = shutil.copy(tmp_path / "runs.db", tmp_path / "unbroken.db")
    for _ in range(6):
        with gf.Study(SQUARE, path=tmp_path / "runs.db", **BOTH) as study:
            study.tell(trial := study.ask(budget=14), bowls(trial.params))
            runs = study.runs
    with gf.Study(SQUARE, path=unbroken, **BOTH) as study:
        study.run(bowls, 14)
        pd.testing.assert_frame_equal(study.runs, runs)
    pd.testing.assert_frame_equal(runs[:8].drop(columns="front"), first)
    assert runs.lift[8:].max() > -0.03 > runs.lift[5:8].max()
    with pytest.raises(gf.InputError, match="no output 'price'"):
        gf.Study(SQUARE, path=tmp_path / "runs.db", minimize=["mass", "price"])


def pair(x):
    return (x[0] - 0.2) ** 2, (x[0] - 0.8) ** 2


@pytest.mark.parametrize("is_saved", [False, True])
def test_minimize_takes_a_function_of_several_values(tmp_path, is_saved):
    calls, path = [], tmp_path / "runs.db" if is_saved else None
    result = gf.minimize(lambda x: calls.append(x) or pair(x), [(0, 1)], 12, x0=[[0.5], [0.9]], path=path)
    assert result.nfev == len(calls) == 12
    np.testing.assert_allclose(result.fun, [pair(x) for x in result.x])
    assert ((result.x > 0.19) & (result.x < 0.81)).sum() >= 8
    assert result.x[result.knee] == pytest.approx([0.5], abs=0.1)
    if is_saved:
        assert gf.minimize(lambda x: calls.append(x) or pair(x), [(0, 1)], 14, path=path).nfev == len(calls) == 14


@pytest.mark.parametrize("failure", [np.nan, 1e6, None, (np.nan, np.nan)])
def test_a_bare_value_among_several_is_a_failed_run(failure):
    result = gf.minimize(lambda x: failure if x[0] < 0.3 else pair(x), [(0, 1)], 8, x0=[[0.5], [0.1]])
    assert (result.nfev, result.study.trials[1].state) == (8, "failed")
    assert result.x.min() >= 0.3


def test_replicates_are_all_made_and_count_once():
    result = gf.minimize(pair, [(0.2, 0.8)], 9, replicates=3)
    assert result.study.runs.x0.value_counts().tolist() == [3, 3, 3]
    assert len(result.x) == 3


@pytest.mark.parametrize("noise", [{"f0": 0.01, "f1": 0.02}, {"f1": 0.02}])
def test_minimize_takes_the_noise_of_each_value(noise):
    lower, upper = gf.minimize(pair, [(0, 1)], 8, noise=noise).interval
    assert 0.01 < np.median((upper - lower)[:, 1]) < 0.2


def test_an_objective_of_the_inputs_is_not_predicted():
    study = gf.Study(SQUARE, minimize="x + y", maximize="lift")
    study.run(bowls, 8)
    front = study.predicted_front
    for column in ("x + y", "x + y_lower", "x + y_upper"):
        np.testing.assert_allclose(front[column], front.x + front.y)


def test_minimize_takes_known_values_and_named_aims():
    result = gf.minimize(pair, [(0, 1)], 3, x0=[[0.1], [0.6]], y0=[pair([0.1]), pair([0.6])])
    assert (result.nfev, result.fun.shape[1]) == (3, 2)
    single = gf.minimize(pair, [(0, 1)], 15, minimize="f0", constraints=["f1 <= 0.04"])
    assert single.x == pytest.approx([0.6], abs=0.01)
    with pytest.raises(gf.InputError, match="must return a number"):
        gf.minimize(lambda x: (x[0], x), [(0, 1)] * 2, 3)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda study: study.best, "use study.front"),
        (lambda study: study.predicted_best, "use study.predicted_front"),
        (lambda study: study.run(bowls, 5, stop_at=1), "stop_at does not go with several"),
        (gf.plots.best_against_cost, "use plots.hypervolume"),
        (lambda study: gf.plots.front(study, "drag"), "no objective 'drag'"),
        (lambda _: gf.Study(SQUARE).front, "Only a study of several objectives"),
        (lambda _: gf.Study(SQUARE, minimize=list("abcdefg")), "up to 6 objectives"),
        (lambda _: gf.Study(SQUARE, minimize="a", maximize=["b", "a"]), "'a' comes twice"),
        (lambda _: gf.Study(SQUARE, **BOTH, noise=0.1), "give noise by output"),
        (lambda _: gf.Study(SQUARE, minimize=[]), "one or more outputs"),
        (lambda _: gf.Study(SQUARE, **BOTH, acquisition="bound"), "leave acquisition out"),
        (lambda _: gf.Study(SQUARE, **BOTH, uncertain={"y": 0.5}), "do not go with several objectives"),
    ],
)
def test_what_needs_one_objective_says_so(use, message):
    with pytest.raises(gf.InputError, match=message):
        use(gf.Study(SQUARE, **BOTH))


@pytest.mark.parametrize(("runs", "words"), [(0, "None yet"), (1, "best in everything"), (2, "2 runs that nothing")])
def test_a_young_study_has_a_report(tmp_path, runs, words):
    study = gf.Study(SQUARE, **BOTH)
    for x in (0.3, 0.7)[:runs]:
        study.add({"x": x, "y": 0.5}, bowls({"x": x, "y": 0.5}))
    gf.write_report(study, tmp_path / "page.html")
    assert words in (tmp_path / "page.html").read_text()
    assert (len(study.front), len(study.predicted_front) > 0) == (runs, runs == 2)


def test_the_commands_show_the_front(command, searched):
    Path("study.toml").write_text('minimize = ["mass"]\nmaximize = "lift"\n[inputs]\nx = [0.0, 1.0]\ny = [0.0, 1.0]\n')
    searched.runs[["x", "y", "mass", "lift"]].to_csv("runs.csv", index=False)
    assert command("tell", "study.toml", "runs.csv").ok
    front = searched.front
    status = command("status", "study.toml").out
    assert f"{len(front)} runs that nothing beats" in status
    assert f"Knee       trial {front.trial[front.knee].item()}:" in status
    printed = {flag: command("status", "study.toml", flag).out for flag in ("--csv", "--front", "--predicted-front")}
    runs, confirmed, predicted = (pd.read_csv(io.StringIO(text)) for text in printed.values())
    assert set(runs.trial[runs.front.notna()]) == set(confirmed.trial) == set(front.trial)
    assert missed(predicted) < 0.03
    Path("again.csv").write_text(printed["--csv"])
    assert command("tell", "study.toml", "again.csv").ok
    assert command("status", "study.toml", "--csv").out == printed["--csv"]
    assert command("report", "study.toml", "-o", "page.html").ok
    page = html.unescape(Path("page.html").read_text())
    for words in ("Study to minimize mass and maximize lift", "x rises as mass rises", "y stays near", "The knee"):
        assert words in page
