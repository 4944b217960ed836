"""Plots of how good a model is, and of what it rests on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import stats

from gpfuse.analysis.sensitivity import sobol
from gpfuse.errors import InputError
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.report.style import ACCENT, ALARM, FAINT, add_legend, cheap_style, labelled, marker_size, plain, thinned
from gpfuse.report.view import View

MOST_BARS = 15


def _diagonal(ax: Axes) -> Any:
    low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.set(xlim=(low, high), ylim=(low, high))
    return ax.plot([low, high], [low, high], color=FAINT, linewidth=1, zorder=1)[0]


def parity(model: Surrogate, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """Each of the target's runs against its prediction from all the others, with the 95% interval.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> gp = gf.GP().fit(X, np.sin(4 * X[:, 0]) + X[:, 1])
    >>> ax = gf.plots.parity(gp)
    """
    view = View(model, output)
    accuracy = view.accuracy()
    actual, mean, (lower, upper) = accuracy.actual, accuracy.mean, accuracy.interval
    # In the order of the errors, so that the worst stay and the share of misses stays true.
    shown = thinned(mean - actual)
    is_miss = ~accuracy.is_covered()[shown]
    ax, entries = labelled(ax, f"actual {plain(view.label)}", "predicted without that run"), []
    for rows, colour, label in ((shown[~is_miss], ACCENT, "within its interval"), (shown[is_miss], ALARM, "missed")):
        if len(rows):
            # One line with gaps is far smaller in a file than a bar for each run.
            ends = np.c_[lower[rows], upper[rows], np.full(len(rows), np.nan)]
            ax.plot(np.repeat(actual[rows], 3), ends.ravel(), color=colour, alpha=0.3, linewidth=0.8)
            size = marker_size(len(shown))
            [dots] = ax.plot(actual[rows], mean[rows], "o", color=colour, markersize=size, markeredgewidth=0)
            entries.append((dots, label))
    _diagonal(ax)
    add_legend(ax, entries)
    return ax


def calibration(model: Surrogate, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """The coverage of the target's left-out runs by each interval, against its nominal level.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> gp = gf.GP().fit(X, np.sin(4 * X[:, 0]) + X[:, 1])
    >>> ax = gf.plots.calibration(gp)
    """
    accuracy = View(model, output).accuracy()
    runs = len(accuracy.actual)
    claimed = np.linspace(0, 1, 101)[1:-1]
    coverage = [accuracy.is_covered(level).mean() for level in claimed]
    ax = labelled(ax, "nominal level", "coverage")
    low, high = np.array(stats.binom.interval(0.95, runs, claimed)) / runs
    chance = ax.fill_between(claimed, low, high, color=FAINT, alpha=0.2, linewidth=0)
    [line] = ax.plot(claimed, coverage, color=ACCENT, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    add_legend(ax, [(line, "this model"), ((chance, _diagonal(ax)), "right, within chance")])
    return ax


def cheap_against_accurate(model: Surrogate, source: Any = None, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """The target's runs against a cheap source, or every one: its run at the same inputs, or else its model.

    Parameters
    ----------
    model : fitted MultiFidelityGP
    source : label, optional
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X, y = [[0], [1], [2], [3], [0], [3]], [1.0, 2.0, 4.0, 5.0, 2.1, 9.9]
    >>> model = gf.MultiFidelityGP("fine").fit(X, y, 4 * ["coarse"] + 2 * ["fine"])
    >>> ax = gf.plots.cheap_against_accurate(model)
    """
    view = View(model, output)
    cheap = [index for index, label in enumerate(view.sources[:-1]) if source in (None, label)]
    if not cheap:
        raise InputError("The model has no cheap source" + ("." if source is None else f" {source!r}."))
    X, y = view.runs(view.target)
    shown, prefix = thinned(y), "" if view.name in view.sources else f"{plain(view.name, 16)} from "
    whose = plain(view.sources[cheap[0]], 20) if len(cheap) == 1 else "a cheap source"
    ax, entries = labelled(ax, prefix + whose, prefix + plain(view.sources[-1], 20)), []
    for index in cheap:
        runs = view.paired(X[shown], index)
        x = np.where(np.isnan(runs), view.predict(X[shown], index)[0], runs)
        size = marker_size(len(shown))
        [dots] = ax.plot(x, y[shown], linestyle="", markersize=size, markeredgewidth=0, **cheap_style(index))
        entries.append((dots, plain(view.sources[index], 20)))
    # Sources may be in different units, so the line of agreement must not stretch the axes.
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    add_legend(ax, [*entries, (_diagonal(ax), "equal")])
    ax.set(**limits)
    return ax


def _share_axes(ax: Axes | None, names: Sequence[str]) -> Axes:
    ax = labelled(ax, "share of the output's variance", "")
    ax.set_yticks(range(len(names)), [plain(name, 20) for name in names])
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(False, axis="y")
    return ax


def sensitivities(indices: Surrogate | pd.DataFrame, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """The largest Sobol indices with their 95% intervals, from a table that `sobol` gave or from a model.

    Parameters
    ----------
    indices : DataFrame, or fitted GP or MultiFidelityGP
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> gp = gf.GP().fit(X, np.sin(4 * X[:, 0]) + X[:, 1])
    >>> ax = gf.plots.sensitivities(gp)
    """
    if not isinstance(indices, pd.DataFrame):
        indices = sobol(indices, output=output or 0)
    elif indices.index.nlevels > 1:
        names = indices.index.unique(0).tolist()
        if not (chosen := [name for position, name in enumerate(names) if output in (None, name, position)]):
            raise InputError(f"The table has no output {output!r}; its outputs are {', '.join(names)}.")
        indices = indices.loc[chosen[0]]
    table, entries = indices.sort_values("total", kind="stable").tail(MOST_BARS), []
    ax, rows = _share_axes(ax, table.index), np.arange(len(table))
    for kind, shift, colour, label in (("total", 0.19, ACCENT, "in all"), ("first", -0.19, "#9cc3e6", "alone")):
        spans = [table[kind] - table[f"{kind}_lower"], table[f"{kind}_upper"] - table[kind]]
        bars = ax.barh(rows + shift, table[kind], 0.38, xerr=spans, color=colour, error_kw={"linewidth": 1})
        entries.append((bars, f"{label} ({kind})"))
    add_legend(ax, entries)
    return ax


def importance(shares: dict[str, float], ax: Axes | None = None) -> Axes:
    """An assessment's shares, which are measured on the runs and come with the largest first."""
    names = list(shares)[:MOST_BARS][::-1]
    ax = _share_axes(ax, names)
    ax.barh(range(len(names)), [shares[name] for name in names], 0.6, color=ACCENT)
    return ax
