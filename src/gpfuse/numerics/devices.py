"""Where the exact solver holds its n×n factor and works on it: in the processor's memory, or on a graphics card."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.numerics import likelihood, memory, prediction
from gpfuse.numerics.threads import threads_for

DEVICES = ("cpu", "cuda")
# On smaller matrices, starting the card's many kernels takes longer than the processor's whole work.
_MOST_ROWS_KEPT_ON_THE_CPU = 1000


class Device(NamedTuple):
    """The routines of `likelihood` and `prediction`. A factor and L⁻¹k are the device's arrays; the rest, NumPy's."""

    empty: Callable[[tuple[int, int]], Any]
    from_numpy: Callable[[Any], Any]
    to_numpy: Callable[[Any], Array]
    free_bytes: Callable[[], int]
    losses: Callable[..., Array]
    loss_derivatives: Callable[..., tuple[Array, Array]]
    whiten: Callable[[Any, Array, bool], None]
    precisions: Callable[[Any], Array]
    moments: Callable[..., None]


def _precisions(factor: Array) -> Array:
    """The diagonal of (LLᵀ)⁻¹."""
    with threads_for(len(factor)):
        inverse = lapack.dtrtri(factor.T)[0].T
    for row in range(len(inverse)):
        inverse[row, row + 1 :] = 0.0
    return np.einsum("ij,ij->j", inverse, inverse)


_CPU = Device(
    np.empty,
    np.asarray,
    np.asarray,
    memory.free_bytes,
    likelihood.losses,
    likelihood.loss_derivatives,
    prediction.whiten,
    _precisions,
    prediction.moments,
)


@cache
def device_named(name: str) -> Device:
    """One of `DEVICES`. It is refused if this machine cannot use it."""
    if name == "cpu":
        return _CPU
    try:
        from gpfuse.numerics import cuda

        cuda.free_bytes()  # the first call that needs a driver and a card
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "The device cuda needs an NVIDIA card, and CuPy for its version of CUDA, as from "
            f"`pip install cupy-cuda13x`: {str(error).strip():.200}"
        ) from error
    return Device(*(getattr(cuda, routine) for routine in Device._fields))


def device_for(rows: int, wanted: str) -> str:
    """The device that holds the factor of so many rows."""
    return wanted if rows > _MOST_ROWS_KEPT_ON_THE_CPU else "cpu"


def fits_on_card(numbers: int) -> bool:
    """Of an idle card, so that what a fit chooses does not depend on what else is running."""
    from gpfuse.numerics import cuda

    return 8 * numbers <= cuda.total_bytes()
