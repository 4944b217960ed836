"""Plots of the output against the inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpfuse.data.inputs import Input, find_input
from gpfuse.errors import InputError
from gpfuse.estimators.options import one_of
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.report.style import (
    ACCENT,
    FAINT,
    INK,
    add_legend,
    cheap_style,
    describe_axis,
    labelled,
    marker_size,
    name_categories,
    plain,
    thinned,
)
from gpfuse.report.view import View, place, positions

_CURVE_POINTS, _FIT_POINTS, _GRID_POINTS, _RUG_MARKS = 80, 400, 40, 60

Fixed = Mapping[Any, Any] | None


def _curve(view: View, each: Input, at: Fixed, ax: Axes | None, points: int) -> tuple[Axes, list[tuple[Any, str]]]:
    """The target's mean and band along one input, with the entries for a legend."""
    grid = np.arange(len(each.categories)) if each.categories else np.linspace(each.low, each.high, points)
    X = np.repeat(view.middle(at), len(grid), axis=0)
    place(each, X, grid)
    mean, lower, upper = view.band(X)
    ax = labelled(ax, "", plain(view.label))
    describe_axis(ax.xaxis, each)
    if each.categories:
        bars = ax.errorbar(grid, mean, np.abs([mean - lower, upper - mean]), fmt="D", color=ACCENT, capsize=4)
        name_categories(ax, each.categories)
        return ax, [(bars, "model, 95% interval")]
    band = ax.fill_between(grid, lower, upper, color=ACCENT, alpha=0.2, linewidth=0)
    entries: list[tuple[Any, str]] = [((band, *ax.plot(grid, mean, color=ACCENT)), "model, 95% band")]
    seen = positions(each, view.runs(view.target)[0])
    gaps = [(low, high) for low, high in ((each.low, seen.min()), (seen.max(), each.high)) if high > low]
    shades = [ax.axvspan(*gap, color=FAINT, alpha=0.15, linewidth=0, zorder=0) for gap in gaps]
    return ax, entries + [(shade, "extrapolating") for shade in shades[:1]]


def fit(model: Surrogate, along: Any = None, *, at: Fixed = None, output: Any = None, ax: Axes | None = None) -> Axes:
    """The mean, its 95% band and every source's runs, along one input.

    With more inputs the curve is that of `slice_along`, and the runs are shown whatever their other inputs are.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    along : name or position, optional
        It is needed if several inputs vary.
    at : dict, optional
        Values of the other inputs. The default is the target's median, or its commonest category.
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> gp = gf.GP().fit(X, np.sin(4 * X[:, 0]) + X[:, 1])
    >>> ax = gf.plots.fit(gp, "x0")
    """
    view = View(model, output)
    if along is None and len(view.varying) > 1:
        raise InputError(f"Say which input to plot along: {', '.join(each.name for each in view.varying)}.")
    each = (view.varying or view.inputs)[0] if along is None else find_input(view.inputs, along)
    ax, entries = _curve(view, each, at, ax, _FIT_POINTS)
    for source, label in enumerate(view.sources):
        X, y = view.runs(source)
        x = positions(each, X)
        shown = thinned(x)
        style = {"color": INK, "marker": "o"} if source == view.target else cheap_style(source) | {"zorder": 1.5}
        size = marker_size(len(shown)) * (1.0 if source == view.target else 0.8)
        [dots] = ax.plot(x[shown], y[shown], linestyle="", markersize=size, markeredgewidth=0, **style)
        count = f" ({len(shown)} of {len(y):,})" if len(shown) < len(y) else ""
        entries.append((dots, ("runs" if label is None else plain(label, 20)) + count))
    add_legend(ax, entries)
    return ax


def slice_along(model: Surrogate, along: Any, *, at: Fixed = None, output: Any = None, ax: Axes | None = None) -> Axes:
    """The mean and its 95% band along one input, with ticks where the target's runs lie.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    along : name or position
    at : dict, optional
        Values of the other inputs. The default is the target's median, or its commonest category.
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> gp = gf.GP().fit(X, np.sin(4 * X[:, 0]) + X[:, 1])
    >>> ax = gf.plots.slice_along(gp, "x0", at={"x1": 0.2})
    """
    view = View(model, output)
    each = find_input(view.inputs, along)
    ax = _curve(view, each, at, ax, _CURVE_POINTS)[0]
    if not each.categories:
        seen = positions(each, view.runs(view.target)[0])
        seen = seen[thinned(seen, _RUG_MARKS)]
        ax.plot(seen, np.full(len(seen), 0.02), "|", color=INK, alpha=0.45, transform=ax.get_xaxis_transform())
    return ax


def contour(
    model: Surrogate,
    x: Any,
    y: Any,
    *,
    show: str = "mean",
    at: Fixed = None,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The prediction over two inputs, with the target's runs.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    x, y : names or positions
    show : "mean" or "std", default "mean"
    at : dict, optional
        Values of the other inputs. The default is the target's median, or its commonest category.
    output : name or position, optional
        The default is the first.
    ax : Axes, optional
        By default a new pyplot figure's. It is returned.

    Examples
    --------
    >>> import gpfuse as gf
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> gp = gf.GP().fit(X, np.sin(4 * X[:, 0]) + X[:, 1])
    >>> ax = gf.plots.contour(gp, "x0", "x1", show="std")
    """
    view, is_mean = View(model, output), one_of("show", show, ("mean", "std")) == "mean"
    pair = find_input(view.inputs, x), find_input(view.inputs, y)
    if pair[0] == pair[1] or any(each.categories or not each.varies for each in pair):
        raise InputError("A contour plot needs two different inputs that are numbers and vary.")
    grids = np.meshgrid(*(np.linspace(each.low, each.high, _GRID_POINTS) for each in pair))
    X = np.repeat(view.middle(at), _GRID_POINTS**2, axis=0)
    for each, grid in zip(pair, grids, strict=True):
        place(each, X, grid)
    values = view.predict(X, view.target)[0 if is_mean else 1].reshape(grids[0].shape)
    ax = labelled(ax, "", "")
    describe_axis(ax.xaxis, pair[0])
    describe_axis(ax.yaxis, pair[1])
    ax.grid(False)
    filled = ax.contourf(*grids, values, levels=10, cmap="viridis" if is_mean else "Oranges")
    ax.figure.colorbar(filled, ax=ax, label=plain(view.label) if is_mean else f"std of {plain(view.label)}")
    runs = view.runs(view.target)[0]
    runs = runs[thinned(runs[:, pair[0].column])]
    style: dict[str, Any] = {"markerfacecolor": "white", "markeredgecolor": INK, "markeredgewidth": 0.5}
    ax.plot(*(runs[:, each.column] for each in pair), "o", markersize=0.8 * marker_size(len(runs)), **style)
    return ax
