"""Kernels, noise models and the other options, to their records in a model file and back.

These are in the user's terms, and serve `get_params`, `kernel_` and the summary. No prediction depends on them.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from numbers import Real
from typing import Any

import numpy as np

from gpfuse import kernels
from gpfuse.errors import InputError
from gpfuse.estimators.options import Options
from gpfuse.estimators.storage import schema
from gpfuse.fitting.coordinate_descent import CoordinateDescent
from gpfuse.kernels import ARMA, Bounded, Custom, Fixed, Kernel, Prior, Product, StudentT, Sum, Varying, White
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.custom import function_name
from gpfuse.kernels.noise import Known
from gpfuse.kernels.standard import BUILT_IN
from gpfuse.solvers import Inducing, Vecchia

Function = Callable[..., Any]
Functions = Mapping[str, Function] | Iterable[Function] | Function

# A built-in kernel's fields that are not settings of hyperparameters.
_SELECTORS = ("columns", "shared", "warp")


class MissingFunction(Exception):
    """The message is the function's name."""


def functions_by_name(functions: Functions) -> Mapping[str, Function]:
    if isinstance(functions, Mapping):
        return functions
    return {function_name(each): each for each in ([functions] if callable(functions) else functions)}


def _listed(value: Any) -> Any:
    """A number, a name or None as it is, and any sequence of them as a list."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


class OptionWriter:
    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}

    def function(self, function: Function) -> str:
        name = function_name(function)
        if self._functions.setdefault(name, function) is not function:
            raise InputError(f"Two custom kernels' functions are both named {name}; give each its own name.")
        return name

    def setting(self, setting: Any) -> Any:
        match setting:
            case Fixed(value):
                return schema.Fixed(_listed(value))
            case Bounded(low, high, start):
                return schema.Bounded(_listed(low), _listed(high), _listed(start))
            case Prior(median, spread, spike):
                return schema.Prior(_listed(median), _listed(spread), _listed(spike))
        plain = _listed(setting)
        return [self.setting(each) for each in plain] if isinstance(plain, list) else plain

    def kernel(self, kernel: Kernel) -> schema.Kernel:
        if isinstance(kernel, Sum):
            return schema.KernelSum(self.kernel(kernel.left), self.kernel(kernel.right))
        if isinstance(kernel, Product):
            return schema.KernelProduct(self.kernel(kernel.left), self.kernel(kernel.right))
        if isinstance(kernel, Custom):
            settings = {name: self.setting(each) for name, each in kernel.parameters.items()}
            function, variance = self.function(kernel.function), self.setting(kernel.variance)
            return schema.CustomKernel(function, variance, settings, _listed(kernel.columns), bool(kernel.pairwise))
        if not isinstance(kernel, Leaf) or type(kernel) not in BUILT_IN.values():
            raise InputError(f"A {type(kernel).__name__} cannot be saved; write your own kernel as Custom(function).")
        given = {field.name: getattr(kernel, field.name) for field in fields(kernel)}
        settings = {
            name: self.setting(each) for name, each in given.items() if each is not None and name not in _SELECTORS
        }
        columns, warp = _listed(given.get("columns")), _listed(given.get("warp"))
        return schema.BuiltInKernel(kernel.name, settings, columns, bool(given.get("shared")), warp)

    def noise(self, noise: Any) -> Any:
        match noise:
            case Varying(std, columns):
                return schema.VaryingNoise(self.setting(std), _listed(columns))
            case White(std):
                return schema.WhiteNoise(self.setting(std))
            case StudentT(freedom):
                return schema.StudentTNoise(None if freedom is None else float(freedom))
            case ARMA(p, q):
                return schema.ArmaNoise(p, q)
            case Known(std):
                return std
            case Mapping():
                return [schema.SourceNoise(source, self.noise(each)) for source, each in noise.items()]
            case str() | Real():
                return noise
        if type(noise) is kernels.Noise:
            return 0.0
        raise InputError(f"The noise model {type(noise).__name__} cannot be saved.")

    def solver(self, solver: Any) -> Any:
        match solver:
            case Vecchia(neighbours, block):
                return schema.VecchiaSolver(neighbours, block)
            case Inducing(points, method):
                return schema.InducingSolver(points, method)
            case str():
                return solver
        raise InputError(f"The solver {type(solver).__name__} cannot be saved.")

    def options(self, options: Options) -> schema.Options:
        optimizer = options.optimizer
        if isinstance(optimizer, CoordinateDescent):
            optimizer = schema.CoordinateDescent(optimizer.metric, optimizer.budget, optimizer.scan)
        return schema.Options(
            kernel=self.kernel(options.kernel) if isinstance(options.kernel, Kernel) else "auto",
            noise=self.noise(options.noise),
            solver=self.solver(options.solver),
            random_state=options.random_state,
            mean=options.mean,
            hyperparameters=options.hyperparameters,
            outliers=options.outliers if isinstance(options.outliers, bool) else "auto",
            optimizer=optimizer,
            target=options.target,
            structure=options.structure,
            order=_listed(options.order),
            transform=options.transform,
            output_range=_listed(options.output_range),
        )


def _with_infinite(limit: Any, infinity: float) -> Any:
    """JSON has no infinity, so an open limit is null."""
    if isinstance(limit, list):
        return [_with_infinite(each, infinity) for each in limit]
    return infinity if limit is None else limit


class OptionReader:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions

    def function(self, name: str) -> Function:
        if name not in self._functions:
            raise MissingFunction(name)
        return self._functions[name]

    def setting(self, record: Any, is_learned: bool = False) -> Any:
        match record:
            case schema.Fixed(value):
                return Fixed(value)  # type: ignore[arg-type]
            case schema.Bounded(low, high, start):
                return Bounded(_with_infinite(low, -math.inf), _with_infinite(high, math.inf), start)  # type: ignore[arg-type]
            case schema.Prior(median, spread, spike):
                return Prior(median, spread, spike)  # type: ignore[arg-type]
            case list():
                return np.array(record) if is_learned else [self.setting(each) for each in record]
        return record

    def kernel(self, record: schema.Kernel, is_learned: bool = False) -> Kernel:
        """In a kernel that `is_learned`, several values are an array, as they are after a fit."""
        if isinstance(record, schema.KernelSum | schema.KernelProduct):
            left, right = self.kernel(record.left, is_learned), self.kernel(record.right, is_learned)
            return Sum(left, right) if isinstance(record, schema.KernelSum) else Product(left, right)
        settings = {name: self.setting(each, is_learned and name != "origin") for name, each in record.settings.items()}
        if isinstance(record, schema.CustomKernel):
            function, variance = self.function(record.function), self.setting(record.variance)
            return Custom(function, settings, variance=variance, columns=record.columns, pairwise=record.pairwise)
        selectors = {name: getattr(record, name) for name in _SELECTORS}
        given = {name: value for name, value in selectors.items() if value is not None and value is not False}
        return BUILT_IN[record.name](**settings, **given)

    def noise(self, record: Any) -> Any:
        match record:
            case schema.VaryingNoise(std, columns):
                return Varying(self.setting(std), columns)
            case schema.WhiteNoise(std):
                return White(self.setting(std))
            case schema.StudentTNoise(freedom):
                return StudentT(freedom)
            case schema.ArmaNoise(p, q):
                return ARMA(p, q)
            case list():
                return {each.source: self.noise(each.noise) for each in record}
        return record

    def solver(self, record: Any) -> Any:
        match record:
            case schema.VecchiaSolver(neighbours, block):
                return Vecchia(neighbours, block)
            case schema.InducingSolver(points, method):
                return Inducing(points, method)
        return record

    def options(self, record: schema.Options) -> Options:
        optimizer: Any = record.optimizer
        if isinstance(optimizer, schema.CoordinateDescent):
            optimizer = CoordinateDescent(optimizer.metric, optimizer.budget, optimizer.scan)
        return Options(
            kernel="auto" if isinstance(record.kernel, str) else self.kernel(record.kernel),
            noise=self.noise(record.noise),
            solver=self.solver(record.solver),
            random_state=record.random_state,
            mean=record.mean,
            hyperparameters=record.hyperparameters,
            outliers=record.outliers,
            optimizer=optimizer,
            target=record.target,
            structure=record.structure,
            order=record.order,
            transform=record.transform,
            output_range=record.output_range,
        )
