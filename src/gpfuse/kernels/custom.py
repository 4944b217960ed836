"""A kernel from a user's plain Python function."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import Points
from gpfuse.data.inputs import Columns
from gpfuse.errors import InputError
from gpfuse.kernels import priors
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.compiled import PythonFactor
from gpfuse.kernels.parameters import Fixed, Setting


def function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Leaf):
    """variance × function(A, B, **parameters): a kernel of your own. Its gradients are taken by differences.

    Parameters
    ----------
    function : callable
        It takes rows A of shape (a, d) and B of shape (b, d), in the user's units, and returns the (a, b)
        covariances. A category arrives as one 0/1 column for each of its values.
    parameters : dict, optional
        From each of the function's keywords to a positive start, or to `Fixed`, `Bounded` or a `Prior`.
    variance : number, `Fixed`, `Bounded` or `Prior`, optional
    columns : name, position or a list of them, optional
        The inputs that it acts on; by default all.
    pairwise : bool, default False
        Whether the function takes two single rows and returns a number. That is much slower.

    Examples
    --------
    >>> def cauchy(A, B, width):
    ...     return 1 / (1 + (((A[:, None] - B) / width) ** 2).sum(axis=2))
    >>> Custom(cauchy, {"width": 0.5})([[0.0]], [[1.0]]).round(4).tolist()
    [[0.2]]
    """

    name = "custom"

    function: Callable[..., Any]
    parameters: dict[str, Setting] = field(default_factory=dict)
    columns: Columns = field(default=None, kw_only=True)
    pairwise: bool = field(default=False, kw_only=True)

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        columns = [column for each in builder.domain.select(self.columns) for column in each.columns]
        positions = []
        for name, setting in self.parameters.items():
            typical = float(setting) if isinstance(setting, Real) and float(setting) > 0 else 1.0
            positions.append(builder.parameter(f"parameters.{name}", setting, typical, priors.CUSTOM))
        return (builder.table(UserFunction(self.function, list(self.parameters), columns, self.pairwise), positions),)

    def with_values(self, values: dict[str, Any]) -> Leaf:
        learned = {
            name: setting if isinstance(setting, Fixed) else values[f"parameters.{name}"]
            for name, setting in self.parameters.items()
        }
        return Leaf.with_values(replace(self, parameters=learned), {"variance": values["variance"]})

    def formula(self) -> str:
        return f"Custom({function_name(self.function)})"


@dataclass(frozen=True)
class UserFunction(PythonFactor):
    calls_user_code = True

    function: Callable[..., Any]
    keywords: list[str]
    columns: list[int]
    pairwise: bool

    def matrix(self, A: Points, B: Points, theta: Array) -> Array:
        left, right = A.X[:, self.columns], B.X[:, self.columns]
        values = dict(zip(self.keywords, np.exp(theta).tolist(), strict=True))
        if self.pairwise:
            result = [[self.function(a, b, **values) for b in right] for a in left]
        else:
            result = self.function(left, right, **values)
        matrix = np.array(result, dtype=float, order="C")
        if matrix.shape != (len(A), len(B)):
            raise InputError(
                f"Custom({function_name(self.function)}) must return a {len(A)} × {len(B)} matrix for that many rows, "
                f"not shape {matrix.shape}; for a function of two single rows, pass pairwise=True."
            )
        return matrix
