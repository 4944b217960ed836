"""A non-stationary model for steps, kinks and stalls: f = f₁ + g·f₂, where the `Gate` g rises across a plane.

The plane starts where a stationary model's leave-one-out errors are concentrated, and is then tuned with the rest.
"""

from dataclasses import replace

import numpy as np

from gpfuse.fitting.kernel_search import MARGIN
from gpfuse.inference import Tuned, tune
from gpfuse.kernels import Constant, Fixed, Matern52, Varying, White
from gpfuse.kernels.gate import Gate
from gpfuse.kernels.model import Model

# It is tried only if the errors have this kurtosis. That of normal ones is 3.
_UNEVEN_KURTOSIS = 4.0
# With more inputs, the few rows near a plane cannot show its direction.
_MOST_INPUTS = 12
_MOST_STEPS = 40


def has_regimes(model: Model) -> bool:
    return any(isinstance(leaf, Gate) for leaf in model.kernel.leaves())


def two_regimes(first: Tuned) -> Tuned | None:
    """None unless it has more evidence than the `first` model, which is stationary."""
    models = [replace(first.model, kernel=Matern52() + (Constant() + Matern52()) * gate) for gate in _gates(first)]
    fits = [tune(model, first.data, start=model.hyperprior.start, most_steps=_MOST_STEPS) for model in models]
    best = max([first, *fits], key=lambda each: each.evidence)
    if best is first:
        return None
    if not isinstance(first.model.noise, White):
        return best
    uneven = replace(best.model, noise=Varying())  # separated flow scatters more than attached flow
    found = tune(uneven, first.data, start=best.start_for(uneven), most_steps=_MOST_STEPS)
    return found if found.evidence > best.evidence + MARGIN else best


def _gates(first: Tuned) -> list[Gate]:
    """Two planes through the hardest rows: the one closest to them, and the one across the most relevant input."""
    model, data, inputs = first.model, first.data, first.model.domain.numeric
    if not 0 < len(inputs) <= _MOST_INPUTS:
        return []
    squares = (data.y - first.posterior.leave_one_out()[0]) ** 2 / model.domain.output_variance
    if (squares**2).mean() <= _UNEVEN_KURTOSIS * squares.mean() ** 2:
        return []
    cube = model.domain.unit_cube(data.X)[:, [each.column for each in inputs]] - 0.5
    weights = squares / squares.sum()
    centre = weights @ cube
    directions = [np.linalg.eigh((cube - centre).T * weights @ (cube - centre))[1][:, 0]]
    if len(inputs) > 1:
        log_scales = {model.parameters[at].input: first.theta[at] for at in model.positions("length_scale")}
        directions.append(np.eye(len(inputs))[np.argmin([log_scales[each] - np.log(each.span) for each in inputs])])
    gates = []
    for direction in directions:
        if np.median((cube - centre) @ direction) > 0:  # the second regime is the one with fewer rows
            direction = -direction
        offset = float(centre @ direction)
        gates.append(
            Gate(inputs=tuple(inputs), direction=tuple(direction.tolist()), offset=offset, variance=Fixed(1.0))
        )
    return gates
