"""Corrections, withdrawals, real settings and replicates; and files of format 1, which had none of them."""

import io
import math
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import gpfuse as gf
from gpfuse import InputError, Study

FIXTURES = Path(__file__).parent.parent / "fixtures"


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def test_a_correction_reaches_the_answer_and_the_model_and_is_kept(tmp_path):
    study = Study({"x": (0, 1)}, path=tmp_path / "s.db")
    for x in (0.0, 0.2, 0.4, 0.6, 0.8, 1.0):
        study.add({"x": x}, {"value": -x if x == 1 else x, "mass": 5})
    assert study.predicted_best.params == study.best.params == {"x": 1.0}
    with pytest.raises(InputError, match="replace=True"):
        study.tell(5, 1.0)
    for _ in range(2):
        study.tell(5, 1.0, replace=True, note="a stray sign")
    assert study.predicted_best.params == study.best.params == {"x": 0.0}
    assert study.trials[5].outputs == {"value": 1.0, "mass": 5}
    [kept] = Study({"x": (0, 1)}, path=tmp_path / "s.db").revisions.to_dict("records")
    assert (kept["trial"], kept["value"], kept["change"], kept["note"]) == (5, -1.0, "corrected", "a stray sign")


def test_real_settings_replace_those_asked_for():
    study = Study({"x": (0, 1), "alloy": ["al", "ti"]})
    trial = study.ask()
    with pytest.raises(InputError, match="no input 'y'"):
        study.tell(trial, 1.0, params={"y": 0.5})
    for _ in range(2):
        study.tell(trial, 1.0, params={"x": 0.5})
    assert study.best.params == trial.params | {"x": 0.5} and study.revisions.x.tolist() == [trial.params["x"]]
    with pytest.raises(InputError, match="other settings"):
        study.tell(trial, 1.0, params={"x": 0.6})
    study.tell(trial, params={"x": 0.6}, replace=True)
    assert (study.best.params["x"], study.best.value, len(study.revisions)) == (0.6, 1.0, 2)


def test_a_withdrawn_run_counts_for_nothing_until_it_is_put_back():
    study = Study({"x": (0, 1)})
    done, failed, pending = study.ask(3)
    study.tell(done, 1.0)
    study.tell(failed, failure="cracked")
    before = study.trials
    for trial in (done, failed, pending, pending):
        study.withdraw(trial)
    assert (study.trials, study.best, study.spent, len(study.revisions)) == ([], None, 0, 3)
    with pytest.raises(InputError, match="was withdrawn"):
        study.tell(done, 1.0)
    assert study.ask().number == 3
    for trial in before:
        study.tell(trial, replace=True)
    assert study.trials[:3] == before


def test_a_run_that_is_withdrawn_while_it_runs_stays_out_and_keeps_its_result():
    study = Study({"x": (0, 1)})

    def simulate(params):
        if study.trials[-1].number == 0:
            study.withdraw(0)
        return 7.0

    study.run(simulate, 2)
    assert [trial.number for trial in study.trials] == [1, 2] and study.revisions.value.tolist()[1] == 7


def test_a_failure_that_is_told_again_is_kept():
    study = Study({"x": (0, 1)})
    study.tell(study.ask(), failure="cracked")
    study.tell(0, 2.0)
    assert study.revisions[["change", "reason"]].to_numpy().tolist() == [["told again", "cracked"]]


def test_each_suggestion_is_replicated_as_it_was_asked_even_after_resuming(tmp_path):
    def opened():
        return Study({"x": (0, 1)}, path=tmp_path / "s.db", replicates=3, first_runs=4)

    first = opened().ask()
    opened().tell(first, 1.0, params={"x": 0.5})
    assert [trial.params for trial in opened().ask(2)] == [first.params] * 2
    study = opened()
    study.run(lambda p: (p["x"] - 0.3) ** 2 + 0.01 * math.sin(7 * len(study.trials)), 18)
    points = [trial.params["x"] for trial in study.trials]
    assert list(Counter(points[3:]).values()) == [3] * 5
    assert sorted(int(4 * x) for x in points[2:12:3]) == [0, 1, 2, 3]  # the first design has as many points as ever
    assert list(Counter(trial.params["x"] for trial in study.ask(6)).values()) == [3, 3]


@pytest.fixture
def old(tmp_path):
    shutil.copy(FIXTURES / "study-v1-lists.toml", tmp_path / "old.toml")
    return Path(shutil.copy(FIXTURES / "study-v1-lists.db", tmp_path / "old.db"))


def test_format_1_is_left_as_it_is_while_it_is_only_read(old):
    before = old.read_bytes()
    study = gf.open_study(old.with_suffix(".toml"))
    assert repr(list(study.best.params.values())[:4]) == "[470, 37.5, 4, 2]" and study.best.number == 6
    assert study.revisions.empty and study.predicted_best
    assert old.read_bytes() == before


def test_format_1_is_migrated_whole_or_not_at_all(old):
    rows, study = query(old, "SELECT * FROM trials"), gf.open_study(old.with_suffix(".toml"))
    with pytest.raises(KeyboardInterrupt), study.transaction():
        study.withdraw(0)
        raise KeyboardInterrupt
    assert query(old, "PRAGMA user_version") == [(1,)]
    study.withdraw(0)
    study.tell(8, 0.25)
    study.run(lambda params: params["a"] + 1, 12)
    assert query(old, "PRAGMA user_version") == [(2,)]
    assert query(old, "SELECT * FROM trials")[:7] == rows[1:8]
    assert query(old, "SELECT * FROM revisions")[0][4:] == rows[0]
    assert (study.best.number, len(study.trials)) == (8, 12)
    Study({"x": (0, 1)}, path=old.with_name("new.db"))
    assert query(old, "SELECT sql FROM sqlite_master") == query(
        old.with_name("new.db"), "SELECT sql FROM sqlite_master"
    )


def test_a_robust_study_of_format_1_keeps_the_weights_of_its_list(tmp_path):
    path = shutil.copy(FIXTURES / "study-v1-robust.db", tmp_path)
    study = Study({"x": (0, 1), "load": [1, 2, 5]}, path=path, uncertain={"load": {1: 3, 2: 1, 5: 1}})
    best = study.run(lambda p: (p["x"] - 0.1 * p["load"]) ** 2, 14)
    assert best.params["x"] == pytest.approx(0.2, abs=0.05)


def test_a_list_may_grow_but_not_lose_a_value_that_was_run(old):
    toml = old.with_suffix(".toml")
    toml.write_text(toml.read_text().replace("220, 2200]", "330, 2200, 4700]"))
    assert len(gf.open_study(toml).trials) == 9
    toml.write_text(toml.read_text().replace("470, 330", "330"))
    with pytest.raises(InputError, match="R = 470, which is no longer"):
        gf.open_study(toml)


@pytest.fixture
def sheet(command):
    Path("lab.toml").write_text('minimize = "y"\n[inputs]\nheat = { low = 40, high = 100, step = 5 }\ntime = [1, 9]')
    return pd.read_csv(io.StringIO(command("ask", "lab.toml", "-n", 3).out)).assign(y=[451.0, 460.0, 470.0])


def tell(command, frame, *options):
    frame.to_csv("told.csv", index=False)
    return command("tell", "lab.toml", "told.csv", *options)


def runs():
    return gf.open_study("lab.toml").runs


def test_a_sheet_gives_the_real_settings(command, sheet):
    real = sheet.assign(heat=sheet.heat.add([0, 0.5, 0]))
    assert f"other settings than asked: trial 1 with heat = {real.heat[1]}." in tell(command, real).err
    assert "3 already known" in tell(command, real).err
    assert runs().heat.tolist() == real.heat.tolist()
    assert "--replace" in tell(command, sheet).err
    assert f"it was asked with heat = {sheet.heat[1]:g}" in command("status", "lab.toml").out


def test_rows_under_the_wrong_numbers_are_not_taken_for_real_settings(command, sheet):
    assert "as trial 0 has; mend the number" in tell(command, sheet.assign(trial=[1, 0, 2])).err
    assert set(runs().state) == {"pending"}


def test_a_sheet_corrects_even_the_last_digit(command, sheet):
    tell(command, sheet)
    mended = sheet.assign(y=[451.1, 460, "failed"])
    assert "--replace" in tell(command, mended).err
    assert "2 corrected, 1 already known" in tell(command, mended, "--replace", "--note", "<b>misread").err
    assert "3 already known" in tell(command, mended, "--replace").err
    assert (runs().y[0], runs().state[2]) == (451.1, "failed")
    kept = pd.read_csv(io.StringIO(command("status", "lab.toml", "--revisions").out))
    assert (kept.y.tolist(), kept.time_.tolist()) == ([451, 470], pytest.approx(sheet.time[::2].tolist()))
    assert command("report", "lab.toml").ok
    assert "trial 0 corrected (&lt;b&gt;misread); it had y = 451" in Path("lab.html").read_text(encoding="utf-8")


def test_telling_an_old_sheet_does_not_undo_a_withdrawal(command, sheet):
    sheet.loc[3] = {"heat": 42, "time": 2, "y": 3}
    tell(command, sheet)
    assert not command("withdraw", "lab.toml", 0, 17).ok and len(runs()) == 4
    assert command("withdraw", "lab.toml", 0, 3, "--note", "dirty").ok
    assert "2 skipped as withdrawn" in tell(command, sheet).err
    assert runs().trial.tolist() == [1, 2]
    assert command("withdraw", "lab.toml", 3, "--undo").ok
    assert runs().y.tolist() == [460, 470, 3]
    assert "trial 3 withdrawn and later put back (dirty)" in command("status", "lab.toml").out


def test_a_sheet_withdraws(command, sheet):
    assert "2 recorded, 1 withdrawn" in tell(command, sheet.assign(y=[1, "Withdrawn", 3])).err
    gone = sheet.assign(y=[1, 2, 3], state=["withdrawn", "withdrawn", ""])
    assert "trial 0 has a result" in tell(command, gone).err
    assert tell(command, gone, "--replace").ok and runs().trial.tolist() == [2]
