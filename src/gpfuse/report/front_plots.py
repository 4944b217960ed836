"""Plots of a trade-off: the objectives against each other, and how the front grew."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpfuse.data import Input
from gpfuse.errors import InputError
from gpfuse.report.study_runs import checked_study, draw_runs, input_axes, input_positions
from gpfuse.report.style import ACCENT, ALARM, FAINT, add_legend, labelled, plain, thinned
from gpfuse.report.wording import number
from gpfuse.search import pareto
from gpfuse.study.front import Front, confirmed_front, eligible_values, noise_remark, predicted_front
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, PENDING

# Of the front's extent: how much is shown beyond it. Poor runs may lie so far off that it would shrink to a dot.
_SURROUNDINGS = 0.6
_MOST_LINES, _MOST_STAGES = 100, 60
_KNEE: dict[str, Any] = {
    "color": ALARM,
    "marker": "o",
    "markersize": 11,
    "markerfacecolor": "none",
    "linestyle": "",
    "zorder": 4,
}


def _label(study: Study, objective: int) -> str:
    better = "lower" if study.goal.signs[objective] > 0 else "higher"
    return f"{plain(study.goal.quantities[objective].text, 22)} ({better} is better)"


def pair(
    study: Study, confirmed: Front, predicted: Front, leading: Front, x: int, y: int, ax: Axes | None = None
) -> Axes:
    """Two of the objectives: every run, the two fronts, and the knee of the `leading` one."""
    ax = labelled(ax, _label(study, x), _label(study, y))
    others = [trial for trial in study.trials if trial.state == DONE and trial not in confirmed.trials]
    values = study.goal.scores(others)[:, study.goal.columns(study.goal.quantities)]
    entries = draw_runs(study, others, values[:, x], ax, values[:, y], FAINT)
    if predicted.params and predicted.intervals is not None:
        means, reaches = predicted.values.T, np.abs(predicted.intervals - predicted.values)
        style: dict[str, Any] = {"color": ACCENT, "alpha": 0.35, "markersize": 3, "linewidth": 1, "zorder": 1.8}
        bars = ax.errorbar(means[x], means[y], reaches[..., y], reaches[..., x], ".", **style)
        entries.insert(0, (bars, "predicted front, 95% intervals"))
    if confirmed.trials:
        [runs] = ax.plot(*confirmed.values[:, [x, y]].T, "o", color=ACCENT, markersize=5, zorder=3)
        entries.insert(0, (runs, "front" if leading is confirmed else "best runs"))
    if leading.params:
        entries.insert(1, (ax.plot(*leading.values[leading.knee, [x, y]], **_KNEE)[0], "knee"))
    fronts = np.vstack([confirmed.values, predicted.values])
    for objective, axis, set_limits in ((x, ax.xaxis, ax.set_xlim), (y, ax.yaxis, ax.set_ylim)):
        if len(fronts) > 2 and (reach := _SURROUNDINGS * np.ptp(fronts[:, objective])):
            low, high = axis.get_view_interval()
            set_limits(max(low, fronts[:, objective].min() - reach), min(high, fronts[:, objective].max() + reach))
    if entries:
        add_legend(ax, entries)
    return ax


def parallel_axes(study: Study, front: Front, ax: Axes | None = None) -> Axes:
    """A line for each design, with every objective's best at the top."""
    ax = labelled(ax, "", "")
    places, minimised = np.arange(len(front.signs)), front.signs * front.values
    ax.set_xticks(places, [plain(each.text, 14) for each in study.goal.quantities])
    ax.set_yticks([0, 1], ["worst", "best"])
    ax.set(xlim=(-0.3, places[-1] + 0.3), ylim=(-0.13, 1.13))
    if not front.params:
        return ax
    heights = 1 - pareto.normalised(minimised, minimised)
    lines = ax.plot(places, heights[thinned(heights[:, 0], _MOST_LINES)].T, color=ACCENT, alpha=0.35, linewidth=1)
    [knee] = ax.plot(places, heights[front.knee], color=ALARM, linewidth=2.2)
    for height, ends, side in ((1.02, minimised.min(axis=0), "bottom"), (-0.03, minimised.max(axis=0), "top")):
        for place, value in zip(places, front.signs * ends, strict=True):
            ax.text(float(place), height, number(value, 3), ha="center", va=side, fontsize="small")
    add_legend(ax, [(lines[0], "front"), (knee, "knee")])
    return ax


def along_the_front(study: Study, front: Front, each: Input, ax: Axes | None = None) -> Axes:
    """The first objective of the front's designs, against one input."""
    ax = input_axes(study, each, plain(study.goal.objective.text, 20), ax)
    rows = [at for at, params in enumerate(front.params) if each.name not in study.space.idle(params)]
    x = input_positions(each, [front.params[at] for at in rows])
    ax.plot(x, front.values[rows, 0], "o", color=ACCENT, markersize=4)
    if front.knee in rows:
        ax.plot(x[rows.index(front.knee)], front.values[front.knee, 0], **_KNEE)
    if not each.categories:  # the whole range, so that an input which hardly changes looks so
        kind: Any = study.space.dimensions[each.name]
        ax.update_datalim([(kind.low, 0), (kind.high, 0)], updatey=False)
    return ax


def growth(study: Study, front: Front) -> tuple[np.ndarray, np.ndarray]:
    """The cost at some stages, and the share of the present hypervolume that had been reached."""
    trials = [trial for trial in study.trials if trial.state != PENDING]
    values, spent = eligible_values(study.state, trials), np.cumsum([trial.cost for trial in trials])
    stages = np.flatnonzero(~np.isnan(values[:, 0]))
    found = values[stages]
    counts = thinned(stages, _MOST_STAGES) + 1
    shares = [pareto.hypervolume_share(found[:count], front.signs * front.values) for count in counts]
    return np.r_[spent[stages[counts - 1]], spent[-1]], np.array([*shares, shares[-1]])


def hypervolume(study: Study, *, ax: Axes | None = None) -> Axes:
    """How the hypervolume of the confirmed front grew with the cost, as a share of what it is now.

    Parameters
    ----------
    study : Study
        With several objectives.
    ax : Axes, optional

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.minimize(lambda x: (x[0], (1 - x[0]) ** 2), [(0, 1)], budget=6).study
    >>> ax = gf.plots.hypervolume(study)
    """
    confirmed = confirmed_front(checked_study(study).state)
    ax = labelled(ax, "cost spent", "hypervolume, % of the latest")
    if confirmed.trials:
        spent, shares = growth(study, confirmed)
        ax.step(spent, 100 * shares, where="post", color=ACCENT)
    ax.set(xlim=(0, None), ylim=(0, 105))
    return ax


def front(study: Study, x: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The trade-off between two objectives, with the predicted front and the knee; or between more, on parallel axes.

    Parameters
    ----------
    study : Study
        With several objectives.
    x, y : text or position, optional
        Two objectives to plot against each other.
    ax : Axes, optional

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.minimize(lambda x: (x[0], (1 - x[0]) ** 2), [(0, 1)], budget=6).study
    >>> gf.plots.front(study).get_xlabel()
    'f0 (lower is better)'
    """
    confirmed, names = confirmed_front(checked_study(study).state), [each.text for each in study.goal.quantities]
    is_noisy = bool(noise_remark(study.state))
    if x is None and y is None and len(names) > 2:
        return parallel_axes(study, predicted_front(study.state) if is_noisy else confirmed, ax)
    if unknown := [each for each in (x, y) if each not in (None, *names, *range(len(names)))]:
        raise InputError(f"There is no objective {unknown[0]!r:.40}; they are {', '.join(names)}.")
    across, up = (names.index(each) if each in names else each for each in (x, y))
    across = int(up == 0) if across is None else across
    predicted = predicted_front(study.state)
    leading = predicted if is_noisy else confirmed
    return pair(study, confirmed, predicted, leading, across, int(across == 0) if up is None else up, ax)
