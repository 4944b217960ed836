"""What a fit learned, in words and in the user's units."""

from collections import defaultdict
from typing import Any

import numpy as np

from gpfuse.estimators.fitted import Output
from gpfuse.fidelity.joint import Chain, links_of
from gpfuse.fidelity.links import PARTS, Part
from gpfuse.fidelity.stacked import Stacked
from gpfuse.inference.covariance import Covariance
from gpfuse.inference.mixture import Mixture, as_mixture
from gpfuse.inference.posterior import Posterior
from gpfuse.inference.widening import Widened
from gpfuse.kernels import ARMA
from gpfuse.kernels.domain import SOURCE
from gpfuse.kernels.noise import Autocorrelation, Known
from gpfuse.selection.recipe import Choice

# A part that moves the mean by less than this share of the output's spread is not worth naming.
_NEGLIGIBLE = 0.03


def kernel_text(choice: Choice) -> str:
    return choice.model.formula() + ", averaged over sampled hyperparameters" * isinstance(choice.posterior, Mixture)


def parameters_text(choice: Choice, field: str) -> str:
    """The values of `field` in the first leaf that has it."""
    pairs = [
        pair for pair in zip(choice.model.blueprint.parameters, choice.theta, strict=True) if pair[0].field == field
    ]
    if field == "length_scale" and not choice.model.kernel.leaves()[0].__dataclass_fields__.get(field):
        return ""
    return ", ".join(
        f"{each.input.name if each.input else 'shared'} {each.value(value):.4g}"
        for each, value in pairs
        if each.owner == pairs[0][0].owner and (each.input is None or each.input.varies)
    )


def runners_up_text(choice: Choice) -> str:
    leads: dict[str, float] = {}
    for formula, evidence in choice.ranking:
        leads.setdefault(formula, evidence - choice.ranking[0].evidence)
    return "; ".join(f"{formula} ({lead:+.1f})" for formula, lead in list(leads.items())[1:4])


def arma_coefficients(choice: Choice, noise: ARMA, skip: int = 0) -> tuple[np.ndarray, np.ndarray]:
    positions = choice.model.positions("partial")[skip : skip + noise.p + noise.q]
    return Autocorrelation(p=noise.p, q=noise.q).coefficients(choice.theta[positions])


def noise_text(output: Output, source: int) -> str:
    data, noise = output.posterior.data, output.recipes[source].noise
    rows = np.flatnonzero(data.X[:, SOURCE] == source)
    std = np.sqrt(output.posterior.noise(data.X[rows[:: 1 + len(rows) // 2000]]))
    size = f"{std.min():.3g} to {std.max():.3g}" if std.max() > 1.05 * std.min() else f"{std.mean():.3g}"
    if isinstance(noise, Known):
        return f"{size} (given)"
    if isinstance(noise, ARMA):
        is_joint = len(output.choices) < len(output.recipes)
        earlier = [each.noise for each in output.recipes[:source] if is_joint]
        skip = sum(each.p + each.q for each in earlier if isinstance(each, ARMA))
        ar, ma = arma_coefficients(output.choices[0 if is_joint else source], noise, skip)
        return f"{size}, ARMA with a = {np.round(ar, 3).tolist()} and b = {np.round(ma, 3).tolist()}"
    return size


def widening_text(output: Output) -> str:
    if not isinstance(posterior := output.posterior, Widened):
        return ""
    most = posterior.surprise.factor(posterior.sums_without_own()).max() ** 0.5
    return f"up to {most:.1f} times as wide as the kernel's, near rows that were hard to predict"


def _part_odds(top: Posterior) -> dict[tuple[str, int | None], float]:
    odds: dict[tuple[str, int | None], float] = defaultdict(float)
    mixture = as_mixture(top)
    for weight, member in zip(mixture.weights, mixture.members, strict=True):
        model = member.model
        leaves, X = model.kernel.leaves(), member.data.X
        whole = member.kernel.matrix(X, X)
        for at, each in enumerate(model.blueprint.parameters):
            is_on = 0 <= each.owner < len(leaves) and np.isfinite(member.theta[at])
            if is_on and isinstance(part := leaves[each.owner], Part):
                without = member.theta.copy()
                without[at] = -np.inf
                own = (whole - Covariance(model, without).matrix(X, X)) @ member.solution.alpha
                if own.std() >= _NEGLIGIBLE * member.data.y.std():
                    odds[part.name, part.parent] += weight
    return odds


def link_texts(output: Output, sources: tuple[Any, ...]) -> list[str]:
    """One line for each source that leans on others, the target's first."""
    choice, lines = output.choices[-1], []
    if isinstance(choice.model.kernel, Chain):
        links = enumerate(links_of(choice.model, choice.theta))
        return [f"{sources[at + 1]} = {rho:.4g} × {sources[at]} + a free correction" for at, rho in links][::-1]
    level = output.posterior
    while isinstance(level, Stacked):
        if level.inheritance is not None:
            rho, pieces = dict(zip(level.inheritance.parents, level.inheritance.links, strict=True)), []
            is_linked = False
            for (name, parent), odds in sorted(_part_odds(level.top).items(), key=lambda item: -item[1]):
                if odds > 0.5:
                    notes = [f"about {rho[parent]:.3g}"] if name == "scale" and parent is not None else []
                    notes += [f"{odds:.0%} likely"] if isinstance(level.top, Mixture) and odds < 0.995 else []
                    is_linked |= parent is not None
                    pieces.append(
                        PARTS[name].meaning.format(sources[parent or 0]) + (f" ({', '.join(notes)})" if notes else "")
                    )
            lines.append(
                f"{sources[level.source]} = {' + '.join(pieces)}"
                if is_linked
                else f"{sources[level.source]}: no clear link"
            )
        level = level.below
    return lines
