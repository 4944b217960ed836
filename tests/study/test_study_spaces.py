"""Ordered lists, steps, linear constraints, conditions, angles and fixed inputs."""

import io
import itertools
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import gpfuse as gf
from gpfuse import InputError, Study
from gpfuse.search import candidates
from gpfuse.search.expressions import margins

E6 = [value * decade for decade in (10, 100, 1000) for value in (10, 15, 22, 33, 47, 68)]


def shares(count, relation="== 1", **options):
    names = [f"s{at}" for at in range(count)]
    return {
        "inputs": dict.fromkeys(names, gf.Real(0, 1, **options)),
        "constraints": [f"{' + '.join(names)} {relation}"],
    }


def drawn(study, count=1000):
    return pd.DataFrame(study.space.decode(candidates.scattered(study.space, count, np.random.default_rng(1))))


def asked(study):
    return pd.DataFrame([trial.params for trial in study.trials])


@pytest.mark.parametrize(
    ("choices", "is_log"), [(E6, True), ([20, 40, 60, 80], False), ([0, 1, 10, 100], False), ([8, 2, 4], True)]
)
def test_a_list_of_numbers_is_spaced_about_evenly(choices, is_log):
    kind = Study({"x": choices}).space.dimensions["x"]
    gaps = np.diff(kind.to_unit(sorted(choices)))
    assert kind.log == is_log and gaps.min() > 0.8 * gaps.max()


def test_order_finds_one_value_among_many_and_hands_it_out_as_given():
    study = Study({"R1": E6, "R2": E6, "heat": [20, 37.5, 60]})
    best = study.run(lambda p: math.log(p["R1"] / 2200) ** 2 + math.log(p["R2"] / 330) ** 2 + p["heat"] / 60, 25)
    assert repr(best.params) == "{'R1': 2200, 'R2': 330, 'heat': 20}"
    assert set(asked(study).R1) <= set(E6)
    study.add({"R1": 2000, "R2": 330, "heat": 20}, 0.0)  # informs the model, but cannot be bought
    assert study.best == best


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (gf.Real(0.1, 0.5, step=0.1), "0.1 0.2 0.3 0.4 0.5"),
        (gf.Real(-0.3, 0.4, step=0.3), "-0.3 0.0 0.3"),
        (gf.Real(1e-9, 4e-9, log=True, step=1e-9), "1e-09 2e-09 3e-09 4e-09"),
        (gf.Integer(10, 30, step=10), "10 20 30"),
        (gf.Real(0, 360, step=90, periodic=True), "0.0 90.0 180.0 270.0"),
    ],
)
def test_steps_print_cleanly_and_run_out(kind, texts):
    study = Study({"x": kind}, noise=0)
    study.run(lambda p: p["x"], 9)
    assert " ".join(map(repr, sorted(trial.params["x"] for trial in study.trials))) == texts
    assert study.stop_reason == "space exhausted"


@pytest.mark.parametrize(("count", "relation", "others"), [(3, "== 1", 2), (12, "== 1", 11), (9, "<= 1", 9)])
def test_shares_are_drawn_uniformly(count, relation, others):
    points = drawn(Study(**shares(count, relation)))
    assert len(points) == 1000 and points.sum(axis=1).max() < 1 + 1e-12
    for name in ("s0", "s2"):  # each is Beta(1, others)
        assert stats.kstest(points[name], stats.beta(1, others).cdf).statistic < 0.06


def test_inputs_in_order_are_drawn_as_order_statistics():
    names = [f"x{at}" for at in range(9)]
    points = drawn(Study(dict.fromkeys(names, (0, 1)), constraints=[" < ".join(names)]))
    assert (np.diff(points, axis=1) > 0).all()
    for at, name in enumerate(names):
        assert stats.kstest(points[name], stats.beta(at + 1, 9 - at).cdf).statistic < 0.06


@pytest.mark.parametrize("seed", range(5))
def test_the_nearest_point_is_that_of_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.5, 2, 4).round(2)
    rules = [" + ".join(f"{w} * x{at}" for at, w in enumerate(weights)) + " == 2", "x0 - x1 / 2 >= 0.1"]
    space = Study({f"x{at}": (0, 1) for at in range(4)}, constraints=rules).space
    limits = [optimize.LinearConstraint(weights, 2, 2), optimize.LinearConstraint([1, -0.5, 0, 0], 0.1)]
    X = rng.random((6, 4))
    for x, found in zip(X, space.nearest(X), strict=True):
        distance = lambda z, x=x: ((z - x) ** 2).sum()  # noqa: E731
        truth = optimize.minimize(distance, x, bounds=[(0, 1)] * 4, constraints=limits, tol=1e-13).x
        assert found == pytest.approx(truth, abs=1e-5)
    assert space.is_allowed(space.nearest(X)).all()


def test_a_climb_keeps_the_sum_and_leaves_a_wall_only_uphill():
    space = Study(**shares(3)).space
    X, gradients = np.array([[0.0, 0.5, 0.5]] * 2), np.array([[-1.0, 2.0, 1.0], [3.0, 0.0, 0.0]])
    moves = space.free_directions(X, gradients) @ gradients[:, :, None]
    assert moves[:, :, 0] == pytest.approx(np.array([[0, 0.5, -0.5], [2, -1, -1]]))


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("1e20 + 2 * (a - b / 4) <= -a * sqrt(4)", ({"a": -4, "b": 0.5}, -1e20)),
        ("a * b <= 1", None),
        ("abs(a) <= 1", None),
        ("1 / a <= 1", None),
    ],
)
def test_what_is_linear(text, form):
    assert margins(text)[0].linear_form == form


@pytest.mark.parametrize("step", [None, 0.01])
def test_the_best_mixture_is_found_on_its_edge(step):
    study = Study(**shares(4, step=step))
    best = study.run(lambda p: sum((x - c) ** 2 for x, c in zip(p.values(), (0.6, 0.3, 0.1, -0.2), strict=True)), 25)
    assert list(best.params.values()) == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.011)
    assert asked(study).sum(axis=1).tolist() == pytest.approx([1] * len(study.trials), abs=1e-12)
    assert step is None or (asked(study) == asked(study).round(2)).all(axis=None)


@pytest.mark.parametrize(
    ("inputs", "rules"),
    [
        (shares(10, step=0.05)["inputs"], shares(10)["constraints"]),
        ({"a": gf.Real(0, 50, step=5), "b": (10, 90), "c": gf.Real(0.1, 9, log=True)}, ["a + b + c == 100"]),
        ({"a": gf.Integer(0, 99), "b": gf.Integer(0, 99), "c": [1, 2, 5]}, ["a + 2 * b + c == 120", "a >= b"]),
        ({"a": (0, 1), "b": (0, 1), "c": (0, 1)}, ["1 <= a + b + c <= 1", "a - b == 0"]),
        ({"a": (0, 1), "b": (0, 1), "c": (0, 1)}, ["a + b + c == 1", "a * b >= 0.1"]),
        ({"a": (0, 1), "b": (0, 1), "c": gf.Real(0, 1, when={"k": "x"}), "k": ["x", "y"]}, ["a + b + c == 1"]),
    ],
)
def test_every_run_meets_mixed_constraints(inputs, rules):
    study = Study(inputs, constraints=rules, first_runs=4)
    study.run(lambda p: sum(math.sin(at + x) for at, x in enumerate(p.values()) if not isinstance(x, str)), 9)
    study.sample(10)
    points = asked(study)
    assert len(points.drop_duplicates()) == 19
    for margin in itertools.chain(*map(margins, rules)):
        assert (margin(points) >= 0).all()


def test_a_noisy_search_on_steps_repeats_points_exactly_or_not_at_all():
    study, rng = Study(**shares(4, step=0.05)), np.random.default_rng(0)
    study.run(lambda p: (p["s0"] - 0.4) ** 2 + p["s1"] + 0.1 * rng.standard_normal(), 40)
    points = asked(study).drop_duplicates()
    assert len(study.trials) == 40 > len(points) == len(points.round(6).drop_duplicates())


def test_shares_as_they_were_weighed_may_be_the_answer():
    study = Study(**shares(3))
    study.add({"s0": 0.33, "s1": 0.33, "s2": 0.33}, 2.0)
    study.add({"s0": 0.3, "s1": 0.3, "s2": 0.3}, 1.0)
    assert study.best.value == 2


COOLED = {
    "cooling": ["none", "air", "water"],
    "fins": gf.Integer(2, 4, when={"cooling": "air"}),
    "pump": gf.Category(["small", "large"], when={"cooling": ["water"]}),
    "stages": gf.Integer(1, 2, when={"pump": "large"}),
}


def test_an_input_is_varied_only_where_it_applies():
    study = Study(COOLED, noise=0)
    study.run(lambda p: p["fins"] + p["stages"], 30)
    assert len(study.trials) == 1 + 3 + 1 + 2 and study.stop_reason == "space exhausted"
    assert study.runs[["fins", "pump", "stages"]].count().tolist() == [3, 3, 2]
    again = Study(COOLED)
    again.add(study.runs)
    assert asked(again).equals(asked(study))


@pytest.mark.parametrize("others", [{}, {"x": (0, 1)}])
def test_both_models_see_an_angle_as_periodic(others):
    study = Study({"angle": gf.Real(-180, 180, periodic=True), **others})
    best = study.run(lambda p: p.get("x", 0) - math.cos(math.radians(p["angle"] - 178)), 18)
    assert best.params["angle"] == pytest.approx(178, abs=1)
    ends = study.model().predict({"angle": [-180, 180, 540]} | {name: [0.5] * 3 for name in others})
    assert np.ptp(ends) < 1e-6
    X = np.array([[0.0, 0.5], [1.0, 0.5]])[:, : study.space.width]
    assert np.ptp(study.state.search_models(study.trials).predict(X)[0]) < 1e-6


def test_fixed_inputs_get_their_own_best():
    def simulate(p):
        return (p["x"] - 0.2) ** 2 if p["batch"] == "A" else (p["x"] - 0.7) ** 2 + 0.3

    study = Study({"x": (0, 1), "batch": ["A", "B"]})
    study.run(simulate, 10)
    for _ in range(3):
        for trial in study.ask(2, fixed={"batch": "B"}):
            study.tell(trial, simulate(trial.params))
    later = asked(study)[10:]
    assert set(later.batch) == {"B"} and (later.x - 0.7).abs().min() < 0.01


def test_a_fixed_share_leaves_the_rest_to_the_others():
    study = Study(**shares(4), first_runs=3)
    for _ in range(6):
        trial = study.ask(fixed={"s0": 0.37})
        study.tell(trial, trial.params["s1"])
    assert set(asked(study).s0) == {0.37} and asked(study).sum(axis=1).tolist() == pytest.approx([1] * 6)


def test_fixed_inputs_pick_among_candidates_and_switch_on_their_condition():
    study = Study(pd.DataFrame({"x": [0.1, 0.2, 0.3, 0.4], "lot": list("ABAB")}))
    assert sorted(trial.params["x"] for trial in study.ask(3, fixed={"lot": "B"})) == [0.2, 0.4]
    assert [trial.params["cooling"] for trial in Study(COOLED).ask(2, fixed={"fins": 3})] == ["air"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gf.Real(0, 1, step=2), "at least two values"),
        (lambda: gf.Real(0, 1, step=0), "step must be"),
        (lambda: gf.Integer(0, 9, step=1.5), "whole number"),
        (lambda: gf.Real(1, 9, log=True, periodic=True), "log scale"),
        (lambda: gf.Ordered(["a", "b"]), "different finite numbers"),
        (lambda: Study({"x": gf.Real(0, 1, when={"y": 1}), "y": (0, 1)}), "no input with choices"),
        (lambda: Study({"x": gf.Real(0, 1, when={"y": "c"}), "y": ["a", "b"]}), "'c' is not one of"),
        (lambda: Study({"x": gf.Integer(0, 1, when={"y": 1}), "y": gf.Integer(0, 1, when={"x": 1})}), "circle"),
        (lambda: Study({"a": (0, 1), "b": (0, 1)}, constraints=["a * b == 0.5"]), "must be linear"),
        (lambda: Study({"a": (0, 1)}, constraints=["mass == 5"]), "give it a range"),
        (lambda: Study(**shares(3, "== 4")).ask(), "can add up"),
        (lambda: Study(**shares(9, step=0.3)).ask(), "can add up"),
        (lambda: Study({"x": (0, 1)}).ask(fixed={"y": 1}), "no input 'y'"),
        (lambda: Study({"x": (0, 1)}).ask(fixed={"x": 2}), "outside its bounds"),
        (lambda: Study({"x": E6}).ask(fixed={"x": 200}), "nearest of its values is 220"),
        (lambda: Study(**shares(3)).ask(fixed={"s0": 0.7, "s1": 0.7}), "with the fixed values"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


LAB = """
minimize = "y"
constraints = ["a + b + c == 1"]
[inputs]
a = { low = 0, high = 1, step = 0.05 }
b = { low = 0, high = 1, step = 0.05 }
c = { low = 0, high = 1, step = 0.05 }
R = [100, 220, 470]
batch = { choices = [7, 8, 9], ordered = false }
angle = { low = 0, high = 360, periodic = true }
cooling = ["air", "water"]
fins = { low = 2, high = 9, integer = true, when = { cooling = "air" } }
"""


def test_a_study_file_has_them_all(command):
    Path("lab.toml").write_text(LAB)
    kinds = gf.open_study("lab.toml").space.dimensions
    assert (kinds["R"], kinds["batch"]) == (gf.Ordered([100, 220, 470]), gf.Category([7, 8, 9]))
    for count, fixed in ((14, "batch=8"), (2, "batch=9,a=0.25")):
        sheet = pd.read_csv(io.StringIO(command("ask", "lab.toml", "-n", count, "--fixed", fixed).out))
        assert (sheet.fins.isna() == (sheet.cooling == "water")).all()
        assert (sheet.a + sheet.b + sheet.c).tolist() == pytest.approx([1] * count)
        sheet.assign(y=sheet.b + np.cos(np.radians(sheet.angle))).to_csv("told.csv", index=False)
        assert command("tell", "lab.toml", "told.csv").err == f"told.csv: {count} recorded.\n"
    assert (set(sheet.batch), set(sheet.a)) == ({9}, {0.25})
    assert "no batch '5'" in command("ask", "lab.toml", "--fixed", "batch=5").err
    assert command("report", "lab.toml").ok
    page = Path("lab.html").read_text(encoding="utf-8")
    assert "in steps of 0.05" in page and "when cooling is air" in page


@pytest.mark.parametrize("rule", ["{} <= 1", "{} == 1", "in order"])
def test_a_study_file_searches_nine_inputs_that_fill_little_of_their_box(command, rule):
    names = [f"x{at}" for at in range(9)]
    text = " <= ".join(names) if rule == "in order" else rule.format(" + ".join(names))
    inputs = "".join(f"{name} = {{ low = 0, high = 1, step = 0.01 }}\n" for name in names)
    Path("lab.toml").write_text(f'minimize = "y"\nconstraints = ["{text}"]\n[inputs]\n{inputs}')
    for count in (14, 2):
        sheet = pd.read_csv(io.StringIO(command("ask", "lab.toml", "-n", count).out), dtype=str)
        assert all(len(cell) <= len("0.01") for cell in sheet[names].to_numpy().ravel())
        X = (100 * sheet[names].to_numpy(dtype=float)).round()
        meets = {"{} <= 1": X.sum(axis=1) <= 100, "{} == 1": X.sum(axis=1) == 100, "in order": np.diff(X) >= 0}
        assert len(np.unique(X, axis=0)) == count and meets[rule].all()
        sheet.assign(y=((X - 10) ** 2).sum(axis=1)).to_csv("told.csv", index=False)
        assert command("tell", "lab.toml", "told.csv").ok


@pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")
def test_the_circuit_example_agrees_with_a_calculation_by_hand(command):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "circuit", "circuit")
    study = gf.open_study("circuit/study.toml")
    study.enqueue({"R1": 150e3, "R2": 22e3, "RC": 4700, "RE1": 330, "RE2": 470, "CE": 10})
    assert command("run", "circuit/study.toml", "--budget", 1).ok
    base, divider = 12 * 22 / 172, 150e3 * 22 / 172
    emitter = (base - 0.66) / (800 + divider / 200)
    outputs = study.trials[0].outputs
    assert outputs["supply"] == pytest.approx(1000 * (emitter + 12 / 172e3), rel=0.05)
    assert outputs["gain"] == pytest.approx(4700 * 22 / 26.7 / (330 + 0.026 / emitter), rel=0.05)
