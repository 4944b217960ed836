import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import high, lin, low, stacked

import gpfuse as gf


@pytest.fixture
def runs(command):
    X, y, source = stacked(coarse=(lin(21), low(lin(21))), fine=(lin(7, 0, 0.9), high(lin(7, 0, 0.9))))
    frame = pd.DataFrame({"x": X[:, 0], "source": source, "y": y})
    frame.to_csv("runs.csv", index=False)
    Path("points.csv").write_text("x\n0.4\n0.95\n")
    return frame


def fit_and_predict(command, *arguments):
    fitted = command("fit", *arguments, "--save", "model.gpf")
    assert fitted.ok, fitted.err
    return pd.read_csv(io.StringIO(command("predict", "model.gpf", "points.csv").out))


def test_fit_predict_and_check(command, runs):
    table = fit_and_predict(command, "runs.csv", "--source", "source", "--target", "FINE")
    assert table.columns.tolist() == ["x", "mean", "std", "lower", "upper", "extrapolating"]
    np.testing.assert_allclose(table["mean"], high(table[["x"]].to_numpy()), atol=0.05)
    np.testing.assert_allclose(table.upper - table.lower, 2 * 1.959964 * table["std"], rtol=1e-5)
    np.testing.assert_allclose(table["mean"], gf.load("model.gpf").predict(table))
    assert table.extrapolating.tolist() == [False, True]
    runs.loc[24, "y"] += 3
    runs.to_csv("later.csv", index=False)
    checked = command("check", "model.gpf", "later.csv").out
    assert f"RMSE {3 / 7**0.5:.3g}" in checked
    assert "Worst rows:\n  line 26" in checked


def test_every_way_to_name_sources_gives_the_same_model(command, runs):
    expected = fit_and_predict(command, "runs.csv", "--source", "source", "--target", "fine")
    runs[:21].drop(columns="source").to_csv("a.csv", index=False)
    runs[21:].drop(columns="source").rename(columns={"x": "Position"}).to_csv(
        "b.csv", index=False, sep=";", decimal=","
    )
    by_file = fit_and_predict(command, "coarse=a.csv", "fine=b.csv", "--target", "fine", "--rename", "position=x")
    pd.concat([runs[["x"]], runs.pivot(columns="source", values="y")], axis=1).to_csv("wide.csv", index=False)
    by_column = fit_and_predict(command, "wide.csv", "--source-columns", "coarse,fine", "--target", "fine")
    pd.testing.assert_frame_equal(by_file, expected)
    pd.testing.assert_frame_equal(by_column, expected)


def test_failed_runs_are_counted_and_left_out(command, runs):
    runs.loc[[2, 23], "y"] = np.nan
    runs.to_csv("runs.csv", index=False)
    result = command("fit", "runs.csv", "--source", "source", "--target", "fine")
    assert "left out 2 failed runs with no y (line 4, 25)" in result.err
    assert "coarse 20, fine 6" in result.out


def test_categories_and_outliers(command):
    x, alloy = np.tile(lin(15)[:, 0], 2), np.repeat(["al", "=ti"], 15)
    y = np.sin(4 * x) + (alloy == "al") + 900 * (np.arange(30) == 7)
    pd.DataFrame({"id": [f"run {i}" for i in range(30)], "x": x, "alloy": alloy, "y": y}).to_csv(
        "runs.csv", index=False
    )
    result = command("fit", "runs.csv", "--inputs", "x,alloy", "--save", "model.gpf")
    assert "alloy (category)" in result.out
    assert "line 9" in result.out
    Path("points.csv").write_text("Alloy,X\nAL,0.5\n=ti,0.5\n")
    table = pd.read_csv(io.StringIO(command("predict", "model.gpf", "points.csv").out))
    np.testing.assert_allclose(table["mean"], np.sin(2) + np.r_[1, 0], atol=0.01)
    assert table.alloy.tolist() == ["al", "'=ti"]


def test_compare(command, runs):
    runs[:21].to_csv("one.csv", index=False)
    result = command("compare", "one.csv", "--inputs", "x", "--kernels", "exponential,gaussian", "--votes", 3)
    assert pd.read_csv(io.StringIO(result.out))[["kernel", "votes"]].to_numpy().tolist() == [
        ["Gaussian", 3],
        ["Exponential", 0],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit missing.csv", "missing.csv"),
        ("fit runs.csv --output lift", "no column 'lift'"),
        ("fit runs.csv --source source", "--target: coarse, fine"),
        ("fit runs.csv --source source --target best", "no source 'best'"),
        ("fit runs.csv --inputs x --target fine", "need sources"),
        ("fit runs.csv --inputs x,y --output y", "'y' cannot be an input"),
        ("fit runs.csv --inputs x --noise 0", "line 2 and line 23 have the same inputs"),
        ("fit runs.csv --inputs x --kernel spline", "no kernel 'spline'"),
        ("fit runs.csv --inputs x --noise loud", "--noise takes"),
        ("fit runs.csv --save runs.csv", "also an input"),
        ("fit runs.csv --save nowhere/model.gpf", "folder does not exist"),
        ("fit typo.csv --save kept.txt", "typo.csv, line 3, column 'x'"),
        ("predict runs.csv points.csv -o kept.txt", "runs.csv is not a gpfuse model"),
        ("predict missing.gpf points.csv", "missing.gpf: No such file"),
    ],
)
def test_bad_input_gets_one_sentence_and_damages_nothing(command, runs, arguments, message):
    Path("typo.csv").write_text("x,y\n1,2\n2O,3\n3,4\n4,1\n")
    Path("kept.txt").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = command(*arguments.split())
    assert not result.ok
    assert message in result.err
    assert "\n" not in result.err.strip()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_imports_no_numerical_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpfuse", "--help"], capture_output=True, text=True
    )
    imported = {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}
    assert "predict" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "numba", "pandas", "sklearn", "matplotlib"}


def test_a_long_file_is_streamed_with_the_same_result_and_line_numbers(command, runs, monkeypatch):
    from gpfuse.tables import reading

    rows = "".join(f"{x:.6f};note\n".replace(".", ",") for x in lin(900)[:, 0])
    Path("points.csv").write_text(f"Sweep\n\nX;Remark\n{rows}\n\n")
    whole = fit_and_predict(command, "runs.csv", "--source", "source", "--target", "fine")
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1000)
    assert len(list(reading.read_blocks(Path("points.csv")))) > 10
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(command("predict", "model.gpf", "points.csv").out)), whole, atol=1e-5
    )
    for fault in ("O,5;note", "0,5"):
        Path("points.csv").write_text(f"Sweep\n\nX;Remark\n{rows}{fault}\n{rows}")
        assert "line 904" in command("predict", "model.gpf", "points.csv", "-o", "out.csv").err
        assert not Path("out.csv").exists()


def test_parquet_in_and_out(command, runs):
    expected = fit_and_predict(command, "runs.csv", "--source", "source", "--target", "fine")
    runs.to_parquet("runs.parquet")
    pd.read_csv("points.csv").to_parquet("points.parquet")
    assert command("fit", "runs.parquet", "--source", "source", "--target", "fine", "--save", "model.gpf").ok
    assert command("predict", "model.gpf", "points.parquet", "-o", "out.parquet").ok
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    Path("cut.parquet").write_bytes(Path("runs.parquet").read_bytes()[:300])
    assert "cut short" in command("fit", "cut.parquet").err


def test_ctrl_c_stops_a_fit_cleanly(command, runs, monkeypatch):
    from gpfuse import progress

    def interrupt(message):
        raise KeyboardInterrupt

    Path("model.gpf").write_text("precious")
    monkeypatch.setattr(progress, "report", interrupt)
    result = command("fit", "runs.csv", "--inputs", "x", "--save", "model.gpf")
    assert not result.ok
    assert "error" not in result.err
    assert Path("model.gpf").read_text() == "precious"


def test_a_run_that_lacks_one_output_still_serves_the_other(command):
    x = lin(30)[:, 0]
    pd.DataFrame({"x": x, "a": np.where(x > 0.5, np.nan, x), "b": np.sin(9 * x)}).to_csv("runs.csv", index=False)
    fitted = command("fit", "runs.csv", "--output", "a,b", "--save", "model.gpf")
    assert "15 runs with no a, for that output only" in fitted.err
    assert "Outliers" not in fitted.out
    model = gf.load("model.gpf")
    assert model.predict({"x": 0.8})[0, 1] == pytest.approx(np.sin(7.2), abs=1e-3)
    assert model.extrapolating({"x": [0.3, 0.8]}).tolist() == [False, True]
    checked = command("check", "model.gpf", "runs.csv").out
    assert "over 15 rows" in checked and "over 30 rows\nWorst" in checked


def test_suggest_says_when_a_run_lies_beyond_the_accurate_ones(command, runs):
    fit_and_predict(command, "runs.csv", "--source", "source", "--target", "fine")
    assert "1 of 2 lie outside" in command("suggest", "model.gpf", "-n", 2, "--candidates", "points.csv").err


def test_fitting_and_predicting_do_not_wait_for_slow_imports(runs):
    for line in ("fit runs.csv --source source --target fine --save model.gpf", "predict model.gpf points.csv"):
        arguments = [sys.executable, "-X", "importtime", "-m", "gpfuse", *line.split()]
        result = subprocess.run(arguments, capture_output=True, text=True, check=True)
        imported = {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}
        assert "numba" in imported
        assert not imported & {"sklearn", "scipy.stats", "matplotlib", "openpyxl"}


def test_output_is_utf8_whatever_the_locale(command):
    Path("runs.csv").write_bytes("α,y\n1,2\n2,3\n4,3\n".encode())
    assert command("fit", "runs.csv", "--save", "model.gpf").ok
    arguments = [sys.executable, "-m", "gpfuse", "predict", "model.gpf", "runs.csv"]
    result = subprocess.run(arguments, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert result.stdout.decode().startswith("α,mean")


def test_a_name_that_promises_another_format_is_refused(command, runs):
    assert "writes no .ods files" in command("predict", "model.gpf", "points.csv", "-o", "out.ods").err
    assert "named like a table" in command("fit", "runs.csv", "--save", "model.xlsx").err
