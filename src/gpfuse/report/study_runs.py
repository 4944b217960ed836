"""Plots of a study's runs: against their cost, and against an input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpfuse.arrays import Array
from gpfuse.data import Input
from gpfuse.errors import InputError
from gpfuse.intervals import Z95
from gpfuse.report.style import (
    ACCENT,
    ALARM,
    FAINT,
    INK,
    add_legend,
    cheap_style,
    labelled,
    marker_size,
    name_categories,
    plain,
    thinned,
)
from gpfuse.report.wording import number
from gpfuse.search.dimensions import Real
from gpfuse.search.space import Params
from gpfuse.study.answers import noisy_answer
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, FAILED, PENDING, Prediction, Trial

MOST_PANELS, PANEL = 16, (2.6, 2.2)
_REFITS = 6
# Over a smaller ratio a log axis labels its minor ticks too, and those run into each other.
_FEW_DECADES = 100


def checked_study(study: Any) -> Study:
    if not isinstance(study, Study):
        raise InputError(f"This plot needs a Study, not a {type(study).__name__}.")
    return study


def input_axes(study: Study, each: Input, label: str, ax: Axes | None) -> Axes:
    ax = labelled(ax, plain(each.name), label)
    ax.locator_params(axis="x", nbins=4)
    if each.categories:
        name_categories(ax, each.categories)
    elif isinstance(kind := study.space.dimensions[each.name], Real) and kind.log:
        ax.set_xscale("log")
        if kind.high < _FEW_DECADES * kind.low:
            ticks = kind.from_unit(np.array([0.0, 0.5, 1.0])).astype(float)
            ax.set_xticks(ticks, [number(tick, 3) for tick in ticks])
            ax.tick_params(axis="x", which="minor", labelbottom=False)
    return ax


def draw_runs(
    study: Study, trials: list[Trial], x: Array, ax: Axes, y: Array | None = None, colour: str = INK
) -> list[tuple[Any, str]]:
    """Each run's `y` or value, with failures as crosses along the bottom; it returns the entries for a legend."""
    values = np.array([trial.value for trial in trials] if y is None else y, dtype=float)
    groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
    sources = list(study.costs)
    inside = study.state.inside(trials)
    for row, trial in enumerate(trials):
        style: dict[str, Any] = {"color": colour, "marker": "o", "markeredgewidth": 0}
        label = "runs" if trial.source is None else plain(trial.source, 20)
        if trial.state == FAILED:
            label, values[row] = "failed", 0.03
            style = {"color": ALARM, "marker": "x", "transform": ax.get_xaxis_transform(), "scaley": False}
        elif trial.source != study.target:
            style |= cheap_style(sources.index(trial.source)) | {"alpha": 0.7, "zorder": 1.5}
        elif not inside[row]:
            label, style = "outside the space", {"color": FAINT, "marker": "s", "markerfacecolor": "none"}
        elif study.goal.broken(trial):
            label, style = "breaks a constraint", {"color": FAINT, "marker": "o", "markerfacecolor": "none"}
        groups.setdefault(label, (style, []))[1].append(row)
    entries, size = [], marker_size(len(trials))
    for label, (style, rows) in groups.items():
        shown = np.array(rows)[thinned(values[rows])]
        entries.append((ax.plot(x[shown], values[shown], linestyle="", markersize=size, **style)[0], label))
    ax.margins(y=0.1)
    return entries


def input_positions(each: Input, points: Sequence[Params]) -> Array:
    values = [point[each.name] for point in points]
    return np.array([each.categories.index(str(value)) for value in values] if each.categories else values)


def runs_along(study: Study, each: Input, ringed: Trial | Prediction | None, ax: Axes | None = None) -> Axes:
    ended = [trial for trial in study.trials if trial.state != PENDING]
    trials = [trial for trial in ended if each.name not in study.space.idle(trial.params)]
    ax = input_axes(study, each, plain(study.goal.objective.text, 20), ax)
    draw_runs(study, trials, input_positions(each, [trial.params for trial in trials]), ax)
    if not any(trial.state == DONE for trial in trials):
        ax.set_yticks([])
    if ringed and each.name not in study.space.idle(ringed.params):
        x, value = input_positions(each, [ringed.params]), np.array([ringed.value])
        ax.plot(x, value, "o", color=ACCENT, markersize=11, markerfacecolor="none")
    return ax


def _draw_predictions(study: Study, trials: list[Trial], spent: Array, ax: Axes) -> list[tuple[Any, str]]:
    """The predicted best at a few stages; it returns the entries for a legend."""
    counts = np.unique(np.linspace(0, len(trials), _REFITS + 1).astype(int))[1:]
    predictions = {spent[count - 1]: study.state.predicted_best(trials[:count]) for count in counts}
    known = [(cost, best.value, best.std) for cost, best in predictions.items() if best]
    x, mean, std = np.reshape(known, (-1, 3)).T
    return [(ax.errorbar(x, mean, Z95 * std, fmt="o-", color=ACCENT), "predicted best, 95% interval")]


def best_against_cost(study: Study, *, ax: Axes | None = None) -> Axes:
    """Every run, and the best confirmed so far, against the cost spent; under noise or uncertainty, the best predicted.

    Parameters
    ----------
    study : Study
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.minimize(lambda x: (x[0] - 0.3) ** 2, [(0, 1)], budget=6).study
    >>> ax = gf.plots.best_against_cost(study)
    """
    trials = [trial for trial in checked_study(study).trials if trial.state != PENDING]
    if study.goal.is_trade_off:
        raise InputError("A study of several objectives has no single best run; use plots.hypervolume.")
    spent = np.cumsum([trial.cost for trial in trials])
    ax = labelled(ax, "cost spent", plain(study.quantity if study.uncertainty else study.goal.objective.text))
    if study.uncertainty:
        entries = _draw_predictions(study, trials, spent, ax)
    elif noisy_answer(study.state):
        entries = _draw_predictions(study, trials, spent, ax) + draw_runs(study, trials, spent, ax)
    else:
        entries = draw_runs(study, trials, spent, ax)
        history = study.state.history(trials)
        may_be_best = history.feasible & history.of(history.target)
        if may_be_best.any() and not study.goal.learns:
            best_so_far = study.goal.sign * np.fmin.accumulate(np.where(may_be_best, history.values, np.nan))
            [line] = ax.step(spent, best_so_far, where="post", color=ACCENT)
            entries.insert(0, (line, "best confirmed"))
    if entries:
        add_legend(ax, entries)
    return ax
