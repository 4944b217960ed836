"""A study's fronts as DataFrames, and as lines for a terminal or a notebook."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpfuse.study import views
from gpfuse.study.front import Front, confirmed_front, noise_remark, predicted_front
from gpfuse.study.state import StudyState

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_DESIGNS = 7


def _with_column(table: "pd.DataFrame", name: str, values: Any) -> "pd.DataFrame":
    """A user's own column keeps its name."""
    while name in table.columns:
        name += "_"
    return table.assign(**{name: values})


def _is_knee(front: Front) -> np.ndarray:
    return np.arange(len(front.params)) == (front.knee if front.params else -1)


def confirmed_table(state: StudyState) -> "pd.DataFrame":
    """Each run's number, inputs and outputs, any objective that is worked out from them, and whether it is the knee."""
    front = confirmed_front(state)
    table = views.table(front.trials, state.space).drop(columns=["source", "state", "cost", "reason"])
    for objective, values in zip(state.goal.quantities, front.values.T, strict=True):
        table[views.column_for(objective.text)] = values
    return _with_column(table, "knee", _is_knee(front))


def predicted_table(state: StudyState) -> "pd.DataFrame":
    """Each design's inputs, each objective with its 95% interval, and whether it is the knee."""
    front = predicted_front(state)
    assert front.intervals is not None
    table = views.inputs_table(front.params, state.space)
    for at, objective in enumerate(state.goal.quantities):
        if objective.text not in state.space.dimensions:
            columns = front.values[:, at], *front.intervals[:, :, at]
            for suffix, values in zip(("", "_lower", "_upper"), columns, strict=True):
                table = _with_column(table, objective.text + suffix, values)
    return _with_column(table, "knee", _is_knee(front))


def marked_runs(state: StudyState) -> "pd.DataFrame":
    """Every run, with a word for those on the front. Text is not taken for an output if the table is told back."""
    trials, front = state.trials(), confirmed_front(state)
    words = {trial.number: "knee" if knee else "yes" for trial, knee in zip(front.trials, _is_knee(front), strict=True)}
    return _with_column(views.table(trials, state.space), "front", [words.get(trial.number, "") for trial in trials])


def _designs(state: StudyState, front: Front) -> list[tuple[str, str]]:
    rows, names = [], [each.text for each in state.goal.quantities]
    for at in front.shown(_SHOWN_DESIGNS):
        values = [f"{name} = {value:.6g}" for name, value in zip(names, front.values[at], strict=True)]
        if front.intervals is not None:
            ends = zip(values, *front.intervals[:, at], strict=True)
            values = [f"{value} ({lower:.4g} to {upper:.4g})" for value, lower, upper in ends]
        where = f"trial {front.trials[at].number}: " if front.trials else ""
        inputs = views.show_values(state.space.applying(front.params[at]))
        rows.append(("Knee" if at == front.knee else "", f"{where}{', '.join(values)} at {inputs}"))
    return rows


def answer(state: StudyState) -> list[tuple[str, str]]:
    """The front that runs confirm or, under noise, the model's."""
    front = confirmed_front(state)
    count = f"{len(front.trials)} run{'s' * (len(front.trials) != 1)}"
    if noise := noise_remark(state):
        predicted, lucky = predicted_front(state), ("Best runs", f"{count} that nothing beats, which may be luck")
        if not predicted.params:
            return [("Front", "none yet: no design is likely to be feasible"), lucky]
        return [
            ("Front", f"by the model, with 95% intervals, as {noise}"),
            *_designs(state, predicted),
            lucky,
        ]
    if not front.trials:
        return [("Front", "no feasible run on the target yet")]
    designs = _designs(state, front)
    return [("Front", f"{count} that nothing beats" + ", among them" * (len(designs) < len(front.trials))), *designs]
