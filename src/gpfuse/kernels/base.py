"""What every kernel is, and how kernels add and multiply (Rasmussen and Williams 2006, chapter 4).

A kernel is a tree whose leaves are each a variance times some factors. It computes nothing itself: it declares its
parameters and factors to a `Builder`, and one set of compiled loops evaluates them all.
"""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Domain, Encoder, Points
from gpfuse.kernels import priors
from gpfuse.kernels.builder import Builder, Factor, Term
from gpfuse.kernels.compiled import Covariance
from gpfuse.kernels.parameters import Fixed, Hyperprior, Parameter, Setting


class Kernel(ABC):
    """A covariance function. Kernels are immutable, combine with + and *, and can be called."""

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

    def __call__(self, A: Any, B: Any = None) -> Array:
        """The covariance matrix k(A, B).

        A fitted model's `kernel_` has its learned values and knows that model's inputs. In any other kernel, a
        parameter that is not set is 1, `Linear`'s origin is 0, and a warp acts on the range from 0 to 1.

        Parameters
        ----------
        A : array of shape (a, inputs), or a DataFrame
        B : array of shape (b, inputs), or a DataFrame; by default A

        Returns
        -------
        array of shape (a, b)

        Examples
        --------
        >>> from gpfuse.kernels import Exponential
        >>> Exponential(length_scale=2.0, variance=3.0)([[0.0]], [[0.0], [2.0]]).round(3).tolist()
        [[3.0, 1.104]]
        """
        fitted_encoder = self.leaves()[0].encoder
        encoder = fitted_encoder or Encoder.without_ranges([A] if B is None else [A, B])
        builder = Builder(Domain(encoder.inputs, 1.0), has_data=fitted_encoder is not None)
        model = builder.compiled(self.terms(builder, 1.0))
        left = Points.at(encoder.encode(A, "the kernel"))
        right = left if B is None else Points.at(encoder.encode(B, "the kernel"))
        return Covariance(model, Hyperprior.of(builder.parameters).start).matrix(left, right)

    def at(self, parameters: Sequence[Parameter], theta: Array) -> "Kernel":
        """This kernel with its learned parameters set to their values in θ."""
        values: dict[int, dict[str, list[float]]] = defaultdict(dict)
        for parameter, entry in zip(parameters, theta.tolist(), strict=True):
            values[parameter.owner].setdefault(parameter.field, []).append(parameter.value(entry))
        owners = count()

        def with_own_values(leaf: Leaf) -> Kernel:
            own = values[next(owners)]
            return leaf.with_values({name: each[0] if len(each) == 1 else np.array(each) for name, each in own.items()})

        return self.map_leaves(with_own_values)

    def on_inputs(self, encoder: Encoder) -> "Kernel":
        """A copy that, when it is called, takes tables as this encoder does."""

        def with_encoder(leaf: Leaf) -> Kernel:
            leaf = copy.copy(leaf)
            object.__setattr__(leaf, "encoder", encoder)  # not a field, so that it is no option and is not shown
            return leaf

        return self.map_leaves(with_encoder)

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Sum(self, other)
        if isinstance(other, Real) and other == 0:  # where the built-in sum starts
            return self
        return Sum(self, Constant(other))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Leaf(Kernel):
    """A variance times the product of its `factors`."""

    name: ClassVar[str]
    """What a model file calls it."""
    encoder: ClassVar[Encoder | None] = None

    variance: Setting = None

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        """Declare the other parameters, and return the factors."""
        return ()

    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        builder.begin_leaf(self.name)
        amplitude = builder.parameter("variance", self.variance, typical_variance, priors.VARIANCE)
        return [Term((amplitude,), self.factors(builder))]

    def map_leaves(self, change: Callable[["Leaf"], Kernel]) -> Kernel:
        return change(self)

    def leaves(self) -> list["Leaf"]:
        return [self]

    def with_values(self, values: dict[str, Any]) -> "Leaf":
        """With these learned values, by field. What was `Fixed` stays so."""
        learned = [name for name in values if hasattr(self, name) and not isinstance(getattr(self, name), Fixed)]
        return replace(self, **{name: values[name] for name in learned})

    def formula(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        given = [field.name for field in fields(self) if getattr(self, field.name) is not field.default]
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(getattr(self, name))}' for name in given)})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return getattr(value, "__name__", repr(value))


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Leaf):
    """k(x, x') = variance: an unknown offset.

    Parameters
    ----------
    variance : number, `Fixed`, `Bounded` or `Prior`, optional

    Examples
    --------
    >>> Constant(2.0)([[0.0]], [[5.0]]).tolist()
    [[2.0]]
    """

    name = "constant"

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
    """`left + right`: the covariance of the sum of two independent functions."""

    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        return self.left.terms(builder, typical_variance) + self.right.terms(builder, typical_variance)

    def _join(self, show: Callable[[Kernel], str]) -> str:
        return f"{show(self.left)} + {show(self.right)}"


class Product(_Pair):
    """`left * right`: the covariance of the product of two independent functions. The left has the output's units."""

    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        lefts = self.left.terms(builder, typical_variance)
        rights = self.right.terms(builder, 1.0)
        return [Term(a.amplitudes + b.amplitudes, a.factors + b.factors) for a in lefts for b in rights]

    def _join(self, show: Callable[[Kernel], str]) -> str:
        sides = [f"({show(side)})" if isinstance(side, Sum) else show(side) for side in (self.left, self.right)]
        return " * ".join(sides)
