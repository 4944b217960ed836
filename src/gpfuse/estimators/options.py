"""From the options that users pass to a checked recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.inference.inducing import Inducing
from gpfuse.inference.model import MEANS
from gpfuse.inference.vecchia import Vecchia
from gpfuse.kernels import Kernel, Noise
from gpfuse.kernels.noise import Known
from gpfuse.selection.coordinate_descent import CoordinateDescent
from gpfuse.selection.recipe import HYPERPARAMETERS, Recipe

_SOLVERS: dict[str, str | Vecchia | Inducing] = {
    "auto": "auto",
    "exact": "exact",
    "vecchia": Vecchia(),
    "vfe": Inducing(method="vfe"),
    "fitc": Inducing(method="fitc"),
}


@dataclass(frozen=True, eq=False)
class Options:
    """The parameters of `GP` and `MultiFidelityGP`, as they were given."""

    kernel: Any = "auto"
    noise: Any = "auto"
    solver: Any = "auto"
    random_state: Any = 0
    mean: str = "auto"
    hyperparameters: str = "auto"
    outliers: bool | str = "auto"
    optimizer: Any = "newton"
    target: Any = None
    structure: str = "auto"
    order: Sequence[Any] | None = None


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> Any:
    if not isinstance(value, str | bool) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(f"random_state must be a whole number from 0 up, a generator or None, not {random_state!r}.")


def _noise_model(noise: Any, known_variances: Array) -> Noise | None:
    """None leaves it to the search. Where every row's noise is known, a new row's is their typical one."""
    if is_auto(noise):
        typical = known_variances.mean()
        return None if np.isnan(typical) else Known(float(np.sqrt(typical)))
    if isinstance(noise, Real) and 0 <= float(noise) < np.inf:
        return Known(float(noise))
    if isinstance(noise, Noise):
        return noise
    raise InputError(
        f'noise must be "auto", a standard deviation or a noise model, not {noise!r:.40}; '
        "give one value for each row as fit(..., y_std=...)."
    )


def _solver(solver: Any) -> str | Vecchia | Inducing:
    return solver if isinstance(solver, Vecchia | Inducing) else _SOLVERS[one_of("solver", solver, list(_SOLVERS))]


def recipe_for(options: Options, source: Any, known_variances: Array) -> Recipe:
    is_by_source = isinstance(options.noise, Mapping) and source is not None
    noise = _noise_model(options.noise.get(source, "auto") if is_by_source else options.noise, known_variances)
    kernel, optimizer = options.kernel, options.optimizer
    if not (is_auto(kernel) or isinstance(kernel, Kernel)):
        raise InputError(f'kernel must be "auto" or a kernel from gpfuse.kernels, such as Matern52(), not {kernel!r}.')
    if not isinstance(optimizer, CoordinateDescent):
        one_of("optimizer", optimizer, ("newton", CoordinateDescent()))
    elif is_auto(kernel) or options.hyperparameters == "sample":
        raise InputError("CoordinateDescent tunes one named kernel to a point; pass a kernel such as Matern52().")
    mean = one_of("mean", options.mean, ("auto", *MEANS))
    outliers = one_of("outliers", options.outliers, ("auto", True, False))
    # Whoever names the model or calls their data exact vouches for every row.
    return Recipe(
        kernel=None if is_auto(kernel) else kernel,
        noise=noise,
        mean=None if is_auto(mean) else mean,
        hyperparameters=one_of("hyperparameters", options.hyperparameters, HYPERPARAMETERS),
        outliers=is_auto(kernel) and noise != Known(0.0) if is_auto(outliers) else outliers,
        optimizer=optimizer if isinstance(optimizer, CoordinateDescent) else None,
        solver=_solver(options.solver),
        seed=seed_from(options.random_state),
    )
