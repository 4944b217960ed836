"""What a study loses when it is killed, and how busy it keeps its workers."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.harness import show
from gpfuse import open_study

# Each run notes its trial, start and end in a diary. The noise keeps the search from ending early.
SIMULATOR = """
import random, sys, time
start, (diary, trial, seconds, x, y) = time.time(), sys.argv[1:]
time.sleep(float(seconds))
print((float(x) - 0.3) ** 2 + abs(float(y) - 0.6) + random.Random(trial).gauss(0, 0.05))
print(trial, start, time.time(), file=open(diary, "a"))
"""
STUDY = """
minimize = "value"
budget = {budget}
command = "{{python}} -S sim.py {{here}}/diary {{trial}} {seconds} {{x}} {{y}}"
inputs = {{ x = [0, 1], y = [0, 1] }}
"""
KILLS, WORKERS = 50, 8


def prepared(folder, budget, seconds):
    folder.mkdir()
    (folder / "sim.py").write_text(SIMULATOR)
    (folder / "study.toml").write_text(STUDY.format(budget=budget, seconds=seconds))
    return folder


def start(folder, *options):
    command = [sys.executable, "-m", "gpfuse", "run", folder / "study.toml", *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def diary(folder):
    return np.loadtxt(folder / "diary", ndmin=2)


def sequence(folder):
    return [(trial.params, trial.value) for trial in open_study(folder / "study.toml").trials]


def kills(root):
    """Most kills fall within a few runs of a result, and every fifth while the command starts up."""
    rng, killed, count = np.random.default_rng(0), prepared(root / "killed", 3 * KILLS, 0.1), 0
    for at in range(KILLS):
        with start(killed) as process:
            if at % 5:
                next((line for line in process.stderr if line.startswith(b"trial")), None)
            time.sleep(rng.uniform(0, 0.4 if at % 5 else 2.0))
            count += process.poll() is None
            process.kill()
    for folder in (killed, unbroken := prepared(root / "unbroken", 3 * KILLS, 0)):
        start(folder).communicate()
    runs, finished = sequence(killed), Counter(diary(killed)[:, 0])
    recorded = {number for number, (_, value) in enumerate(runs) if value is not None}
    return {
        "kills": count,
        "runs": len(runs),
        "lost": len(finished.keys() - recorded),
        "repeated": sum(times - 1 for times in finished.values()),
        "same sequence": runs == sequence(unbroken),
    }


def busy_share(root):
    start(folder := prepared(root / "busy", 10 * WORKERS, 2), "--workers", str(WORKERS)).communicate()
    _, starts, ends = diary(folder).T
    share = (ends - starts).sum() / (WORKERS * (ends.max() - starts.min()))
    return {"workers": WORKERS, "runs": len(starts), "busy, first start to last end": f"{share:.1%}"}


def run(data):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        show("Workers on runs that sleep for 2 s", [busy_share(Path(root))])
        show("A serial study, killed with SIGKILL at random moments", [kills(Path(root))])
