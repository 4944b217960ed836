"""The one way from data to a posterior. One source is the special case of several."""

from dataclasses import replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import Dataset, canonical_order
from gpfuse.data.inputs import Domain
from gpfuse.fitting.exact import described
from gpfuse.fitting.heavy_tails import fit_heavy_tailed, has_heavy_tails
from gpfuse.fitting.joint import fit_joint, fit_useful_sources
from gpfuse.fitting.large import fit_source, is_exact
from gpfuse.fitting.outliers import with_confirmed_outliers, without_markers
from gpfuse.fitting.recursive import fit_levels
from gpfuse.fitting.repeats import grouped
from gpfuse.fitting.spec import FitResult, ModelSpec, SourceSpec
from gpfuse.fitting.stacking import fit_stack, suits_stacking
from gpfuse.fitting.transforms import log_jacobian, shortlist
from gpfuse.kernels.compiled import Covariance
from gpfuse.kernels.noise import Known
from gpfuse.solvers.calibration import calibrated
from gpfuse.solvers.offset import OffsetPosterior, centred, median
from gpfuse.solvers.transformed import IDENTITY, Transform, transformed

# Values have a tail worth a logarithm if their mean height above the least is this many times their median height.
_SKEW = 1.2
_FEWEST_ROWS_FOR_A_TAIL = 6


def fit(spec: ModelSpec, dataset: Dataset) -> FitResult:
    """Fit a model to one output. The result depends on the arguments alone, and not on the order of the rows.

    The dataset must have a row from the target. Rows that are set aside as outliers are missing from the posterior's.
    """
    if dataset.row is None:
        dataset = dataset.changed(row=np.arange(len(dataset)))
    # Sorted, so that not even rounding depends on the order that the rows came in.
    dataset = dataset.take(canonical_order(dataset.X, dataset.source, dataset.y, spec.inputs))
    dataset = without_markers(spec, dataset)
    if groups := grouped(spec, dataset):
        result = _fit_distinct(groups.spec, groups.data)
        return result._replace(posterior=groups.posterior(result.posterior, dataset))
    return _fit_distinct(spec, dataset)


def _fit_distinct(spec: ModelSpec, dataset: Dataset) -> FitResult:
    if dataset.has_stated_noise and spec.transform == "auto":  # it is in the output's own units
        spec = replace(spec, transform=None)
    if suits_stacking(spec, dataset) and (stacked := fit_stack(spec, dataset)):
        return stacked
    results = {each: _fit_transformed(spec, dataset, each) for each in shortlist(spec, dataset)}
    transform, result = max(results.items(), key=lambda item: item[1].evidence)
    if (confirmed := with_confirmed_outliers(dataset, result.posterior.data)) is not None:
        trusting = replace(spec, sources=tuple(replace(each, outliers=False) for each in spec.sources))
        result = _fit_transformed(trusting, confirmed, transform)
    if spec.may_take_logarithm and len(result.sources) == 1:
        logarithmic = _fit_logarithm(spec, dataset.of_source(len(spec.sources) - 1))
        if logarithmic is not None and logarithmic.evidence > result.evidence:
            return logarithmic
    return result


def _fit_transformed(spec: ModelSpec, data: Dataset, transform: Transform) -> FitResult:
    if transform == IDENTITY:
        return _fit_any_noise(spec, data)
    result = _fit_any_noise(spec, transform.applied_to(data))
    posterior = transformed(result.posterior, transform, data)
    kept, target = posterior.data, len(spec.sources) - 1
    return result._replace(
        posterior=posterior,
        log_likelihood=result.log_likelihood + log_jacobian(transform, kept.y),
        evidence=result.evidence + log_jacobian(transform, kept.of_source(target).y),
    )


def _fit_logarithm(spec: ModelSpec, data: Dataset) -> FitResult | None:
    """A few huge values hide the shape of the rest; their logarithm does not. None if there is no such tail."""
    heights = data.y - data.y.min()
    typical = median(heights)
    if len(data) < _FEWEST_ROWS_FOR_A_TAIL or not 0 < _SKEW * typical < heights.mean():
        return None
    transform = Transform(origin=float(data.y.min()) - typical / 2)
    if not transform.has_logarithm_of(data.y):  # the values differ only by rounding
        return None
    result = _fit_centred(spec, transform.applied_to(data))
    return result._replace(evidence=result.evidence + log_jacobian(transform, data.y), transform=transform)


def _fit_any_noise(spec: ModelSpec, data: Dataset) -> FitResult:
    return fit_heavy_tailed(spec, data, _fit_centred) if has_heavy_tails(spec) else _fit_centred(spec, data)


def _fit_centred(spec: ModelSpec, data: Dataset) -> FitResult:
    """Fit each source's output less its median, and add that back in the posterior."""
    offsets = np.zeros(len(spec.sources))
    specs: dict[int, SourceSpec] = {}
    domains: dict[int, Domain] = {}
    for source, own_spec in enumerate(spec.sources):
        own = data.of_source(source) if len(spec.sources) > 1 else data
        if len(own):
            specs[source] = _with_known_noise(own_spec, own)
            two_level = () if domains else spec.two_level_inputs(own)  # a link passes their uncertainty on
            variance = _output_variance(own_spec, own.y, data.y)
            domains[source] = Domain(spec.inputs, variance, two_level=two_level, device=own_spec.device)
            offsets[source] = 0.0 if own_spec.mean == "zero" else median(own.y)
    result = _fit_structure(spec, specs, domains, centred(data, offsets))
    return FitResult(OffsetPosterior(result.posterior, offsets), *result[1:])


def _fit_structure(
    spec: ModelSpec, specs: dict[int, SourceSpec], domains: dict[int, Domain], data: Dataset
) -> FitResult:
    target = len(spec.sources) - 1
    if len(specs) == 1:
        return _fit_one_source(target, specs[target], domains[target], data)
    # The joint model is one dense matrix, so a large table gets the same chain one level at a time.
    if spec.structure != "linear" or not is_exact(specs[target], len(data)):
        cheapest = min(specs)
        first = _fit_cheapest(spec, specs[cheapest], domains[cheapest], data.of_source(cheapest))
        return fit_levels(spec.structure, spec.is_ordered, specs, domains, data, first)
    return fit_useful_sources(specs, domains, data) if spec.drops_useless_sources else fit_joint(specs, domains, data)


def _fit_cheapest(spec: ModelSpec, own_spec: SourceSpec, domain: Domain, data: Dataset) -> FitResult:
    """As if it were the only source. Its rows are already transformed and centred."""
    plain = replace(spec, transform=None, output_range=(-np.inf, np.inf))
    if suits_stacking(plain, data) and (stacked := fit_stack(plain, data)):
        return stacked
    return _fit_one_source(int(data.source[0]), own_spec, domain, data)


def _fit_one_source(source: int, spec: SourceSpec, domain: Domain, data: Dataset) -> FitResult:
    found = fit_source(spec, domain, data)
    posterior = found.posterior
    if spec.may_calibrate and is_exact(spec, len(data)):
        posterior = calibrated(posterior, Covariance(found.model.compiled, found.theta))
    return FitResult(posterior, {source: described(found)}, found.log_likelihood, found.laplace_evidence)


def _output_variance(spec: SourceSpec, own: Array, every: Array) -> float:
    """A source whose output never varies is presumed to be like the others; failing that, its size is all there is."""
    if spec.mean != "zero":
        for values in (own, every):
            if values.min() < values.max():
                return float(values.var())
    return float(np.mean(own**2)) or 1.0


def _with_known_noise(spec: SourceSpec, own: Dataset) -> SourceSpec:
    """Where every row's noise is known, none is left to learn, and a new row's is taken to be their typical one."""
    if spec.noise is not None or own.known_variance is None or np.isnan(own.known_variance).any():
        return spec
    return replace(spec, noise=Known(float(np.sqrt(own.known_variance.mean()))))
