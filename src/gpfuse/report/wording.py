"""Numbers, counts and lists as a report writes them."""

import math
from collections.abc import Sequence

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Input, times
from gpfuse.report.view import positions

MOST_NAMED = 4


def number(value: float, digits: int = 4) -> str:
    """Rounded, with an exponent only where it is shorter."""
    return f"{float(f'{value:.{digits}g}'):,.10g}".replace("-", "−")


def plus_minus(value: float, margin: float) -> str:
    """The value to the last of the margin's two digits."""
    decimals = 1 - math.floor(math.log10(margin)) if margin > 0 else 10
    return f"{number(round(value, decimals), 10)} ± {number(margin, 2)}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[str], most: int = MOST_NAMED) -> str:
    items = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _digits(each: Input) -> int:
    """Enough to tell values apart in a range that lies far from zero."""
    return 4 + max(0, int(math.log10(max(abs(each.low) / each.span, 1.0))))


def _position_text(each: Input, value: float) -> str:
    return times.time_text(value, each.span) if each.is_time else number(value, _digits(each))


def value_text(each: Input, row: Array) -> str:
    [value] = positions(each, row[None])
    return each.categories[value] if each.categories else _position_text(each, value)


def range_text(each: Input, X: Array) -> str:
    values = positions(each, X)
    if each.categories:
        return listed([each.categories[index] for index in np.unique(values)])
    return " to ".join(dict.fromkeys(_position_text(each, end) for end in (values.min(), values.max())))
