"""A study's space, goal and sources, and whether the runs in a file still make sense under them."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Dimension, Ordered
from gpfuse.search.space import Space
from gpfuse.study.goal import Goal
from gpfuse.study.log import RunLog, to_json
from gpfuse.study.sources import Sources
from gpfuse.study.trial import DONE, Trial


def _by_json(choices: Iterable[Any], what: str) -> dict[str, Any]:
    """The way back from a file to the user's own objects: JSON has no tuples, and keeps other objects as text."""
    found: dict[str, Any] = {}
    for choice in choices:
        if (key := to_json(choice)) in found:
            raise InputError(f"The {what} {found[key]!r} and {choice!r} would be saved alike; change one of them.")
        found[key] = choice
    return found


def _described(kind: Dimension) -> dict[str, Any]:
    """The values that an input may have. Their order is a matter for the models, and options unused are left out."""
    described: dict[str, Any]
    if isinstance(kind, Category | Ordered):
        described = {"kind": "Category", "choices": kind.choices}
    else:
        described = {"kind": type(kind).__name__, "low": kind.low, "high": kind.high, "log": kind.log}
    options = {name: getattr(kind, name, None) for name in ("step", "periodic", "when")}
    return described | {name: value for name, value in options.items() if value}


class Definition:
    """The parts of a study on which the meaning of its stored runs depends."""

    def __init__(self, space: Space, goal: Goal, sources: Sources) -> None:
        self.space = space
        self.goal = goal
        self.sources = sources
        self._labels = _by_json(sources.given, "sources")
        self._choices = {
            name: _by_json(kind.choices, f"{name} choices")
            for name, kind in space.dimensions.items()
            if isinstance(kind, Category | Ordered)
        }

    def _restored(self, stored: Trial) -> Trial:
        """The trial with the user's own choices and label. An InputError says, as a clause, why it does not fit."""
        source = self._labels.get(to_json(stored.source), stored.source)
        if source not in list(self.sources.given):
            used = "had no named source" if source is None else f"ran on {source!r:.40}"
            raise InputError(f"it {used}, and the sources are now {', '.join(map(repr, self.sources.given))}")
        if removed := sorted(stored.params.keys() - self.space.dimensions.keys()):
            raise InputError(f"it varied the input {removed[0]!r}, which is gone")
        params = dict(stored.params)
        for name in self._choices.keys() & params.keys():
            params[name] = self._choices[name].get(to_json(params[name]), params[name])
        try:
            checked = self.space.checked(params)
        except InputError as error:
            sentence = str(error)
            raise InputError(sentence[0].lower() + sentence[1:-1]) from None
        # A candidate's whole numbers stay whole, as they were handed out.
        as_stored = params.keys() - {*self._choices, *self.space.idle(params)}
        return replace(stored, params=checked | {name: params[name] for name in as_stored}, source=source)

    def _require_unchanged_meaning(self, trial: Trial, before: dict[str, Any]) -> None:
        for name, kind in self.space.dimensions.items():
            value = trial.params[name]
            old = before.get("inputs", {}).get(name, {})
            if isinstance(kind, Ordered) and value in old.get("choices", ()) and value not in kind.choices:
                raise InputError(f"it has {name} = {value:g}, which is no longer among the choices")
            if isinstance(kind, Category | Ordered) or kind.periodic or kind.low <= value <= kind.high:
                continue
            was_outside = "low" in old and not old["low"] <= value <= old["high"]
            was_outside |= "choices" in old and value not in old["choices"]
            if not was_outside:
                raise InputError(f"it has {name} = {value:g}, outside the new bounds [{kind.low:g}, {kind.high:g}]")
        if trial.state == DONE and (missing := sorted(self.goal.needs - trial.outputs.keys())):
            raise InputError(f"it has no output {missing[0]!r}, only {', '.join(trial.outputs)}")

    def _description(self) -> dict[str, Any]:
        inputs = {name: _described(kind) for name, kind in self.space.dimensions.items()}
        description = {
            "inputs": inputs,
            "sources": list(self.sources.given.items()),
            "target": self.sources.target,
            **{aim: ", ".join(each.text for each in own) for aim, own in self.goal.aims.items()},
            "constraints": [limit.text for limit in self.goal.limits],
        }
        return json.loads(to_json(description))

    def _read(self, path: Path | None, stored: Trial, before: dict[str, Any] | None = None) -> Trial:
        """A stored trial as this study sees it. `before` describes an earlier definition, under which it was run."""
        try:
            trial = self._restored(stored)
            if before is not None:
                self._require_unchanged_meaning(trial, before)
        except InputError as conflict:
            raise InputError(
                f"The study no longer fits trial {stored.number} in {path}: {conflict}; "
                "undo the change, or move that file away to start afresh."
            ) from None
        return self.goal.judged(trial)

    def adopt(self, log: RunLog) -> None:
        """Store this definition unless a stored run conflicts with it, and have the log read its runs under it."""

        description = self._description()
        if log.note("definition") != description:
            with log.transaction():
                before = log.note("definition") or description
                for stored in log.trials():
                    self._read(log.path, stored, before)
                log.set_note("definition", description)
                log.set_note("stop_reason", None)
                log.set_note("replicates_due", None)  # their points may lie outside the new space
        log.read_with(partial(self._read, log.path))
