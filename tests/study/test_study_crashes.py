import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest
from study_cases import bowl, diary, dies_at_one, is_running, set_offset, start_run, trials_in, until, write_study

from gpfuse import InputError, Study, open_study


def sequence(study):
    return [(trial.params, trial.state, trial.value) for trial in study.trials]


def test_kills_and_ctrl_c_lose_nothing_repeat_nothing_and_keep_the_sequence(tmp_path, command):
    path = write_study(tmp_path)
    for trial in (1, 2, 4, 5):
        (tmp_path / f"hold-{trial}").touch()

    def end_at(trial, how, attempt=1):
        with start_run(path) as process:
            until(lambda: trials_in(tmp_path, "start").count(trial) == attempt)
            process.send_signal(how)
            return process.communicate()[1], process.returncode, *diary(tmp_path, "start")[-1][1:]

    # The simulator finishes while nobody is there to record it.
    end_at(1, signal.SIGKILL)
    (tmp_path / "hold-1").unlink()
    until(lambda: 1 in trials_in(tmp_path, "end"))

    # Its supervisor dies too: the orphan is ended before the run starts again. Then Ctrl-C.
    *_, orphan, supervisor = end_at(2, signal.SIGKILL)
    os.kill(supervisor, signal.SIGKILL)
    [folder] = tmp_path.glob("study.runs/0002-*")
    (folder / "stale.dat").touch()
    message, status, simulator, _ = end_at(2, signal.SIGINT, attempt=2)
    assert not (folder / "stale.dat").exists()
    assert status == 130 and "repeat the command" in message and "Traceback" not in message
    assert not is_running(orphan) and not is_running(simulator)
    assert open_study(path).stop_reason == "interrupted"
    (tmp_path / "hold-2").unlink()

    # It is still at work when the study is resumed.
    end_at(4, signal.SIGKILL)
    (tmp_path / "hold-5").unlink()
    dead_owner = open_study(path).trials[4].owner

    def release():
        until(lambda: open_study(path).trials[4].owner != dead_owner)
        (tmp_path / "hold-4").unlink()

    threading.Thread(target=release).start()
    assert command("run", path).ok
    assert trials_in(tmp_path, "start") == [0, 1, 2, 2, 2, 3, 4, 5]
    assert trials_in(tmp_path, "end") == [0, 1, 2, 3, 4, 5]
    unbroken = Study({"x": (0, 1)})
    unbroken.run(bowl, 6)
    assert sequence(open_study(path)) == sequence(unbroken)
    assert [file.name for file in tmp_path.glob("study.db*")] == ["study.db"]


ASKERS = """
import json, multiprocessing, sys
import gpfuse

def work(_):
    study = gpfuse.Study({"x": (0, 1), "y": (0, 1)}, path=sys.argv[1])
    together.wait()
    trial = study.ask()
    if trial.number:  # one is abandoned
        study.tell(trial, sum(trial.params.values()))
    return trial.params

gpfuse.Study
context = multiprocessing.get_context("fork")
together = context.Barrier(8)
with context.Pool(8) as pool:
    print(json.dumps(pool.map(work, range(8), 1)))
"""


def test_eight_processes_create_ask_and_tell_at_once(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", ASKERS, tmp_path / "s.db"], timeout=300)
    asked = {tuple(params.values()) for params in json.loads(printed)}
    trials = Study({"x": (0, 1), "y": (0, 1)}, path=tmp_path / "s.db").trials
    assert len(asked) == 8 and asked == {tuple(trial.params.values()) for trial in trials}
    assert [trial.value for trial in trials] == [None, *(sum(trial.params.values()) for trial in trials[1:])]


def test_a_full_disk_keeps_the_result_that_could_not_be_recorded(tmp_path):
    calls = []

    def simulate(params):
        calls.append(params)
        return {"value": bowl(params)} | {f"probe{at}": at for at in range(600)}

    study = Study({"x": (0, 1)}, path=tmp_path / "s.db")
    study.run(simulate, 2)
    study._log._connection.execute("PRAGMA max_page_count = 1")  # SQLite's own way to say that the disk is full
    with pytest.raises(InputError, match="disk is full"):
        study.run(simulate, 4)
    assert len(calls) == 3 and study.trials[2].state == "pending"
    study = Study({"x": (0, 1)}, path=tmp_path / "s.db")
    study.run(simulate, 4)
    assert [trial.params for trial in study.trials if trial.state == "done"] == calls and len(calls) == 4


@pytest.mark.parametrize("name", [None, "s.db"])
def test_run_leaves_alone_what_a_lab_or_a_live_run_has(tmp_path, name):
    study = Study({"x": (0, 1)}, path=name and tmp_path / name)
    for_the_lab, seen = study.ask(), []

    def outer(params):
        seen.append(params)
        study.run(lambda inner: seen.append(inner) or 1.0, 4)
        return 2.0

    study.run(outer, 4)
    assert [trial.value for trial in study.trials] == [None, 2.0, 1.0, 1.0]
    assert len(seen) == 3 and for_the_lab.params not in seen


def test_a_killed_dask_worker_loses_nothing(tmp_path, command):
    distributed = pytest.importorskip("distributed")
    path = write_study(tmp_path)
    (tmp_path / "hold-1").touch()
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    ) as cluster:
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--nthreads", "1"]
        worker += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--no-nanny"]
        workers = {each.pid: each for each in (subprocess.Popen(worker, stderr=subprocess.DEVNULL) for _ in range(2))}

        def kill_one():
            import psutil

            until(lambda: 1 in trials_in(tmp_path, "start"))
            supervisor = next(row[2] for row in diary(tmp_path, "start") if row[0] == 1)
            workers[psutil.Process(supervisor).ppid()].kill()
            (tmp_path / "hold-1").unlink()

        try:
            (killer := threading.Thread(target=kill_one)).start()
            assert command("run", path, "--scheduler", cluster.scheduler_address, "--workers", 2).ok
            killer.join()
            assert sum(each.poll() is not None for each in workers.values()) == 1
        finally:
            for each in workers.values():
                each.kill()
                each.wait()
    assert [trial.state for trial in open_study(path).trials] == ["done"] * 6
    assert sorted(trials_in(tmp_path, "start")) == [*range(6)]


def test_a_run_that_kills_its_dask_workers_fails_alone():
    distributed = pytest.importorskip("distributed")

    def simulate(params):
        if params["x"] == 1:
            os._exit(1)
        return params["x"]

    study = Study({"x": (0, 1)}, first_runs=4)
    study.enqueue({"x": 1.0})
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    scheduler = {"dashboard": False, "allowed_failures": 0}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs=scheduler, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        study.run(simulate, 4, executor=client.get_executor(pure=False), workers=2)
    assert [trial.state for trial in study.trials] == ["failed", "done", "done", "done"]
    assert "died" in study.trials[0].reason


def test_a_run_that_breaks_a_users_pool_fails_alone_and_the_rest_keep_its_set_up():
    study = Study({"x": (0, 1)}, first_runs=6)
    study.enqueue({"x": 1.0})
    with ProcessPoolExecutor(2, initializer=set_offset, initargs=("10",)) as pool:
        for budget in (4, 6):  # the second call is given a pool that is broken already
            study.run(dies_at_one, budget, executor=pool)
    dead, *rest = study.trials
    assert (dead.state, dead.reason) == ("failed", "its process died 2 times")
    assert [trial.value for trial in rest] == [10 + bowl(trial.params) for trial in rest] and len(rest) == 5


WAITER = """
import sys, gpfuse
study = gpfuse.Study({"x": (0, 1)}, path=sys.argv[1])
print(flush=True)
input()
print(flush=True)
study.run(lambda params: 1.0, 2)
"""


def test_ctrl_c_is_heard_while_another_program_holds_the_file(tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WAITER, tmp_path / "s.db"], text=True, **pipes) as process:
        process.stdout.readline()
        with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as holder:
            holder.execute("BEGIN EXCLUSIVE")
            print(file=process.stdin, flush=True)
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_workers_and_supervisors_import_no_numpy():
    modules = ", ".join(f"gpfuse.study.{name}" for name in ("supervisor", "commands", "simulators"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('numpy' in sys.modules)"], check=True)
