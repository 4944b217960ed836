import io
import itertools
import pkgutil
import sqlite3
from contextlib import closing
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


@pytest.mark.parametrize(
    "step", ["gpfuse.search.planner.Planner.propose", "os.fsync", "gpfuse.study.log.RunLog._execute"]
)
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")], ids=["ctrl-c", "full"])
def test_ask_is_all_or_nothing(command, monkeypatch, step, error):
    Path("lab.toml").write_text(LAB)
    assert trials() == []
    real, calls = pkgutil.resolve_name(step), itertools.count()

    def failing(*arguments):
        if {"propose": next(calls) == 2, "fsync": True, "_execute": arguments[1:] == ("COMMIT",)}[real.__name__]:
            raise error
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(step, failing)
        assert not command("ask", "lab.toml", "-n", 4, "-o", "asked.csv").ok
    assert trials() == [] and sorted(file.name for file in Path().iterdir()) == ["lab.db", "lab.toml"]


@pytest.mark.parametrize("kind", ["parquet", "excel"])
def test_a_sheet_has_the_format_that_its_name_says(command, kind):
    pytest.importorskip("pyarrow" if kind == "parquet" else "openpyxl")
    name = "asked.parquet" if kind == "parquet" else "asked.xlsx"
    Path("lab.toml").write_text(LAB + 'coat = [true, "none", 2]')
    assert command("ask", "lab.toml", "-n", 4, "-o", name).ok
    filled = getattr(pd, f"read_{kind}")(name).assign(cost_=range(4))
    getattr(filled, f"to_{kind}")(name, index=False)
    assert command("tell", "lab.toml", name).ok
    assert [trial.value for trial in trials()] == [0, 1, 2, 3]


def test_candidates_and_results_may_share_a_workbook(command):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"ribs": [2, 3, 5]}).to_excel(book, sheet_name="stock", index=False)
        pd.DataFrame({"ribs": [3, 5], "y": [7, 6]}).to_excel(book, sheet_name="tests", index=False)
    Path("lab.toml").write_text(study := 'maximize = "y"\ncandidates = "book.xlsx"\n')
    assert 'sheet = "NAME"' in command("status", "lab.toml").err
    Path("lab.toml").write_text(study + 'sheet = "stock"')
    assert command("tell", "lab.toml", "book.xlsx", "--sheet", "tests").ok
    assert open_study("lab.toml").best.params == {"ribs": 3}


def test_rows_find_their_trials_after_one_was_deleted(command, sheet):
    with closing(sqlite3.connect("lab.db")) as connection, connection:
        connection.execute("DELETE FROM trials WHERE number = 1")
    assert "no trial 1" in tell(command, sheet[["trial"]].assign(cost_=range(4))).err
    assert tell(command, sheet[["trial"]].assign(cost_=range(4)).drop(1)).ok
    assert [(trial.number, trial.value) for trial in trials()] == [(0, 0), (2, 2), (3, 3)]


def test_two_rows_for_one_trial_are_named(command, sheet):
    message = tell(command, sheet.loc[[0, 1, 0]].assign(cost_=[1, 2, 3])).err
    assert "line 4: trial 0 is also on line 2" in message
    assert {trial.state for trial in trials()} == {"pending"}
    assert tell(command, sheet.loc[[0, 1, 0]].assign(cost_=[1, 2, 1])).ok


@pytest.mark.parametrize(("cell", "message"), [("1,234", "ambiguous"), ("12 kg", "not a finite number")])
def test_a_further_output_is_read_as_strictly_as_the_objective(command, sheet, cell, message):
    result = tell(command, sheet.assign(cost_=1.5, mass=["980", cell, "990", ""]))
    assert not result.ok and message in result.err and "line 3, column 'mass'" in result.err


def test_no_further_output_is_lost_silently(command, sheet):
    filled = sheet.assign(cost_=[1, 2, 3, "failed"], who="the night shift", mass=[5, None, "failed", 8])
    message = tell(command, filled).err
    assert "the text in column 'who'" in message and "mass of runs that have no result" in message
    assert "3 given further outputs" in tell(command, filled.assign(state_=4)).err
    assert [trial.outputs for trial in trials()[:2]] == [{"cost": 1, "mass": 5, "state": 4}, {"cost": 2, "state": 4}]
    assert "another result" in tell(command, filled.assign(mass=6)).err


def test_an_output_is_not_taken_for_the_charge(command):
    Path("lab.toml").write_text('minimize = "Cost"\n[inputs]\nState = [0, 1]')
    assert tell(command, pd.DataFrame({"State": [0.5], "Cost": [900]})).ok
    assert (trials()[0].value, trials()[0].cost) == (900, 0)


def test_a_row_has_its_source_and_its_cost(command):
    Path("lab.toml").write_text(f'target = "rig"\n{LAB}[sources.rig]\ncost = 5\n[sources.bench]\ncost = 1')
    command("ask", "lab.toml", "-o", "asked.csv")
    asked = pd.read_csv("asked.csv").assign(cost_=1)
    assert "has source bench, not rig" in tell(command, asked.assign(source="rig")).err
    assert tell(command, asked.assign(trial=None, source="rig", cost=7)).ok
    assert [(trial.source, trial.state, trial.cost) for trial in trials()] == [
        ("bench", "pending", 1),
        ("rig", "done", 7),
    ]
