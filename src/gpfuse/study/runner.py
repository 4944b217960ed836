"""The commands of a study file as a simulator: each run in a folder of its own, under a supervisor."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpfuse.errors import InputError
from gpfuse.study.folder import RunFolder
from gpfuse.study.outcome import Outcome
from gpfuse.study.simulators import Job
from gpfuse.study.trial import Trial

if TYPE_CHECKING:
    from gpfuse.study.command import Command


def _supervise(order: dict[str, Any]) -> Outcome:
    folder = RunFolder(Path(order["folder"]))
    if not folder.path.is_dir():
        raise InputError(f"A worker cannot see {folder.path}; keep the study on a file system that the workers share.")
    reply = subprocess.run(
        [sys.executable, "-P", "-m", "gpfuse.study.supervisor"],
        input=json.dumps(order),
        capture_output=True,
        text=True,
        start_new_session=True,  # so that what kills the study does not reach it
    )
    if reply.returncode:
        cause = reply.stderr.strip().rpartition("\n")[2] or f"status {reply.returncode}"
        raise InputError(f"The supervisor of {folder.path} died ({cause}); repeat this to go on.")
    if "error" in (answer := json.loads(reply.stdout)):
        raise InputError(answer["error"])
    return Outcome(**answer)


class Runner:
    def __init__(self, commands: Mapping[Any, "Command"], needs: set[str], root: Path) -> None:
        if os.name != "posix":
            raise InputError("Commands run on Linux and macOS only; use WSL, or ask and tell.")
        self._commands, self._needs, self.root = commands, sorted(needs), root

    def order(self, trial: Trial, key: str) -> dict[str, Any]:
        values = {"trial": trial.number, "source": trial.source or "", **trial.params}
        return self._commands[trial.source].order(values, self.root / key) | {"needs": self._needs}

    def job(self, trial: Trial, key: str) -> Job:
        order = self.order(trial, key)
        RunFolder(self.root / key).prepare()
        return partial(_supervise, order)

    def interrupt(self, key: str) -> None:
        RunFolder(self.root / key).stop.touch()

    def recorded(self, key: str) -> None:
        """The folder is the user's to keep."""

    def local_executor(self, workers: int) -> Executor:
        return ThreadPoolExecutor(workers)  # the threads only wait for the simulators' processes
