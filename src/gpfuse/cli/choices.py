"""Kernels, noise models and costs as they are typed on a command line."""

import math
import operator
import re
from functools import reduce
from typing import Any

from gpfuse import kernels
from gpfuse.cli.names import matching, pairs, split_list
from gpfuse.errors import InputError

_KERNELS = ("Gaussian", "Exponential", "Matern32", "Matern52", "RationalQuadratic", "Periodic", "Linear", "Constant")


def parse_kernel(text: str) -> Any:
    """`auto`, or names joined by + and *."""
    if text.lower() == "auto":
        return "auto"
    products = [
        [getattr(kernels, matching(name, _KERNELS, "kernel"))() for name in term.split("*")] for term in text.split("+")
    ]
    return reduce(operator.add, (reduce(operator.mul, factors) for factors in products))


def _one_noise(text: str) -> Any:
    text = text.strip().lower()
    if text in ("auto", "varying"):
        return "auto" if text == "auto" else kernels.Varying()
    if orders := re.fullmatch(r"arma\(?(\d)[,:]?\s*(\d)\)?", text):
        return kernels.ARMA(*map(int, orders.groups()))
    try:
        if 0 <= (std := float(text)) < math.inf:
            return std
    except ValueError:
        pass
    raise InputError(f"--noise takes auto, varying, arma(P,Q) or a standard deviation, not {text!r}.")


def parse_noise(items: list[str], sources: list[str]) -> Any:
    """One setting for all sources, or `source=setting` for some."""
    common = [_one_noise(item) for item in items if "=" not in item] or ["auto"]
    own = pairs([item for item in items if "=" in item], "--noise")
    if not own:
        return common[-1]
    if not sources:
        raise InputError("--noise names a source, but the runs have only one.")
    chosen = {matching(label, sources, "source"): _one_noise(text) for label, text in own.items()}
    return dict.fromkeys(sources, common[-1]) | chosen


def parse_costs(text: str | None, sources: tuple[Any, ...]) -> dict[Any, float]:
    given = {matching(label, sources, "source"): cost for label, cost in pairs(split_list(text), "--costs").items()}
    try:
        return {source: float(cost) for source, cost in given.items()}
    except ValueError:
        raise InputError(f"--costs takes a number for each source, not {text!r}.") from None
