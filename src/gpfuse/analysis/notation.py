"""Distributions as people type them: `norm(10, 2)`, `al:0.7,ti:0.3` or `3.5`. Nothing is evaluated."""

import re
from typing import Any

from scipy import stats

from gpfuse.errors import InputError

_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*")


def _number(text: str, whole: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"Cannot read {whole!r}: {text.strip()!r} is not a number.") from None


def parse_distribution(text: str) -> Any:
    """A frozen SciPy distribution, or a number."""
    if not (call := _CALL.fullmatch(text)):
        try:
            return float(text)
        except ValueError:
            raise InputError(f"Cannot read {text!r}; write a distribution such as norm(10,2), or a number.") from None
    family = getattr(stats, call[1].lower(), None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise InputError(f"scipy.stats has no distribution {call[1]!r}; try norm, uniform, lognorm or weibull_min.")
    arguments = [item.rpartition("=") for item in call[2].split(",") if item.strip()]
    positional = [_number(value, text) for name, _, value in arguments if not name]
    named = {name.strip(): _number(value, text) for name, _, value in arguments if name}
    try:
        return family(*positional, **named)
    except TypeError:
        takes = filter(None, [family.shapes, "loc", "scale" * isinstance(family, stats.rv_continuous)])
        raise InputError(f"Cannot read {text!r}: {family.name} takes {', '.join(takes)}.") from None


def parse_weights(text: str) -> dict[str, float]:
    """Categories with their weights, which are 1 where they are left out."""
    items = [item.rsplit(":", 1) for item in text.split(",")]
    return {label.strip(): _number(weight[0], text) if weight else 1.0 for label, *weight in items}
