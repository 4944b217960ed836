"""A small study file and its simulator."""

import os
import subprocess
import sys
import time

STUDY = """\
minimize = "y"
budget = 6
command = "{python} -S sim.py {x} {trial} {here}"
[inputs]
x = [0, 1]
"""
# It notes each start and end in a diary, and waits while there is a file named for its trial.
SIMULATOR = """\
import json, os, sys, time
x, trial, here = sys.argv[1:]
print("start", trial, os.getpid(), os.getppid(), file=open(f"{here}/diary", "a"), flush=True)
while os.path.exists(f"{here}/hold-{trial}"):
    time.sleep(0.01)
print("end", trial, file=open(f"{here}/diary", "a"), flush=True)
print(json.dumps({"y": (float(x) - 0.3) ** 2}))
"""


def write_study(folder, study=STUDY, simulator=SIMULATOR):
    folder.mkdir(exist_ok=True)
    (folder / "sim.py").write_text(simulator)
    (folder / "study.toml").write_text(study)
    return folder / "study.toml"


def diary(folder, event):
    lines = (folder / "diary").read_text().splitlines() if (folder / "diary").exists() else []
    return [[int(word) for word in line.split()[1:]] for line in lines if line.startswith(event)]


def trials_in(folder, event):
    return [row[0] for row in diary(folder, event)]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_run(path):
    return subprocess.Popen([sys.executable, "-m", "gpfuse", "run", path], stderr=subprocess.PIPE, text=True)


def is_running(pid):
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def bowl(params):
    return (params["x"] - 0.3) ** 2


def first_squared(x):
    return x[0] ** 2


def dies_at_one(params):
    if params["x"] == 1:
        os._exit(1)
    return float(os.environ.get("STUDY_TEST_OFFSET", 0)) + bowl(params)


def set_offset(offset):
    os.environ["STUDY_TEST_OFFSET"] = offset
