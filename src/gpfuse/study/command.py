"""A source's command, with a run's values put in. No shell is involved, so a value is never read as code."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.study.settings import CommandSettings, did_you_mean

_FIELD = re.compile(r"\{\{(\w+(?::[^{}]*)?)\}\}|\{([^{}:]+)(?::([^{}]*))?\}")
_SHELL_SYNTAX = {"|", "||", "&&", "&", ";", "<", ">", ">>", "2>", "2>&1"}
BUILT_IN_FIELDS = ("trial", "source", "folder", "here", "python")


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace {name} and {name:format}, and {{name}} by {name}. Other braces are the simulator's own."""

    def replacement(field: re.Match[str]) -> str:
        escaped, name, spec = field.groups()
        if name not in values:
            return f"{{{escaped}}}" if escaped else field[0]
        try:
            return format(values[name], spec or "")
        except (ValueError, TypeError):
            raise InputError(f"The format in {field[0]} does not suit {values[name]!r}; use one like .4f.") from None

    return _FIELD.sub(replacement, text)


def _words(command: str | list[str] | None) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise InputError(f"command cannot be split into words ({error}); check its quotes.") from None
    if not words:
        raise InputError('command is missing; give one such as command = "python sim.py {x}", or use ask and tell.')
    if isinstance(command, str) and (found := _SHELL_SYNTAX.intersection(command.split()).intersection(words)):
        raise InputError(f"command has {min(found)}, but no shell runs it; put that in a script and name the script.")
    return words


class Command:
    def __init__(self, settings: CommandSettings, here: Path, inputs: Collection[str]) -> None:
        self._words, self._here, self._timeout = _words(settings.command), here, settings.timeout
        self._env = {name: str(value) for name, value in settings.env.items()}
        self._templates = {name: self._template(name, file) for name, file in settings.templates.items()}
        known = [*inputs, *BUILT_IN_FIELDS]
        for key, texts in (("command", self._words), ("env", self._env.values())):
            for _, name, _ in (field for text in texts for field in _FIELD.findall(text)):
                if name.isidentifier() and name not in known:
                    raise InputError(f"{key} has {{{name}}}, which is no input; {did_you_mean(name, known)}")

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
        text = fill(word := word.removeprefix(option), values)
        is_path = os.path.isfile(path := self._here / text) or ("/" in word and os.path.isdir(path))  # noqa: PTH112, PTH113
        is_the_runs_own = _FIELD.fullmatch(word) or Path(text) in map(Path, self._templates)
        if is_path and not is_the_runs_own:
            return option + str(path) + "/" * text.endswith("/")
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
            "env": {name: fill(value, values) for name, value in self._env.items()},
            "files": {name: fill(text, values) for name, text in self._templates.items()},
            "timeout": self._timeout,
        }
