"""How loops are compiled, and the elementary functions that let them use vector instructions."""

import hashlib
import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity keep their meaning: a failed factorisation is reported as an infinite loss.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "no_cfunc_wrapper": True}


def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_SOURCE_DIGEST = _source_digest()


class _OptionalCache(FunctionCache):
    """A full disk or a damaged cache file costs a compilation, and not the fit."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return super().load_overload(signature, context)
        with suppress(OSError):
            self.flush()  # so that the new code can take the damaged one's place
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, result)


def compiled(function: Function) -> Function:
    """An entry point from Python, compiled at first use and cached on disk where that is possible."""
    # Numba watches only the function's own file, and would miss a change in one that it calls. It names the cache's
    # files after the function, so this gives each version of the package's source files of its own.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # there is no folder that may be written to
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def inner(function: Function) -> Function:
    """A loop that only compiled code calls. It cannot allocate, so its slices count no references."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def pasted(function: Function) -> Function:
    """Pasted into its caller, which is the only way for an `inner` loop to be handed a slice."""
    return numba.njit(inline="always")(function)


def _reinterpret(source: Any, target: Any, llvm_type: Any) -> Any:
    def typer(context: Any, value: Any) -> Any:
        return target(source), lambda _context, builder, _signature, args: builder.bitcast(args[0], llvm_type)

    return intrinsic(typer)


_bits_of = _reinterpret(numba.float64, numba.int64, ir.IntType(64))
_float_of = _reinterpret(numba.int64, numba.float64, ir.DoubleType())

# Without "reassoc", which would undo the rounding trick and the split of log 2 below.
_elementary = numba.njit(
    error_model="numpy",
    fastmath={"contract"},
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@_elementary
def decay(x: float) -> float:
    """exp(−x) for x ≥ 0. Numba's own exp is scalar; LLVM vectorises this polynomial.

    It is exactly zero from 100 on, which keeps slow subnormal numbers out of LAPACK.
    """
    exponent = -min(x, 100.0)
    shifted = exponent * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = exponent - twos * _LOG2_HIGH - twos * _LOG2_LOW
    series = 0.0
    for index in range(14):
        series = series * rest + _EXP_SERIES[index]
    return series * _float_of((_bits_of(shifted) + 1023) << 52) if x < 100.0 else 0.0


@_elementary
def logarithm(x: float) -> float:
    """log x for x ≥ 1, vectorisable like `decay`."""
    twos = (_bits_of(x) - _ROOT_HALF_BITS) >> 52
    mantissa = _float_of(_bits_of(x) - (twos << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for index in range(11):
        series = series * (ratio * ratio) + _ATANH_SERIES[index]
    return twos * math.log(2) + ratio * series
