"""Kernels, noise models, ranges and costs as they are typed on a command line."""

import math
import operator
import re
from collections.abc import Hashable
from functools import reduce

from gpfuse import kernels
from gpfuse.cli.names import matching, one_of, pairs, split_pairs
from gpfuse.errors import InputError
from gpfuse.kernels.standard import BUILT_IN

_KERNELS = tuple(kernel.__name__ for kernel in BUILT_IN.values())

Noise = str | float | kernels.Noise


def parse_kernel(text: str) -> kernels.Kernel:
    """The kernel for names joined by + and *."""
    terms = []
    for term in text.split("+"):
        names = [matching(name, _KERNELS, "kernel") for name in term.split("*")]
        terms.append(reduce(operator.mul, [getattr(kernels, name)() for name in names]))
    return reduce(operator.add, terms)


def _one_noise(text: str) -> Noise:
    text = text.strip().lower()
    if text in ("auto", "varying"):
        return "auto" if text == "auto" else kernels.Varying()
    if re.fullmatch(r"student[-_ ]?t", text):
        return kernels.StudentT()
    if orders := re.fullmatch(r"arma\(?(\d)[,:]?\s*(\d)\)?", text):
        return kernels.ARMA(*map(int, orders.groups()))
    try:
        if 0 <= (std := float(text)) < math.inf:
            return std
    except ValueError:
        pass
    raise InputError(f"--noise takes auto, varying, student-t, arma(P,Q) or a standard deviation, not {text!r}.")


def parse_noise(items: list[str], sources: list[str]) -> Noise | dict[str, Noise]:
    """One setting for all sources, or `source=setting` for some."""
    common = [_one_noise(item) for item in items if "=" not in item] or ["auto"]
    own = pairs([item for item in items if "=" in item], "--noise", one_of(sources))
    if not own:
        return common[-1]
    if not sources:
        raise InputError("--noise names a source, but the runs have only one.")
    chosen = {matching(label, sources, "source"): _one_noise(text) for label, text in own.items()}
    return dict.fromkeys(sources, common[-1]) | chosen


def parse_transform(text: str) -> str | None:
    name = matching(text, ("auto", "log", "none"), "transform")
    return None if name == "none" else name


def parse_range(text: str | None) -> tuple[float | None, float | None] | None:
    """`0:100`, or `0:` for a lower limit alone."""
    if text is None:
        return None
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise InputError(f"--output-range takes LOW:HIGH, such as 0:100 or 0:, not {text!r}.") from None
    return low, high


def parse_costs(items: list[str] | None, sources: tuple[Hashable, ...]) -> dict[Hashable, float]:
    """The cost of each source that is named in `source=cost`."""
    costs = {}
    for label, cost in split_pairs(items, "--costs", one_of(sources)).items():
        source = matching(label, sources, "source")
        try:
            costs[source] = float(cost)
        except ValueError:
            raise InputError(f"--costs takes a number for each source, not {cost!r}.") from None
    return costs
