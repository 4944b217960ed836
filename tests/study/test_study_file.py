import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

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
        ("PRAGMA user_version = 2", "upgrade gpfuse"),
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
