"""The options that users pass, and the checked `ModelSpec` that they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpfuse.data import Input
from gpfuse.errors import InputError
from gpfuse.fitting import ModelSpec, SourceSpec
from gpfuse.fitting.coordinate_descent import CoordinateDescent
from gpfuse.fitting.spec import HYPERPARAMETERS, STRUCTURES, TRANSFORMS
from gpfuse.kernels import Kernel, Noise
from gpfuse.kernels.model import MEANS
from gpfuse.kernels.noise import Known
from gpfuse.numerics.devices import DEVICES, device_named
from gpfuse.solvers import Approximation, Inducing, Vecchia

_SOLVERS: dict[str, str | Approximation] = {
    "auto": "auto",
    "exact": "exact",
    "vecchia": Vecchia(),
    "vfe": Inducing(method="vfe"),
    "fitc": Inducing(method="fitc"),
}


@dataclass(frozen=True, eq=False)
class Options:
    """The parameters of `GP` and `MultiFidelityGP` as they were given, and so not yet of any sure type."""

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
    transform: str | None = "auto"
    output_range: Any = None
    device: str = "cpu"


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> Any:
    """The value of an option, if it is allowed."""
    if not isinstance(value, str | bool | None) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def seed_from(random_state: object) -> int:
    """A whole number that stands for any `random_state`."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(f"random_state must be a whole number from 0 up, a generator or None, not {random_state!r}.")


def usable_device(device: object) -> str:
    """Its name, if this machine has it. Even a fit too small to need it says so."""
    name = one_of("device", device, DEVICES)
    device_named(name)
    return name


def _noise_model(noise: object) -> Noise | None:
    if is_auto(noise):
        return None
    if isinstance(noise, Noise):
        return noise
    if isinstance(noise, Real) and 0 <= float(noise) < np.inf:
        return Known(float(noise))
    raise InputError(
        f'noise must be "auto", a standard deviation or a noise model, not {noise!r:.40}; '
        "give one value for each row as fit(..., y_std=...)."
    )


def _source_spec(options: Options, label: Any) -> SourceSpec:
    kernel, noise, optimizer, solver = options.kernel, options.noise, options.optimizer, options.solver
    if label is not None and isinstance(noise, Mapping):
        noise = noise.get(label, "auto")
    if not (is_auto(kernel) or isinstance(kernel, Kernel)):
        raise InputError(f'kernel must be "auto" or a kernel from gpfuse.kernels, such as Matern52(), not {kernel!r}.')
    if not isinstance(optimizer, CoordinateDescent):
        if not (isinstance(optimizer, str) and optimizer == "newton"):
            raise InputError(f'optimizer must be "newton" or a CoordinateDescent, not {optimizer!r}.')
        optimizer = None
    elif is_auto(kernel) or options.hyperparameters == "sample":
        raise InputError("CoordinateDescent tunes one named kernel to a point; pass a kernel such as Matern52().")
    if isinstance(solver, str) or not isinstance(solver, Approximation):
        solver = _SOLVERS[one_of("solver", solver, list(_SOLVERS))]
    mean = one_of("mean", options.mean, ("auto", *MEANS))
    outliers = one_of("outliers", options.outliers, ("auto", True, False))
    return SourceSpec(
        kernel=None if is_auto(kernel) else kernel,
        noise=_noise_model(noise),
        mean=None if is_auto(mean) else mean,
        hyperparameters=one_of("hyperparameters", options.hyperparameters, HYPERPARAMETERS),
        outliers=None if is_auto(outliers) else outliers,
        optimizer=optimizer,
        solver=solver,
        seed=options.random_state,
        device=usable_device(options.device),
    )


def _limits(output_range: Any) -> tuple[float, float]:
    if output_range is None:
        return -np.inf, np.inf
    ends = list(output_range) if isinstance(output_range, Sequence | np.ndarray) else []
    if len(ends) == 2 and all(isinstance(end, Real | None) for end in ends):
        low, high = -np.inf if ends[0] is None else float(ends[0]), np.inf if ends[1] is None else float(ends[1])
        if low < high:
            return low, high
    raise InputError(f"output_range must be (low, high), with low < high or either None, not {output_range!r:.40}.")


def model_spec(options: Options, inputs: tuple[Input, ...], labels: Sequence[Any]) -> ModelSpec:
    """For sources of these labels, with the target last. The options' `random_state` must be a whole number."""
    sources = tuple(_source_spec(options, label) for label in labels)
    structure = one_of("structure", options.structure, STRUCTURES)
    transform = one_of("transform", options.transform, TRANSFORMS)
    if transform == "log" and any(isinstance(each.noise, Known) and each.noise.std for each in sources):
        raise InputError("With the transform log, give known noise as y_std, or for the command as --noise-column.")
    limits = _limits(options.output_range)
    return ModelSpec(inputs, sources, structure, options.order is not None, transform=transform, output_range=limits)
