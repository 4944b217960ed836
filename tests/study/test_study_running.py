import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from study_cases import bowl

from gpfuse import InputError, Study, minimize

LINE = {"x": (0, 1)}


@pytest.mark.parametrize("simulate", [bowl, lambda params, source: bowl(params), lambda params, *rest: bowl(params)])
def test_without_sources_either_signature_works(simulate):
    assert Study(LINE).run(simulate, 3).value < 0.2


def test_a_slow_run_holds_up_no_other_worker():
    study, others_done, first = Study(LINE), threading.Event(), threading.Lock()

    def simulate(params):
        assert not first.acquire(blocking=False) or others_done.wait(60)
        return bowl(params)

    with ThreadPoolExecutor(2) as executor:
        study.run(simulate, 5, executor=executor, callback=lambda trial: trial.number == 4 and others_done.set())
    assert [trial.state for trial in study.trials] == ["done"] * 5


def test_local_processes_take_a_closure_and_survive_a_crash():
    study, here = Study(LINE), os.getpid()
    study.enqueue({"x": 1.0})
    study.run(lambda params: os._exit(1) if params["x"] == 1 else float(os.getpid() != here), 4, workers=2)
    assert [trial.value for trial in study.trials] == [None, 1, 1, 1]
    assert "died" in study.trials[0].reason


def test_ctrl_c_keeps_the_run_for_the_next_call():
    def interrupted(params):
        raise KeyboardInterrupt

    study = Study(LINE)
    with pytest.raises(KeyboardInterrupt) as caught:
        study.run(interrupted, 2)
    assert "call run again" in caught.value.__notes__[0] and study.stop_reason == "interrupted"
    study.run(bowl, 2)
    assert [trial.state for trial in study.trials] == ["done"] * 2


@pytest.mark.parametrize(
    ("simulate", "message", "spent"),
    [
        (lambda params: "1.5", "a number or a dict", 0),
        (lambda params: (1, 2), "a number or a dict", 0),
        (lambda: 1, r"function of \(params\)", 0),
        (lambda params: params["y"], "KeyError: 'y'", 3),
        (lambda params: {"lift": 1}, "no output 'value'; the run gave lift", 3),
    ],
)
def test_a_mistake_in_simulate_stops_the_study_early(simulate, message, spent):
    study = Study(LINE)
    with pytest.raises(InputError, match=message):
        study.run(simulate, 50)
    assert study.spent == spent


def test_a_simulator_that_never_works_is_given_up():
    study = Study(LINE)
    with pytest.warns(UserWarning, match="All 3 runs have failed, the last with ZeroDivisionError"):
        assert study.run(lambda params: 1 / 0, 100) is None
    assert (study.stop_reason, study.spent) == ("every run failed", 20)


def test_a_cost_that_is_left_out_is_the_run_time():
    study = Study(LINE, {"fine": None, "coarse": None}, "fine")
    first, second = study.ask(2)
    with pytest.raises(InputError, match="give the cost"):
        study.tell(first, 1.0)
    study.tell(first, 1.0, cost=30)
    study.tell(second, 1.0, cost=2)
    assert study.costs == {"coarse": 2, "fine": 30}
    timed = Study(LINE, {"only": None})
    timed.run(bowl, 1000, stop_at=1)
    assert timed.spent == timed.trials[0].seconds


def test_starting_points_keep_to_the_budget_and_are_not_repeated(tmp_path):
    calls, starts = [], [[0.1], [0.2], [0.4], [0.5]]
    for budget in (2, 4):
        result = minimize(lambda x: calls.append([*x]) or x[0], [(0, 1)], budget, x0=starts, path=tmp_path / "s.db")
        assert calls == starts[:budget] and result.nfev == budget


@pytest.mark.parametrize(("aim", "values", "runs"), [("maximize", [1, 2, 6, 7], 3), ("minimize", [9, 4, 3, 2], 2)])
def test_stop_at_is_a_floor_or_a_ceiling_as_the_aim_says(aim, values, runs):
    study, results = Study(LINE, **{aim: "y"}), iter(values)
    study.run(lambda params: next(results), 4, stop_at=5)
    assert (study.spent, study.stop_reason) == (runs, "goal reached")


def test_runs_under_way_are_kept_after_an_error():
    study, has_raised = Study(LINE), threading.Event()
    study.enqueue({"x": 1.0})

    def simulate(params):
        if params["x"] == 1:
            has_raised.wait(60)
            time.sleep(0.2)  # so that it is still under way as the study winds up
        return 1.0

    def callback(trial):
        has_raised.set()
        raise ZeroDivisionError

    with ThreadPoolExecutor(2) as executor, pytest.raises(ZeroDivisionError):
        study.run(simulate, 2, executor=executor, callback=callback)
    assert [trial.state for trial in study.trials] == ["done"] * 2


def test_a_quick_failure_does_not_make_a_source_look_cheap():
    study = Study(LINE, {"only": None})
    study.add({"x": 0}, cost=1, failure="no licence")
    study.add({"x": 1}, 1.0, cost=60)
    assert study.costs == {"only": 60}
