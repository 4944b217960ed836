"""What every plot shares. It is applied to the axes, never to Matplotlib's settings."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from gpfuse.data.inputs import Input
from gpfuse.estimators.summary import with_unit

ACCENT, INK, FAINT, ALARM = "#1f62a8", "#1d2733", "#8793a1", "#c2410c"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_CHEAP_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")
_CHEAP_MARKERS = "s^Dv"
MOST_POINTS = 400
_LONGEST_LABEL, _NAMED_CATEGORIES = 36, 20


def plain(name: Any, longest: int = _LONGEST_LABEL) -> str:
    """A user's name as Matplotlib must get it to show it as text."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def cheap_style(source: int) -> dict[str, Any]:
    return {"color": _CHEAP_COLOURS[source % len(_CHEAP_COLOURS)], "marker": _CHEAP_MARKERS[source % 4]}


def labelled(ax: Axes | None, x: str, y: str) -> Axes:
    """These axes, or those of a new pyplot figure, with labels that have been through `plain`."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(FAINT)
    ax.tick_params(color=FAINT)
    ax.locator_params(nbins=6)
    ax.grid(color=FAINT, alpha=0.18)
    return ax


def describe_axis(axis: Axis, each: Input) -> None:
    """Label an axis with an input's name and unit, and mark dates on it if the input is a time."""
    axis.set_label_text(plain(with_unit(each.name, each.unit)))
    if each.is_time:
        locator = AutoDateLocator(minticks=2, maxticks=5)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))


def add_legend(ax: Axes, entries: list[tuple[Any, str]]) -> None:
    """Above the axes, where it hides no data."""
    # Matplotlib may drop labels that start with an underscore, so the text is set afterwards.
    legend = ax.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        frameon=False,
        fontsize="small",
        borderaxespad=0.1,
        columnspacing=1.2,
    )
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(label)


def thinned(values: np.ndarray, most: int = MOST_POINTS) -> np.ndarray:
    """At most `most` positions, evenly spread in the order of `values` and with both extremes."""
    return np.argsort(values, kind="stable")[np.linspace(0, len(values) - 1, min(len(values), most)).astype(int)]


def name_categories(ax: Axes, categories: tuple[str, ...]) -> None:
    named = thinned(np.arange(len(categories)), _NAMED_CATEGORIES)
    labels = [plain(categories[index], 14) for index in named]
    ax.set_xticks(named, labels, rotation=90 if sum(map(len, labels)) > 24 else 0)
    ax.set_xlim(-0.5, len(categories) - 0.5)


def marker_size(points: int) -> float:
    return 5.0 if points <= 60 else 3.0
