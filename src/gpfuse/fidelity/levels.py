"""Fit the sources one at a time, from the cheapest up, each on top of those before it."""

import math
from dataclasses import replace

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.fidelity import scales
from gpfuse.fidelity.carried import Inheritance
from gpfuse.fidelity.joint import joint_model
from gpfuse.fidelity.links import ADDITIVE, ODDS_OF_NO_LINK, STRUCTURES, Link
from gpfuse.fidelity.stacked import Stacked
from gpfuse.fidelity.tower import Tower
from gpfuse.inference.fitting import Fit, fit
from gpfuse.inference.mixture import Mixture
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import Posterior
from gpfuse.inference.sampler import Effort
from gpfuse.inference.stand_ins import probe_points, with_stand_ins
from gpfuse.inference.widening import FEWEST_ROWS, widened
from gpfuse.kernels import Kernel
from gpfuse.kernels.domain import SOURCE, Domain, at_source
from gpfuse.selection.automatic import average, choose_exactly, sampled_choices
from gpfuse.selection.outliers import without_outliers
from gpfuse.selection.recipe import Choice, Recipe
from gpfuse.selection.solvers import choose, is_exact

_MOST_ROWS_TO_SAMPLE = 60
# Each costs two more evaluations of the cheap mean for every prediction.
_MOST_MOVED_INPUTS = 10


def _parents(structure: str, source: int, is_target: bool, is_ordered: bool) -> tuple[int, ...]:
    """With no order given, each source may lean on all before it, and the data decide on which."""
    if structure == "star":
        return tuple(range(source)) if is_target else ()
    return (source - 1,) if is_ordered or structure != "auto" else tuple(range(source))


def _effort(parameters: int) -> Effort:
    return Effort(population=128, moves=3 + min(parameters // 4, 7))


def _link(recipe: Recipe, domain: Domain, inheritance: Inheritance, own: Data, cheapest: Kernel) -> Link:
    means, slopes, scatter = scales.inherited_inputs(inheritance)
    domain = scales.with_missed_spread(domain, means, own)
    links, link_variances = scales.estimate_links(domain, means, own)
    inheritance = replace(inheritance, links=links, link_variances=link_variances)
    return Link(replace(recipe, outliers=False, solver="exact"), domain, inheritance, means, slopes, scatter, cheapest)


def _choose_link(structure: str, link: Link, own: Data) -> Choice:
    recipe, models = link.recipe, [link.model(each) for each in STRUCTURES[structure]]
    is_few = recipe.hyperparameters == "auto" and len(own) <= _MOST_ROWS_TO_SAMPLE and recipe.optimizer is None
    if is_few or recipe.hyperparameters == "sample":
        # The dearest first, so that the cores finish together.
        tasks = [(model, _effort(model.space.free_count), None) for model in models[::-1]]
        fits = sampled_choices(tasks, own, recipe.seed)[::-1]
    else:
        point = "point" if recipe.hyperparameters == "auto" else recipe.hyperparameters
        fits = [
            choose_exactly(replace(recipe, kernel=each.kernel, hyperparameters=point), each, own) for each in models
        ]
    weighed = [(choice, each.odds) for choice, each in zip(fits, STRUCTURES[structure], strict=True)]
    if structure == "auto" and len(own) >= 4 and np.ptp(own.y):
        weighed.append((choose(recipe, link.domain, own), ODDS_OF_NO_LINK))
    choices = [replace(choice, evidence=choice.evidence + math.log(odds)) for choice, odds in weighed]
    return average(sorted(choices, key=lambda choice: -choice.evidence))


def _stack(
    structure: str, recipe: Recipe, domain: Domain, inheritance: Inheritance, own: Data, cheapest: Kernel
) -> tuple[Choice, Inheritance]:
    if structure == "auto" and scales.may_share_scatter(inheritance, own):
        inheritance = replace(inheritance, shares_scatter=True)
    own = Data(inheritance.augment(own.X), own.y)
    link = _link(recipe, domain, inheritance, own, cheapest)
    if recipe.outliers and len(kept := without_outliers(fit(link.model(ADDITIVE), own)).posterior.data) < len(own):
        own, link = kept, _link(recipe, domain.for_output(kept.y), inheritance, kept, cheapest)
    return _choose_link(structure, link, own), link.inheritance


def _unlinked(recipe: Recipe, domain: Domain, own: Data) -> Choice:
    choice = choose(recipe, domain, own)
    if not isinstance(choice.posterior, Mixture):
        return choice
    return replace(choice, posterior=with_stand_ins(choice.posterior, probe_points(domain, own)))


def _with_linked_stand_ins(choice: Choice, inheritance: Inheritance, probes: Array) -> Choice:
    if not isinstance(choice.posterior, Mixture):
        return choice
    tower = Tower(inheritance.below, probes)
    inherited = tower.inherited(inheritance, Tower(inheritance.below, choice.posterior.data.X))
    return replace(choice, posterior=with_stand_ins(choice.posterior, inheritance.augmented(tower, probes), inherited))


def _fit_levels(
    structure: str, recipes: tuple[Recipe, ...], domains: list[Domain], data: Data, is_ordered: bool
) -> tuple[Posterior, tuple[Choice, ...]]:
    """The posterior over all sources, and each source's own fit."""
    choices = [_unlinked(recipes[0], domains[0], data.take(data.X[:, SOURCE] == 0))]
    posterior, numeric = choices[0].posterior, tuple(domains[0].numeric)
    moved = numeric if structure == "auto" and len(numeric) <= _MOST_MOVED_INPUTS else ()
    for source in range(1, len(recipes)):
        progress.report(f"linking source {source + 1} of {len(recipes)}")
        own, recipe, inheritance = data.take(data.X[:, SOURCE] == source), recipes[source], None
        if parents := _parents(structure, source, source == len(recipes) - 1, is_ordered):
            unlinked = Inheritance(posterior, parents, moved, False, np.zeros(len(parents)), np.zeros(len(parents)))
            cheapest = choices[0].model.kernel_at(choices[0].theta)
            choice, inheritance = _stack(structure, recipe, domains[source], unlinked, own, cheapest)
            choice = _with_linked_stand_ins(choice, inheritance, at_source(probe_points(domains[source], data), source))
        else:
            choice = _unlinked(recipe, domains[source], own)
        posterior = Stacked(posterior, source, choice.posterior, inheritance)
        choices.append(choice)
    return posterior, tuple(choices)


def fit_sources(
    structure: str, recipes: tuple[Recipe, ...], domains: list[Domain], data: Data, is_ordered: bool = False
) -> tuple[Posterior, tuple[Choice, ...]]:
    """Any structure, for one source or several. There is a recipe and a domain for each."""
    if len(recipes) == 1:
        choice = _unlinked(recipes[0], domains[0], data)
        may_widen = recipes[0].may_widen and is_exact(recipes[0], len(data)) and len(data) >= FEWEST_ROWS
        return widened(choice.posterior, choice.model, choice.theta) if may_widen else choice.posterior, (choice,)
    # The joint model is one dense matrix; a large table gets the same chain one level at a time.
    if structure != "linear" or not is_exact(recipes[0], len(data)):
        return _fit_levels(structure, recipes, domains, data, is_ordered)
    model, recipe = joint_model(recipes, domains), recipes[-1]
    # A handful of accurate rows needs the priors in full.
    point = "point" if recipe.hyperparameters == "auto" else recipe.hyperparameters

    def model_for(rows: Data) -> Model:
        return joint_model(
            recipes, [each.for_output(rows.y[rows.X[:, SOURCE] == at]) for at, each in enumerate(domains)]
        )

    def screened(found: Fit) -> Fit:
        return without_outliers(found, model_for, [at for at, each in enumerate(recipes) if not each.outliers])

    joint = replace(recipe, kernel=model.kernel, hyperparameters=point, outliers=any(r.outliers for r in recipes))
    choice = choose_exactly(joint, model, data, screened)
    return choice.posterior, (choice,)
