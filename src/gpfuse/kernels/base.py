"""What every kernel is, and how kernels add and multiply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.kernels import priors
from gpfuse.kernels.builder import Builder, Factor, Parameter, Term
from gpfuse.kernels.settings import Fixed, Setting


class Kernel(ABC):
    """A covariance function. Kernels are immutable, and combine with + and *."""

    @abstractmethod
    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        """Declare the parameters, and return the kernel as a sum of products."""

    @abstractmethod
    def map_leaves(self, change: Callable[["Leaf"], "Kernel"]) -> "Kernel":
        """The same sums and products of changed leaves, which are visited from left to right."""

    @abstractmethod
    def formula(self) -> str:
        """A short form without the parameters, such as `Matern52 + Periodic(year)`."""

    @abstractmethod
    def leaves(self) -> list["Leaf"]:
        """From left to right."""

    def at(self, parameters: list[Parameter], theta: Array) -> "Kernel":
        """This kernel with its learned parameters set to their values in θ."""
        owners: Iterator[int] = count()

        def set_values(leaf: Leaf) -> Kernel:
            owner = next(owners)
            values: dict[str, list[float]] = {}
            for parameter, entry in zip(parameters, theta, strict=True):
                if parameter.owner == owner:
                    values.setdefault(parameter.field, []).append(parameter.value(entry))
            return leaf.with_values({name: v[0] if len(v) == 1 else np.array(v) for name, v in values.items()})

        return self.map_leaves(set_values)

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Real) and other == 0:  # where the built-in sum starts
            return self
        return Sum(self, _as_kernel(other))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, _as_kernel(other))

    __radd__ = __add__
    __rmul__ = __mul__


def _as_kernel(value: Kernel | float) -> Kernel:
    return value if isinstance(value, Kernel) else Constant(variance=value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Leaf(Kernel):
    """A variance times factors."""

    variance: Setting = None

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        return ()

    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        builder.owner += 1
        amplitude = builder.parameter("variance", self.variance, typical_variance, priors.VARIANCE)
        return [Term((amplitude,), self.factors(builder))]

    def map_leaves(self, change: Callable[["Leaf"], Kernel]) -> Kernel:
        return change(self)

    def leaves(self) -> list["Leaf"]:
        return [self]

    def with_values(self, values: dict[str, Any]) -> "Leaf":
        learned = [name for name in values if hasattr(self, name) and not isinstance(getattr(self, name), Fixed)]
        return replace(self, **{name: values[name] for name in learned})

    def formula(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        given = [field for field in fields(self) if getattr(self, field.name) is not field.default]
        return f"{type(self).__name__}({', '.join(f'{f.name}={_brief(getattr(self, f.name))}' for f in given)})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", repr(value))


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Leaf):
    """k = variance: an unknown offset."""

    variance: Setting = None


@dataclass(frozen=True, eq=False, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def map_leaves(self, change: Callable[[Leaf], Kernel]) -> Kernel:
        return type(self)(self.left.map_leaves(change), self.right.map_leaves(change))

    def leaves(self) -> list[Leaf]:
        return self.left.leaves() + self.right.leaves()

    @abstractmethod
    def _join(self, show: Callable[[Kernel], str]) -> str: ...

    def formula(self) -> str:
        return self._join(lambda side: side.formula())

    def __repr__(self) -> str:
        return self._join(repr)


class Sum(_Pair):
    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        return self.left.terms(builder, typical_variance) + self.right.terms(builder, typical_variance)

    def _join(self, show: Callable[[Kernel], str]) -> str:
        return f"{show(self.left)} + {show(self.right)}"


class Product(_Pair):
    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        # The left side carries the output's units.
        lefts, rights = self.left.terms(builder, typical_variance), self.right.terms(builder, 1.0)
        return [Term(a.amplitudes + b.amplitudes, a.factors + b.factors) for a in lefts for b in rights]

    def _join(self, show: Callable[[Kernel], str]) -> str:
        return " * ".join(f"({show(s)})" if isinstance(s, Sum) else show(s) for s in (self.left, self.right))
