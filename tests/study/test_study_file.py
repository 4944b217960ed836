import itertools
import pickle
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from gpfuse import InputError, Integer, Study

FIXTURE = Path(__file__).parent.parent / "fixtures" / "study-v1.db"
INPUTS = {"x": (0.0, 1.0), "ribs": Integer(2, 9), "alloy": ["al", "ti"]}
WING = {"inputs": INPUTS, "sources": {"coarse": 0.2, "fine": 1}, "target": "fine", "maximize": "cl / cd"}


@pytest.fixture
def path(tmp_path):
    return shutil.copy(FIXTURE, tmp_path / "wing.db")


def test_the_first_format_still_opens_and_goes_on(path):
    study = Study(**WING, path=path)
    assert [trial.state for trial in study.trials] == ["done", "done", "failed", "done", "pending"]
    assert (study.best.params, study.best.value) == ({"x": 0.75, "ribs": 4, "alloy": "ti"}, 50.0)
    assert (study.spent, study.stop_reason, study.trials[2].reason) == (3.2, "interrupted", "diverged")
    study.run(lambda params, source: {"cl": 1.0, "cd": 0.01}, 5)
    assert study.trials[4].value == 100.0


@pytest.mark.parametrize(
    ("change", "best"),
    [
        ({"inputs": INPUTS | {"x": (-1, 2), "alloy": ["steel", "ti", "al"]}}, 50),
        ({"inputs": INPUTS | {"x": (0.1, 0.9)}}, 50),
        ({"sources": {"coarse": 0.5, "medium": 2, "fine": 3}}, 50),
        ({"maximize": None, "minimize": "cd * ribs"}, 0.06),
        ({"maximize": "log(0.8 - cl) * 0 + cl"}, 0.5),
        ({"constraints": ["cl <= 0.6"]}, 25),
    ],
)
def test_a_sound_change_carries_on(path, change, best):
    study = Study(**WING | change, path=path)
    assert study.best.value == pytest.approx(best) and study.spent == 3.2 and study.ask().number == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": INPUTS | {"x": (0, 0.5)}}, r"x = 0.75, outside the new bounds"),
        ({"inputs": INPUTS | {"span": (0, 1)}}, "no value for the input 'span'"),
        ({"inputs": {"x": (0, 1), "ribs": (2, 9)}}, "'alloy', which is gone"),
        ({"inputs": INPUTS | {"alloy": ["al", "steel"]}}, "'ti' is not one of"),
        ({"inputs": INPUTS | {"x": Integer(0, 1)}}, "whole number"),
        ({"sources": {"fine": 1}}, "ran on 'coarse'"),
        ({"constraints": ["cm > 0"]}, "no output 'cm'"),
    ],
)
def test_a_conflict_is_named_and_changes_nothing(path, change, message):
    with pytest.raises(InputError, match=message):
        Study(**WING | change, path=path)
    assert path.read_bytes() == FIXTURE.read_bytes()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (b"x,y\n" * 100, "not a gpfuse study"),
        (FIXTURE.read_bytes()[:5000], "damaged"),
        ("PRAGMA application_id = 0", "not a gpfuse study"),
        ("PRAGMA user_version = 3", "upgrade gpfuse"),
        ("DROP TABLE notes", "damaged"),
    ],
    ids=["text", "cut short", "foreign", "too new", "no table"],
)
def test_other_files_are_refused_and_left_alone(path, harm, message):
    if isinstance(harm, bytes):
        path.write_bytes(harm)
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(harm)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        Study(**WING, path=path)
    assert path.read_bytes() == before


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="folder exists"):
        Study(INPUTS, path=tmp_path / "absent" / "s.db")


def test_threads_share_a_study(tmp_path):
    study = Study({"x": (0, 1)}, path=tmp_path / "s.db", first_runs=8)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: study.tell(trial := study.ask(), trial.params["x"]), range(8)))
    assert len({trial.value for trial in study.trials} - {None}) == 8


def edit(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement, values)


@pytest.mark.parametrize("deleted", [1, 3])
def test_no_number_is_used_twice(tmp_path, deleted):
    study = Study({"x": (0, 1)}, path=tmp_path / "s.db")
    study.run(lambda params: params["x"], 4)
    edit(tmp_path / "s.db", "DELETE FROM trials WHERE number = ?", deleted)
    kept = study.trials
    study.ask()
    study.add({"x": 0.5}, 0.5)
    study.enqueue({"x": 0.25})
    assert study.trials[:3] == kept
    assert [trial.number for trial in study.trials[3:]] == [4, 5, 6]


def test_a_gap_in_a_file_of_the_first_release_is_not_filled(path):
    edit(path, "DELETE FROM trials WHERE number = 0")
    assert Study(**WING, path=path).ask().number == 5


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("params", "[" * 100_000),
        ("params", "[1]"),
        ("params", '{"x": 1' + "0" * 400 + ', "ribs": 2, "alloy": "al"}'),
        ("outputs", '{"cl": 1' + "0" * 400 + "}"),
        ("outputs", '{"cl": "high"}'),
        ("source", "9" * 5000),
        ("cost", "free"),
        ("state", "lost"),
    ],
    ids=lambda text: text[:12],
)
def test_a_damaged_row_is_named(path, column, text):
    edit(path, f"UPDATE trials SET {column} = ? WHERE number = 1", text)
    with pytest.raises(InputError, match="trial 1 in") as caught:
        Study(**WING, path=path).ask()
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("text", ["[" * 100_000, "7"], ids=["deep", "a number"])
def test_a_damaged_note_is_named(path, text):
    edit(path, "UPDATE notes SET value = ? WHERE name = 'definition'", text)
    with pytest.raises(InputError, match=r"note definition .* is damaged"):
        Study(**WING, path=path)


def test_a_renamed_folder_is_not_a_full_disk(tmp_path):
    (tmp_path / "old").mkdir()
    study = Study(INPUTS, path=tmp_path / "old" / "s.db")
    trial = study.ask()
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(InputError, match="moved or deleted"):
        study.tell(trial, 1.0)
    assert Study(INPUTS, path=tmp_path / "new" / "s.db").trials == [trial]


def test_a_closed_study_lets_go_of_its_file(path):
    def is_open():
        return str(path.resolve()) in [file.path for file in psutil.Process().open_files()]

    with Study(**WING, path=path) as study:
        assert is_open()
    assert not is_open()
    study.close()
    with pytest.raises(InputError, match="closed"):
        study.ask()


def test_a_commit_survives_a_power_cut(path):
    extra = 3
    assert Study(**WING, path=path)._log._connection.execute("PRAGMA synchronous").fetchall() == [(extra,)]


def test_a_study_with_a_file_goes_to_another_process_whole(path):
    study = Study(**WING, path=path)
    assert pickle.loads(pickle.dumps(study)).trials == study.trials


def test_an_interrupted_batch_leaves_nothing_pending():
    calls = itertools.count()

    def allowed(params):
        if study.trials[2:] and next(calls) == 0:
            raise KeyboardInterrupt
        return True

    study = Study({"x": (0, 1)}, constraints=[allowed])
    with pytest.raises(KeyboardInterrupt):
        study.ask(4)
    assert study.trials == []
