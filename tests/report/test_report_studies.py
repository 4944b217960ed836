from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import gpfuse as gf

XS = (0.0, 0.2, 0.1, 0.6, 0.45)


def told(inputs=None, **options):
    study = gf.Study(inputs if inputs is not None else {"x": (0, 1)}, **options)
    for x in XS:
        study.add({"x": x, "u": x * 7 % 1}, {"y": 1 - (x - 0.5) ** 2, "c": x}, cost=2)
    for x in (0.9, 1.0):
        study.add({"x": x, "u": 0.5}, failure="<b>mesh", cost=1)
    return study


def page_of(study, folder):
    gf.write_report(study, folder / "page.html")
    return (folder / "page.html").read_text(encoding="utf-8")


def test_the_verdict_comes_first_and_text_stays_text(tmp_path):
    study = told(maximize="y", constraints=["c <= 0.25"])
    page = page_of(study, tmp_path)
    for phrase in ("y = 0.91, confirmed by trial 1", "a margin of 0.05", "x = 0.9 to 1, against none", "&lt;b&gt;"):
        assert page.index(phrase) < page.index("<img")
    assert "<b>" not in page + study._repr_html_() and "&lt;b&gt;mesh" in study._repr_html_()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"maximize": "y", "constraints": ["c >= 0.7"]}, "is missed by 0.1."),
        ({"learn": "y"}, "the typical error in y"),
        ({"maximize": "y", "inputs": pd.DataFrame({"x": [*XS, 0.5, 0.9, 1.0]})}, "confirmed by trial 4"),
        ({"maximize": "y", "inputs": {"x": (0, 1), "u": (0, 1)}, "uncertain": {"u": stats.uniform()}}, "no single run"),
    ],
)
def test_every_kind_of_study(options, phrase, tmp_path):
    assert phrase in page_of(told(**options), tmp_path)


def test_the_command_on_an_empty_and_a_failed_study(command):
    Path("s.toml").write_text('minimize = "y"\nbudget = 9\n[inputs]\nx = ["a", "b"]')
    assert command("report", "s.toml").ok and not Path("s.db").exists()
    assert "It has not started." in Path("s.html").read_text(encoding="utf-8")
    gf.Study({"x": ["a", "b"]}, path="s.db", minimize="y").add({"x": "a"}, failure="no licence")
    assert command("report", "s.toml").ok and "Yes, every one." in Path("s.html").read_text(encoding="utf-8")
    assert "also an input" in command("report", "s.toml", "-o", "s.db").err


def test_the_best_line_counts_only_feasible_runs():
    ax = gf.plots.best_against_cost(told(maximize="y", constraints=["c <= 0.5"]), ax=Figure().add_subplot())
    spent, best = ax.lines[-1].get_data()
    assert spent.tolist() == [2, 4, 6, 8, 10, 11, 12]
    np.testing.assert_allclose(best, [0.75, 0.91, 0.91, 0.91, 0.9975, 0.9975, 0.9975])


def test_the_acquisition_peaks_at_the_optimum():
    x, worth = gf.plots.acquisition(told(maximize="y"), ax=Figure().add_subplot()).lines[0].get_data()
    assert x[worth.argmax()] == pytest.approx(0.5, abs=0.03)
    assert 0.001 < worth.max() < 0.02
    with pytest.raises(gf.InputError, match="two finished runs"):
        gf.plots.acquisition(gf.Study({"x": (0, 1)}))


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_the_acquisition_never_ignores_the_odds_of_failing(seed):
    study = gf.Study({"x": (0, 1)}, random_state=seed)
    for x in (0.0, 0.15, 0.3, 0.45):
        study.add({"x": x}, 1 - x)
    for x in (0.6, 1.0):
        study.add({"x": x}, failure="mesh")
    x, worth = gf.plots.acquisition(study, ax=Figure().add_subplot()).lines[0].get_data()
    assert 0.45 < x[worth.argmax()] < 0.6 and not worth[x > 0.6].any()


def test_a_run_outside_the_space_is_shown_as_such(tmp_path):
    study = told({"x": (0, 0.3)}, maximize="y")
    ax = gf.plots.best_against_cost(study, ax=Figure().add_subplot())
    assert ax.lines[-1].get_ydata().max() == pytest.approx(0.91)
    assert [line.get_ydata().tolist() for line in ax.lines if line.get_marker() == "s"] == [[0.99, 0.9975]]
    assert "confirmed by trial 1" in page_of(study, tmp_path)
    assert "lies outside the space" in page_of(told({"x": (2, 3)}, maximize="y"), tmp_path)


def test_choices_of_any_kind_are_reported(tmp_path):
    study = gf.Study({"layers": [(8,), (8, 8), None], "x": (0, 1)})
    study.enqueue({"layers": None, "x": 0.1})
    study.enqueue({"layers": None, "x": 0.9})
    study.run(lambda params: params["x"] + len(params["layers"]), 10)
    assert "All have layers = None" in page_of(study, tmp_path)
