"""A study's runs as a DataFrame and back, and single runs in words.

pandas is imported on use: it is slow to load, and running a study does not need it.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpfuse.errors import InputError
from gpfuse.intervals import Z95
from gpfuse.search.dimensions import Category, Integer
from gpfuse.search.space import Params, Space
from gpfuse.study.goal import Goal
from gpfuse.study.state import StudyState
from gpfuse.study.trial import FAILED, PENDING, WITHDRAWN, Prediction, Revision, Trial

if TYPE_CHECKING:
    import pandas as pd

OWN_COLUMNS = ("trial", "source", "state", "cost", "reason")


def column_for(name: str) -> str:
    """The heading of an input or output, which must not be taken for one of the table's own."""
    return f"{name}_" if name in OWN_COLUMNS else name


def name_for(column: str) -> str:
    """The input or output that a heading stands for."""
    name = column.removesuffix("_")
    return name if name in OWN_COLUMNS else column


def is_plain(choices: Sequence[Any]) -> bool:
    """Whether the choices are all text, or all one kind of number, so that a typed column keeps them as they are."""
    kinds = set(map(type, choices))
    return len(kinds) == 1 and kinds <= {str, int, float, bool}


def _table(trials: list[Trial], params: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    own = pd.DataFrame([(t.number, t.source, t.state, t.cost, t.reason) for t in trials], columns=OWN_COLUMNS)
    outputs = pd.DataFrame([trial.outputs for trial in trials]).drop(columns=list(params), errors="ignore")
    named = pd.concat([params, outputs], axis=1).rename(columns=column_for)
    return pd.concat([own.drop(columns="reason"), named, own["reason"]], axis=1)


def inputs_table(designs: list[Params], space: Space) -> "pd.DataFrame":
    """An input's cell is empty where it does not apply."""
    import pandas as pd

    points, params = list(map(space.applying, designs)), {}
    for name, kind in space.dimensions.items():
        keeps_objects = isinstance(kind, Category) and not is_plain(kind.choices)
        has_gaps = isinstance(kind, Integer) and kind.when
        dtype = object if keeps_objects else "Int64" if has_gaps else None
        params[name] = pd.Series([point.get(name) for point in points], dtype=dtype)
    return pd.DataFrame(params)


def table(trials: list[Trial], space: Space) -> "pd.DataFrame":
    """A row for each trial: its number, source, state and cost, the inputs, the outputs, and why it failed."""
    return _table(trials, inputs_table([trial.params for trial in trials], space))


def revision_table(revisions: list[Revision]) -> "pd.DataFrame":
    """A row for each revision: when, what and why, and then the trial as it stood before."""
    import pandas as pd

    trials = [each.before for each in revisions]
    own = pd.DataFrame([(each.time, each.change, each.note) for each in revisions], columns=["time", "change", "note"])
    before = _table(trials, pd.DataFrame([trial.params for trial in trials]))
    return pd.concat([own, before.rename(columns={name: f"{name}_" for name in own.columns})], axis=1)


def rows_of(runs: "pd.DataFrame", space: Space, goal: Goal, source: Any) -> list[tuple[Params, dict[str, Any], Any]]:
    """Each row's inputs, outputs and source, from a user's own table or from one that `table` made."""
    import pandas as pd

    runs = runs.rename(columns=str)
    if runs.columns.has_duplicates:
        raise InputError(f"The runs have two columns named {runs.columns[runs.columns.duplicated()][0]!r}; rename one.")
    columns = {}
    for name in (*space.dimensions, *sorted(goal.needs)):
        columns[name] = column_for(name) if column_for(name) in runs.columns else name
        if columns[name] not in runs.columns:
            raise InputError(f"The runs have no column {name!r}; theirs are {', '.join(runs.columns)}.")
    has_sources = "source" in runs.columns and "source" not in columns.values()
    taken = {*columns.values(), *OWN_COLUMNS}
    columns |= {name_for(column): column for column in runs.columns if column not in taken}
    rows = []
    for record in runs.to_dict("records"):
        values = {name: record[column] for name, column in columns.items()}
        # pandas has several spellings of an empty cell. As an input it is the choice None; as an output, a failure.
        values |= {name: None for name, value in values.items() if pd.isna(value) is True}
        params = {name: values.pop(name) for name in space.dimensions}
        rows.append((params, values, record["source"] if has_sources else source))
    return rows


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def show_values(values: Mapping[str, Any]) -> str:
    """Inputs or outputs on one line, as in "x = 0.25, alloy = ti"."""
    return ", ".join(f"{name} = {_shown(value)}" for name, value in values.items())


def with_interval(predicted: Prediction) -> str:
    """A predicted value with its 95% interval."""
    return f"{predicted.value:.6g} ± {Z95 * predicted.std:.2g} (95%)"


def on_source(source: Any) -> str:
    return "" if source is None else f" on {source}"


def describe(state: StudyState, trial: Trial) -> str:
    """One line on a run that has ended."""
    name = f"trial {trial.number}{on_source(trial.source)}"
    if trial.state == FAILED:
        return f"{name} failed: {trial.reason}" + (f"; see {trial.log}" if trial.log else "")
    line = f"{name}: {show_values(state.goal.values(trial))}"
    if broken := state.goal.broken(trial):
        return f"{line}, breaks {broken[0]}"
    return line if state.inside([trial])[0] else f"{line}, outside the space"


def describe_revisions(state: StudyState) -> list[str]:
    """A line on each revision, with what it overwrote."""
    present = {trial.number: trial for trial in state.log.trials()}
    lines, later = [], dict(present)
    for before, change, _, note in reversed(state.log.revisions()):
        old, after = before.params | before.outputs, later.get(before.number)
        if change == WITHDRAWN or after is None:
            old = dict(before.outputs)
        else:
            new = after.params | after.outputs
            old = {name: value for name, value in old.items() if str(new.get(name)) != str(value)}
            old |= {"cost": before.cost} if before.state != PENDING and before.cost != after.cost else {}
        verb = "it was asked with" if before.state == PENDING else "it had"
        was = f"; {verb} {show_values(old)}" if old else f"; it had failed: {before.reason}" if before.reason else ""
        if change == WITHDRAWN and before.number in present:
            change += " and later put back"
        lines.append(f"trial {before.number} {change}" + (f" ({note})" if note else "") + was)
        later[before.number] = before
    return lines[::-1]


def spent_text(state: StudyState, budget: float | None) -> str:
    """The cost so far, as in "12.4 of 25"."""
    return f"{state.spent():.6g}" + (f" of {budget:g}" if budget else "")
