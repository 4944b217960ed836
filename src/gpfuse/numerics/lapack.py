"""SciPy's LAPACK and BLAS, callable from compiled code.

Matrices are C-ordered and hold their lower triangle, which Fortran sees as the upper one.
The routines are bound by name, not by address, so that their callers can be cached on disk.
"""

from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from gpfuse.arrays import Array
from gpfuse.numerics.jit import inner

_UPPER, _LEFT, _RIGHT, _PLAIN, _TRANSPOSED = (ord(letter) for letter in "ULRNT")


def _routine(library: str, name: str) -> Any:
    """A Fortran routine that takes one tuple of arguments and returns the last of them (`info`)."""
    symbol = f"gpfuse_{name}"
    llvmlite.binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def typer(context: Any, argument_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointers = []
            for kind, value in zip(argument_types, cgutils.unpack_tuple(builder, args[0]), strict=True):
                if isinstance(kind, numba.types.Array):
                    pointers.append(context.make_array(kind)(context, builder, value).data)
                else:
                    # A letter travels as an integer too: on little-endian machines its first byte is read.
                    is_integer = isinstance(kind, numba.types.Integer)
                    narrow = context.cast(builder, value, kind, numba.int32) if is_integer else value
                    pointers.append(cgutils.alloca_once_value(builder, narrow))
            prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            routine = cgutils.get_or_insert_function(builder.module, prototype, symbol)
            builder.call(routine, [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
            return builder.load(pointers[-1])

        return numba.int32(argument_types), generate

    return intrinsic(typer)


_potrf, _potri = _routine("lapack", "dpotrf"), _routine("lapack", "dpotri")
_trsv, _symm, _trsm, _gemm, _syrk = (_routine("blas", f"d{name}") for name in ("trsv", "symm", "trsm", "gemm", "syrk"))


@inner
def cholesky(matrix: Array) -> bool:
    """Replace a matrix by its factor L; false if it is not positive definite."""
    return _potrf((_UPPER, len(matrix), matrix, len(matrix), 0)) == 0


@inner
def invert_from_cholesky(factor: Array) -> None:
    """Replace L by the lower triangle of (LLᵀ)⁻¹."""
    _potri((_UPPER, len(factor), factor, len(factor), 0))


@inner
def solve_lower(factor: Array, vector: Array) -> None:
    """Replace v by L⁻¹v."""
    _trsv((_UPPER, _TRANSPOSED, _PLAIN, len(factor), factor, len(factor), vector, 1))


@inner
def solve_upper(factor: Array, vector: Array) -> None:
    """Replace v by L⁻ᵀv."""
    _trsv((_UPPER, _PLAIN, _PLAIN, len(factor), factor, len(factor), vector, 1))


@inner
def multiply_symmetric(matrix: Array, rows: Array, out: Array) -> None:
    """out = rows · matrix."""
    size = len(matrix)
    _symm((_LEFT, _UPPER, size, len(rows), 1.0, matrix, size, rows, size, 0.0, out, size))


@inner
def solve_columns(factor: Array, columns: Array, transpose: np.bool_) -> None:
    """Replace each column v by L⁻¹v, or by L⁻ᵀv."""
    size, count = columns.shape
    if count == 1:  # the routine for many would first copy the whole factor
        _trsv((_UPPER, _PLAIN if transpose else _TRANSPOSED, _PLAIN, size, factor, size, columns, 1))
    else:
        _trsm(
            (
                _RIGHT,
                _UPPER,
                _TRANSPOSED if transpose else _PLAIN,
                _PLAIN,
                count,
                size,
                1.0,
                factor,
                size,
                columns,
                count,
            )
        )


@inner
def subtract_product(left: Array, right: Array, out: Array) -> None:
    """out −= leftᵀ right."""
    rows, columns = out.shape
    _gemm((_PLAIN, _TRANSPOSED, columns, rows, len(left), -1.0, right, columns, left, rows, 1.0, out, columns))


@inner
def multiply_rows(left: Array, right: Array, out: Array) -> None:
    """out = left rightᵀ, stored flat."""
    size, count = left.shape[1], len(right)
    _gemm((_TRANSPOSED, _PLAIN, count, len(left), size, 1.0, right, size, left, size, 0.0, out, count))


@inner
def solve_rows(factor: Array, rows: Array) -> None:
    """Replace each row v by L⁻¹v."""
    size = len(factor)
    _trsm((_LEFT, _UPPER, _TRANSPOSED, _PLAIN, size, len(rows), 1.0, factor, size, rows, size))


@inner
def subtract_square(left: Array, out: Array) -> None:
    """out −= leftᵀ left, in the lower triangle."""
    _syrk((_UPPER, _PLAIN, len(out), len(left), -1.0, left, len(out), 1.0, out, len(out)))
