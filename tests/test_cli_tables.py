"""Users' tables on the command line: the roles of columns, odd names, units, dates and sheets."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpfuse as gf

X = np.array([0.0, 0.7, 1.1, 2.0, 2.9, 3.3, 4.1, 5.0, 5.8, 6.5])
QUICK = ("--kernel", "Gaussian", "--save", "model.gpf")


def table(result):
    assert result.ok, result.err
    return pd.read_csv(io.StringIO(result.out))


def fit(command, *arguments):
    result = command("fit", *arguments, *QUICK)
    assert result.ok, result.err
    return gf.load("model.gpf").fitted_, result


def roles(state):
    return [each.name for each in state.encoder.inputs], [each.name for each in state.outputs]


@pytest.fixture
def runs(command):
    frame = pd.DataFrame({"run": range(10), "rig": "B", "angle, deg": X, "drag": X**2, "lift": np.sin(X / 2)})
    frame.to_csv("runs.csv", index=False)
    return frame


@pytest.mark.parametrize("name", ["fit", "compare"])
@pytest.mark.parametrize(
    ("given", "example"),
    [
        ([], "--inputs run --inputs 'angle, deg' --inputs drag --output lift"),
        (["--output", "drag"], "--inputs run --inputs 'angle, deg' --inputs lift"),
        (["--inputs", "angle, deg"], "--output lift"),
    ],
)
def test_a_role_that_several_columns_could_fill_is_asked_for(command, runs, name, given, example):
    result = command(name, "runs.csv", *given)
    assert not result.ok
    assert "'run', 'rig', 'angle, deg', 'drag', 'lift'" in result.err
    assert result.err.endswith(f"as in: {example}")
    if name == "fit":
        fit(command, "runs.csv", *given, *shlex.split(example))


def test_a_role_that_one_column_can_fill_is_not_asked_for(command, runs):
    runs[["lift", "rig", "angle, deg"]].assign(remark="").to_csv("runs.csv", index=False)
    for given in (["--output", "lift"], ["--inputs", "angle, deg"]):
        assert roles(fit(command, "runs.csv", *given)[0]) == (["angle, deg"], ["lift"])


def test_a_column_that_one_file_lacks_is_not_dropped(command, runs):
    runs[["angle, deg", "drag", "lift"]].to_csv("a.csv", index=False)
    runs[["angle, deg", "lift"]].to_csv("b.csv", index=False)
    assert "--inputs" in command("fit", "a=a.csv", "b=b.csv", "--output", "lift", "--target", "b").err


@pytest.mark.parametrize(
    "options",
    [
        ["--inputs", "run,Angle, deg", "--output", "drag,lift"],
        ["--inputs", "run", "--inputs", "angle, deg", "--output", "drag", "--output", "lift"],
    ],
)
def test_a_name_with_a_comma_is_not_split(command, runs, options):
    assert roles(fit(command, "runs.csv", *options)[0]) == (["run", "angle, deg"], ["drag", "lift"])


def test_names_with_commas_and_equals_signs_can_be_renamed_and_be_sources(command):
    pd.DataFrame({"x, m": X, "T @ t=0": X, "T, fine": X + 1}).to_csv("runs.csv", index=False)
    state, _ = fit(command, "runs.csv", "--rename", "T @ t=0=a, b,x, m=x", "--inputs", "x", "--output", "a, b")
    assert roles(state) == (["x"], ["a, b"])
    state, _ = fit(command, "runs.csv", "--source-columns", "T @ t=0,T, fine", "--order", "T @ t=0,T, fine")
    assert state.sources == ("T @ t=0", "T, fine")
    assert set(table(command("suggest", "model.gpf", "--costs", "T @ t=0=1"))["source"]) == {"T @ t=0"}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_results_never_take_the_name_of_an_input(command, suffix):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((24, 4)), columns=["mean", "predicted_mean", "extrapolating", "source"])
    frame.assign(y=frame.sum(axis=1)).to_csv("runs.csv", index=False)
    fit(command, "a=runs.csv", "b=runs.csv", "--inputs", ",".join(frame), "--target", "b")
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}[suffix]

    def written(*arguments):
        result = command(*arguments, "-o", f"out.{suffix}")
        assert result.ok, result.err
        return read(f"out.{suffix}")

    predicted = written("predict", "model.gpf", "runs.csv")
    np.testing.assert_allclose(predicted[frame.columns], frame)
    np.testing.assert_allclose(predicted["predicted_predicted_mean"], frame.sum(axis=1), atol=1e-3)
    expected = written("expect", "model.gpf", "runs.csv", "--uncertain", "source=uniform(0,1)", "--nodes", 256)
    assert {"predicted_predicted_mean", "predicted_extrapolating"} <= set(expected)
    assert written("suggest", "model.gpf").columns.tolist() == [*frame, "suggested_source"]


def test_a_summary_row_changes_neither_the_fit_nor_the_check(command, runs):
    options = ("--inputs", "angle, deg", "--output", "drag")
    clean = fit(command, "runs.csv", *options)[1].out, command("check", "model.gpf", "runs.csv").out
    totals = ",".join(f"{total:.2f}" for total in runs.iloc[:, 2:].sum())
    Path("runs.csv").write_text(Path("runs.csv").read_text() + f"Összesen,,{totals}\n")
    results = fit(command, "runs.csv", *options)[1], command("check", "model.gpf", "runs.csv")
    assert tuple(result.out for result in results) == clean
    assert all(result.err.count("(line 12)") == 1 for result in results)


def test_units_reach_the_model_and_must_agree(command):
    rows = "".join(f"{x},{50 + 4 * x:.1f}%\n" for x in X)
    Path("runs.csv").write_text("gap,purity\nmm,\n" + rows)
    state, result = fit(command, "runs.csv")
    assert (state.encoder.inputs[0].unit, state.outputs[0].unit) == ("mm", "%")
    assert "failed" not in result.err
    Path("points.csv").write_text("gap\n3\n")
    assert table(command("predict", "model.gpf", "points.csv"))["mean"][0] == pytest.approx(62, abs=0.01)
    Path("inches.csv").write_text("gap,purity\n[in],\n" + rows)
    assert "'gap' in in, but the model's runs were in mm" in command("predict", "model.gpf", "inches.csv").err
    assert "The units differ" in command("fit", "a=runs.csv", "b=inches.csv", "--target", "b").err


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_dates_are_a_time_axis(command, suffix):
    frame = pd.DataFrame({"day": pd.Timestamp("2023-12-20") + pd.to_timedelta(np.round(10 * X), "D"), "level": X})
    getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(f"runs.{suffix}", index=False)
    fit(command, f"runs.{suffix}")
    Path("points.csv").write_text("day\n2024-01-14\n")
    predicted = table(command("predict", "model.gpf", "points.csv"))
    assert (predicted["day"][0], predicted["mean"][0]) == ("2024-01-14", pytest.approx(2.5, abs=1e-3))
    assert table(command("suggest", "model.gpf", "--candidates", "points.csv"))["day"][0] == "2024-01-14"
    Path("points.csv").write_text("day\n2024-01-14T14:00+02:00\n")
    predicted = table(command("predict", "model.gpf", "points.csv"))
    assert (predicted["day"][0], predicted["mean"][0]) == ("2024-01-14T12:00:00Z", pytest.approx(2.55, abs=1e-3))


def test_dates_serve_as_the_times_of_the_noise(command):
    days = np.cumsum([1, 1, 2, 1, 1, 3, 1, 1, 2, 1])
    frame = pd.DataFrame({"x": X, "y": np.sin(X) + np.cos(days) / 10})
    means = []
    for when in (days, [f"2024-03-{day:02}T09:00Z" for day in days]):
        frame.assign(when=when).to_csv("runs.csv", index=False)
        fit(command, "runs.csv", "--time", "when", "--noise", "arma(1,0)")
        means.append(table(command("predict", "model.gpf", "runs.csv"))["mean"])
    np.testing.assert_allclose(*means, atol=1e-6)


@pytest.mark.parametrize("form", ["{:02}/02/2024", "{:02}.02.2024", "{}-Feb-24", "2/{}/24 10:00"])
def test_dates_in_other_notations_are_refused(command, form):
    pd.DataFrame({"day": [form.format(day) for day in range(1, 11)], "y": X}).to_csv("runs.csv", index=False)
    assert "line 2, column 'day'" in (message := command("fit", "runs.csv").err)
    assert "write year-month-day" in message
    assert len(fit(command, "runs.csv", "--categorical", "day")[0].encoder.inputs[0].categories) == 10


def test_every_command_can_choose_a_sheet(command):
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet, rows, offset in [("Model", slice(None), 1), ("Rig 2", slice(None, None, 2), 0)]:
            frame = pd.DataFrame({"x": X, "z": np.cos(3 * X), "y": X + offset})
            frame[rows].to_excel(book, sheet_name=sheet, index=False)
    assert "('Model', 'Rig 2'); choose one with --sheet" in command("fit", "book.xlsx").err
    assert "no sheet 'Rig'; use one of" in command("fit", "book.xlsx", "--sheet", "Rig").err
    files = ("cheap=book.xlsx", "true=book.xlsx", "--inputs", "x,z", "--target", "true")
    for sheets in (["Model", "Rig 2"], ["true=rig 2", "cheap=Model"], ["true=Rig 2", "Model"]):
        assert "cheap 10, true 5" in fit(command, *files, "--sheet", sheets[0], "--sheet", sheets[1])[1].out
    sheet = ("book.xlsx", "--sheet", "Rig 2")
    np.testing.assert_allclose(table(command("predict", "model.gpf", *sheet))["mean"], X[::2], atol=1e-2)
    assert len(table(command("expect", "model.gpf", *sheet, "--uncertain", "z=0", "--nodes", 256))) == 5
    assert "of 5 rows" in command("check", "model.gpf", *sheet).out
    assert table(command("suggest", "model.gpf", "--candidates", "book.xlsx", "--sheet", "Model"))["x"][0] in X[1::2]
    assert len(table(command("compare", *sheet, "--inputs", "x", "--output", "y", "--kernels", "gaussian"))) == 1


def test_tell_leaves_out_a_summary_row(command):
    Path("study.toml").write_text('minimize = "cost_per_kg"\nbudget = 30\n[inputs]\nx = [0.0, 7.0]\n')
    frame = pd.DataFrame({"batch": [f"B{at}" for at in range(10)], "x": X, "cost_per_kg": np.exp(X / 3)})
    Path("runs.csv").write_text(frame.to_csv(index=False) + f"Medel,{X.mean():.2f},{frame.cost_per_kg.mean():.2f}\n")
    assert "(line 12)" in command("tell", "study.toml", "runs.csv").err
    assert table(command("status", "study.toml", "--csv"))["x"].tolist() == X.tolist()
