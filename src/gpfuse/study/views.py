"""A study's runs as a DataFrame and back, and as a model."""

from typing import Any

from gpfuse.errors import InputError
from gpfuse.search.space import Params, Space
from gpfuse.study.goal import Goal
from gpfuse.study.noise import KnownNoise
from gpfuse.study.sources import Sources
from gpfuse.study.trial import DONE, Trial

OWN_COLUMNS = ("trial", "source", "state", "cost", "reason")


def column_for(name: str) -> str:
    """The heading of an input or output, which must not be taken for one of the table's own."""
    return f"{name}_" if name in OWN_COLUMNS else name


def table(trials: list[Trial], space: Space) -> Any:
    import pandas as pd

    own = pd.DataFrame([(t.number, t.source, t.state, t.cost, t.reason) for t in trials], columns=OWN_COLUMNS)
    params = pd.DataFrame([trial.params for trial in trials], columns=list(space.dimensions))
    outputs = pd.DataFrame([trial.outputs for trial in trials]).drop(columns=params.columns, errors="ignore")
    named = pd.concat([params, outputs], axis=1).rename(columns=column_for)
    return pd.concat([own.drop(columns="reason"), named, own["reason"]], axis=1)


def rows_of(runs: Any, space: Space, goal: Goal, source: Any) -> list[tuple[Params, Any, Any]]:
    """Each row's inputs, outputs and source."""
    if missing := sorted(goal.needs - set(runs.columns)):
        raise InputError(f"The runs have no column {missing[0]!r}.")
    outputs = [name for name in runs.columns if name in goal.needs or name not in (*space.dimensions, *OWN_COLUMNS)]
    return [(row, {name: row[name] for name in outputs}, row.get("source", source)) for row in runs.to_dict("records")]


def model(trials: list[Trial], space: Space, goal: Goal, sources: Sources, noise: KnownNoise) -> Any:
    import pandas as pd

    from gpfuse.estimators.gp import GP
    from gpfuse.estimators.multi_fidelity import MultiFidelityGP

    done = [trial for trial in trials if trial.state == DONE]
    if not any(trial.source == sources.target for trial in done):
        raise InputError("No run on the target has finished yet.")
    X = pd.DataFrame([trial.params for trial in done])
    X = X.astype({each.name: "category" for each in space.inputs if each.categories})
    y = pd.Series([trial.value for trial in done], name=goal.objective.text)
    stds = noise.variances(done)[:, 0] ** 0.5
    is_uniform = stds.min() == stds.max()
    options: dict[str, Any] = {"noise": float(stds[0]) if is_uniform else "auto"}
    y_std = None if is_uniform or all(stds != stds) else stds
    if len(sources.given) == 1:
        return GP(**options).fit(X, y, y_std=y_std)
    return MultiFidelityGP(sources.target, **options).fit(X, y, [trial.source for trial in done], y_std=y_std)
