import io
from pathlib import Path

import pandas as pd
import pytest

from gpfuse import open_study

LAB = """
minimize = "cost"
[inputs]
rate = { low = 1e-4, high = 0.2, log = true }
heat = [1, 100]
alloy = ["al", "ti"]
"""


@pytest.fixture
def sheet(command):
    Path("lab.toml").write_text(LAB)
    assert command("ask", "lab.toml", "-n", 4, "-o", "asked.csv").ok
    return pd.read_csv("asked.csv")


def tell(command, frame, **options):
    frame.to_csv("told.csv", index=False, **options)
    return command("tell", "lab.toml", "told.csv")


def trials():
    return open_study(Path("lab.toml")).trials


def test_a_rounded_and_reordered_sheet_is_told_once(command, sheet):
    filled = sheet.assign(cost_=[1.5, "failed", None, 2.5]).round({"rate": 4, "heat": 1})[::-1]
    filled.loc[9] = {"rate": 0.2, "heat": 50, "alloy": "Ti", "cost_": 3.5}
    assert tell(command, filled, sep=";").ok
    told = trials()
    assert [trial.state for trial in told] == ["done", "failed", "pending", "done", "done"]
    assert [trial.value for trial in told] == [1.5, None, None, 2.5, 3.5]
    assert [trial.params["rate"] for trial in told] == pytest.approx([*sheet.rate, 0.2], rel=1e-9)
    assert "4 already known" in tell(command, filled).err
    assert "4 already known" in tell(command, pd.read_csv(io.StringIO(command("status", "lab.toml", "--csv").out))).err
    assert trials() == told


@pytest.mark.parametrize("columns", [["trial"], ["rate", "heat", "alloy"]])
def test_the_number_or_the_inputs_are_enough(command, sheet, columns):
    assert tell(command, sheet[columns].assign(cost_=range(4))).ok
    assert [trial.value for trial in trials()] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("trial", 17, "no trial 17"),
        ("heat", 1000, "trial 3 has heat"),
        ("alloy", "tin", "no alloy 'tin'"),
        ("cost_", "12 EUR", "not a finite number"),
    ],
)
def test_one_bad_row_keeps_the_whole_file_out(command, sheet, column, cell, message):
    filled = sheet.assign(cost_=range(4)).astype(object)
    filled.loc[3, column] = cell
    result = tell(command, filled)
    assert not result.ok and message in result.err and "line 5" in result.err
    assert {trial.state for trial in trials()} == {"pending"}


def test_a_result_is_not_overwritten(command, sheet):
    tell(command, sheet.assign(cost_=1.0))
    assert "another result" in tell(command, sheet.assign(cost_=2.0)).err
    assert "may hold results" in command("ask", "lab.toml", "-o", "told.csv").err


def test_candidates_come_from_a_table(command):
    Path("stock.csv").write_text("name;ribs;mass\na;2;0,5\nb;3;0,75\nc;5;1,5\n")
    Path("lab.toml").write_text('maximize = "y"\ncandidates = "stock.csv"\ncolumns = ["ribs", "mass"]')
    result = command("ask", "lab.toml", "-n", 5)
    assert sorted(line.split(",", 2)[2] for line in result.out.split()[1:]) == ["2,0.5,", "3,0.75,", "5,1.5,"]
    assert "space exhausted" in result.err
