"""The commands of a study file as a simulator: each run in a folder of its own, under a supervisor.

A run's values are put into fields such as {camber:.4f}. No shell is involved, so a value is never read as code.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.study.outcome import Outcome, RunFolder
from gpfuse.study.settings import CommandSettings, did_you_mean
from gpfuse.study.simulators import Job
from gpfuse.study.trial import Trial

_FIELD = re.compile(r"\{\{(?P<escaped>[^{}]+)\}\}|\{(?P<field>[^{}]+)\}")
_SHELL_SYNTAX = {"|", "||", "&&", "&", ";", "<", ">", ">>", "2>", "2>&1"}
_BUILT_IN_FIELDS = ("trial", "source", "folder", "here", "python")


def _name_and_format(field: str, names: Collection[str]) -> tuple[str, str]:
    """A field's format follows a colon, but a name may have one too."""
    fitting = [name for name in names if field == name or field.startswith(f"{name}:")]
    name = max(fitting, key=len, default=field.partition(":")[0])
    return name, field[len(name) + 1 :]


def _fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace {name} and {name:format}, and {{name}} by {name}. Other braces are the simulator's own."""

    def replacement(match: re.Match[str]) -> str:
        name, spec = _name_and_format(match["escaped"] or match["field"], values)
        if match["escaped"]:
            return match[0][1:-1] if name in values or re.fullmatch(r"\w+", name) else match[0]
        if name not in values:
            return match[0]
        try:
            return format(values[name], spec)
        except (ValueError, TypeError):
            raise InputError(f"The format in {match[0]} does not suit {values[name]!r}; use one like .4f.") from None

    return _FIELD.sub(replacement, text)


def _split(command: str, inputs: Collection[str]) -> list[str]:
    """Split into words as a shell would, but keep a field whole even if its name has spaces or quotes."""
    fields: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        if _name_and_format(match["escaped"] or match["field"], inputs)[0] not in inputs:
            return match[0]
        fields.append(match[0])
        return "\0"  # which no argument can hold

    if "\0" in command:
        raise ValueError("it has a null character")
    words = shlex.split(_FIELD.sub(set_aside, command))
    return [re.sub("\0", lambda _: fields.pop(0), word) for word in words]


def _words(command: str | list[str] | None, inputs: Collection[str]) -> list[str]:
    try:
        words = _split(command, inputs) if isinstance(command, str) else command
    except ValueError as error:
        raise InputError(f"command cannot be split into words ({error}); check its quotes.") from None
    if not words:
        raise InputError('command is missing; give one such as command = "python sim.py {x}", or use ask and tell.')
    if isinstance(command, str) and (found := _SHELL_SYNTAX.intersection(command.split()).intersection(words)):
        raise InputError(f"command has {min(found)}, but no shell runs it; put that in a script and name the script.")
    return words


def _require_known_fields(key: str, texts: Collection[str], inputs: Collection[str]) -> None:
    known = [*inputs, *_BUILT_IN_FIELDS]
    for text in texts:
        for _, field in _FIELD.findall(text):
            name = _name_and_format(field, known)[0]
            if name.isidentifier() and name not in known:
                raise InputError(f"{key} has {{{name}}}, which is no input; {did_you_mean(name, known)}")


class Command:
    """One source's command, environment and templates. `here` is the study file's folder."""

    def __init__(self, settings: CommandSettings, here: Path, inputs: Collection[str]) -> None:
        self._words = _words(settings.command, inputs)
        self._here = here
        self._timeout = settings.timeout
        self._env = {name: str(value) for name, value in settings.env.items()}
        self._templates = {name: self._template(name, file) for name, file in settings.templates.items()}
        _require_known_fields("command", self._words, inputs)
        _require_known_fields("env", self._env.values(), inputs)

    def _template(self, name: str, file: str) -> str:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"templates writes {name!r} outside the run's folder; give a plain name.")
        try:
            return (self._here / file).read_bytes().decode(errors="surrogateescape")
        except OSError as error:
            raise InputError(
                f'templates cannot read {file} ({error.strerror}); write "file to make" = "its template".'
            ) from None

    def _argument(self, word: str, values: Mapping[str, Any]) -> str:
        """The run's folder is the working one, so a path that exists beside the study file is made absolute."""
        option = match[0] if (match := re.match(r"-[\w-]+=", word)) else ""
        word = word.removeprefix(option)
        text = _fill(word, values)
        path = self._here / text
        # Unlike pathlib's, these tests do not raise for a word that is too long to be a path.
        is_path = os.path.isfile(path) or ("/" in word and os.path.isdir(path))  # noqa: PTH112, PTH113
        is_the_runs_own = _FIELD.fullmatch(word) or Path(text) in map(Path, self._templates)
        if is_path and not is_the_runs_own:
            return f"{option}{path}/" if text.endswith("/") else f"{option}{path}"
        return option + text

    def order(self, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """What the supervisor is to do."""
        values = {"folder": str(folder), "here": str(self._here), "python": sys.executable, **values}
        arguments = [self._argument(word, values) for word in self._words]
        if arguments[0] == "python" and not shutil.which("python"):
            arguments[0] = sys.executable
        return {
            "arguments": arguments,
            "folder": str(folder),
            "env": {name: _fill(value, values) for name, value in self._env.items()},
            "files": {name: _fill(text, values) for name, text in self._templates.items()},
            "timeout": self._timeout,
        }


def _supervise(order: dict[str, Any]) -> Outcome:
    """What a worker does for one run: start a supervisor, and wait for its answer."""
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
    """Each source's command, as a `Simulator`. The runs' folders are made under `root`."""

    def __init__(self, commands: Mapping[Any, Command], needs: set[str], root: Path) -> None:
        if os.name != "posix":
            raise InputError("Commands run on Linux and macOS only; use WSL, or ask and tell.")
        self._commands = commands
        self._needs = sorted(needs)
        self.root = root

    def order(self, trial: Trial, key: str) -> dict[str, Any]:
        """What the supervisor is to do for this trial."""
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
