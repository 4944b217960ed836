"""A kernel from a user's plain Python function."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.kernels import priors
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.domain import Columns
from gpfuse.kernels.settings import Fixed, Setting


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Leaf):
    """variance × function(A, B, **parameters), for rows A (a, d) and B (b, d) in the user's units.

    The function returns the (a, b) covariances; with `pairwise` it takes two single rows and returns
    a number. `parameters` maps each name to a positive start, or to `Fixed`, `Bounded` or `Prior`.
    Gradients are taken by differences. A category arrives as one 0/1 column for each of its values.
    """

    function: Callable[..., Any]
    parameters: dict[str, Setting] = field(default_factory=dict)
    columns: Columns = field(default=None, kw_only=True)
    pairwise: bool = field(default=False, kw_only=True)

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        columns = [column for each in builder.domain.select(self.columns) for column in each.columns]
        for name, setting in self.parameters.items():
            typical = float(setting) if isinstance(setting, Real) and float(setting) > 0 else 1.0
            builder.parameter(f"parameters.{name}", setting, typical, priors.CUSTOM)
        return (builder.table(_Call(self, columns), len(self.parameters)),)

    def with_values(self, values: dict[str, Any]) -> Leaf:
        learned = {
            name: setting if isinstance(setting, Fixed) else values[f"parameters.{name}"]
            for name, setting in self.parameters.items()
        }
        return Leaf.with_values(replace(self, parameters=learned), {"variance": values["variance"]})

    def formula(self) -> str:
        return f"Custom({getattr(self.function, '__name__', 'function')})"


@dataclass(frozen=True)
class _Call:
    kernel: Custom
    columns: list[int]

    def __call__(self, A: Array, B: Array, theta: Array) -> Array:
        kernel, A, B = self.kernel, A[:, self.columns], B[:, self.columns]
        values = dict(zip(kernel.parameters, np.exp(theta).tolist(), strict=True))
        if kernel.pairwise:
            result = np.array([[kernel.function(a, b, **values) for b in B] for a in A], dtype=float)
        else:
            result = np.asarray(kernel.function(A, B, **values), dtype=float)
        if result.shape != (len(A), len(B)):
            raise InputError(
                f"{kernel.formula()} must return a {len(A)} × {len(B)} matrix for that many rows, not shape "
                f"{result.shape}; for a function of two single rows, pass pairwise=True."
            )
        return result
