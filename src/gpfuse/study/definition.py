"""Whether the runs in a file still make sense for a study that has been described anew."""

import json
from typing import Any

from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category
from gpfuse.search.space import Space
from gpfuse.study.goal import Goal
from gpfuse.study.log import RunLog, to_json
from gpfuse.study.sources import Sources
from gpfuse.study.trial import DONE, Trial


def _describe(space: Space, goal: Goal, sources: Sources) -> dict[str, Any]:
    description = {
        "inputs": {name: {"kind": type(kind).__name__, **vars(kind)} for name, kind in space.dimensions.items()},
        "sources": list(sources.given.items()),
        "target": sources.target,
        goal.aim: goal.objective.text,
        "constraints": [limit.text for limit in goal.limits],
    }
    return json.loads(to_json(description))


def _conflict(trial: Trial, before: dict[str, Any], space: Space, goal: Goal, sources: Sources) -> str | None:
    if trial.source not in sources.given:
        used = "had no named source" if trial.source is None else f"ran on {trial.source!r}"
        return f"it {used}, and the sources are now {', '.join(map(repr, sources.given))}"
    if removed := sorted(trial.params.keys() - space.dimensions.keys()):
        return f"it varied the input {removed[0]!r}, which is gone"
    try:
        params = space.checked(trial.params)
    except InputError as error:
        return str(error)[0].lower() + str(error)[1:-1]
    for name, kind in space.dimensions.items():
        value, old = params[name], before["inputs"].get(name, {})
        if isinstance(kind, Category) or kind.low <= value <= kind.high:
            continue
        if "low" not in old or old["low"] <= value <= old["high"]:  # else it was added from beyond the bounds
            return f"it has {name} = {value:g}, outside the new bounds [{kind.low:g}, {kind.high:g}]"
    if trial.state == DONE and (missing := sorted(goal.needs - trial.outputs.keys())):
        return f"it has no output {missing[0]!r}, only {', '.join(trial.outputs)}"
    return None


def reconcile(log: RunLog, space: Space, goal: Goal, sources: Sources) -> None:
    """Store the definition, unless it conflicts with a stored run."""
    now = _describe(space, goal, sources)
    if log.note("definition") == now:
        return
    with log.transaction():
        before = log.note("definition") or now
        for trial in log.trials():
            if conflict := _conflict(trial, before, space, goal, sources):
                raise InputError(
                    f"The study no longer fits trial {trial.number} in {log.path}: {conflict}; "
                    "undo the change, or move that file away to start afresh."
                )
        log.set_note("definition", now)
        log.set_note("stop_reason", None)
