"""What a fit learned and how well it predicts, in a dozen lines and in the user's units."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpfuse.data import Domain, Input
from gpfuse.estimators.assessment import Accuracy, Assessment, assess
from gpfuse.estimators.fitted import FittedModel, Output
from gpfuse.fitting.links import PARTS
from gpfuse.fitting.spec import Member, SourceDescription
from gpfuse.intervals import Support
from gpfuse.kernels import Kernel, StudentT
from gpfuse.kernels.builder import Builder
from gpfuse.kernels.noise import Known
from gpfuse.markup import html_table
from gpfuse.solvers.posterior import LinkDiagnostics

# An input is listed if it has this share of the effects.
_MATTERS = 0.01
_RUNNERS_UP = 3
_TERMS_BY_INPUT = re.compile(r"( \+ Matern52\([^()]*\)){2,}")
# The noise is given as a range if it varies by this factor over a sample of the rows.
_VISIBLE_RANGE, _SAMPLED_ROWS = 1.05, 2000
# A part of a link is named if it is more probable than not, and with its odds unless those round to 100%.
_PROBABLE, _CERTAIN = 0.5, 0.995

RowNamer = Callable[[int], str]
numbered_row: RowNamer = "row {}".format


class Text(str):
    """Shown as it is, not quoted, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def accuracy_text(accuracy: Accuracy) -> str:
    share = "" if math.isnan(accuracy.relative_rmse) else f" ({accuracy.relative_rmse:.1%} of the spread)"
    coverage = f"coverage of the 95% interval {accuracy.coverage:.0%}, over {len(accuracy.actual):,} rows"
    return f"RMSE {accuracy.rmse:.3g}{share}; {coverage}"


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _source_text(label: object) -> str:
    """A bare number would read as a count or a factor."""
    return f"[{label}]" if str(label).lstrip("-").replace(".", "").isdigit() else str(label)


def _input_text(each: Input) -> str:
    if each.categories:
        return f"{each.name} (category)"
    return with_unit(each.name, "time, in days" if each.is_time else each.unit)


def _parameters_text(kernel: Kernel, inputs: tuple[Input, ...], field: str) -> str:
    """The values of a field, input by input, in the first leaf that has it."""
    leaf = next((leaf for leaf in kernel.leaves() if hasattr(leaf, field)), None)
    if leaf is None:
        return ""
    builder = Builder(Domain(inputs, 1.0))
    leaf.terms(builder, 1.0)
    shown = [each for each in builder.parameters if each.field == field and (each.input is None or each.input.varies)]
    return ", ".join(f"{each.input.name if each.input else 'shared'} {each.value(each.start):.4g}" for each in shown)


def _runners_up_text(description: SourceDescription) -> str:
    leads: dict[str, float] = {}
    for formula, evidence in description.ranking:
        leads.setdefault(formula, evidence - description.ranking[0].evidence)
    return "; ".join(f"{formula} ({lead:+.1f})" for formula, lead in list(leads.items())[1 : 1 + _RUNNERS_UP])


def _transform_text(logarithmic_share: float, support: Support) -> str:
    parts = []
    if logarithmic_share >= 0.5:
        parts.append(
            "logarithm" if logarithmic_share > _CERTAIN else f"logarithm, for {logarithmic_share:.0%} of the weight"
        )
    if support.low > -math.inf:
        parts.append("kept positive" if 0 < support.low < 1e-300 else f"kept from {support.low:g} up")
    if support.high < math.inf:
        parts.append(f"kept up to {support.high:g}")
    return "; ".join(parts)


def _member_text(member: Member) -> str:
    formula = _TERMS_BY_INPUT.sub(" + a term for each input", member.formula)
    return f"{member.weight:.0%} {formula}" + (" of the logarithm" if member.is_logarithmic else "")


def _noise_text(model: FittedModel, output: Output, source: int) -> str:
    description, own = output.descriptions[source], output.posterior.data.of_source(source)
    std = np.sqrt(output.posterior.noise(own.take(np.arange(0, len(own), 1 + len(own) // _SAMPLED_ROWS))))
    size = f"{std.min():.3g} to {std.max():.3g}" if std.max() > _VISIBLE_RANGE * std.min() else f"{std.mean():.3g}"
    if isinstance(description.noise, Known):
        is_given = model.spec.sources[source].noise is not None or own.known_variance is not None
        return f"{size} (given)" if is_given else f"{size} (from the repeats)"
    if isinstance(description.noise, StudentT):
        return f"{size}, Student-t with {description.noise.degrees_of_freedom:g} degrees of freedom"
    if description.arma is not None:
        a, b = (np.round(coefficients, 3).tolist() for coefficients in description.arma)
        return f"{size}, ARMA with a = {a} and b = {b}"
    return size


def _link_text(link: LinkDiagnostics, labels: Sequence[str]) -> str:
    probable = {part: probability for part, probability in link.parts.items() if probability > _PROBABLE}
    if all(parent is None for _, parent in probable):
        return f"{labels[link.source]}: no clear link"
    pieces = []
    for (name, parent), probability in sorted(probable.items(), key=lambda item: -item[1]):
        notes = []
        if name == "scale" and parent is not None:
            notes.append(f"about {link.rho[parent]:.3g}")
        if probability < _CERTAIN:
            notes.append(f"{probability:.0%} likely")
        meaning = PARTS[name].meaning.format(labels[parent or 0])
        pieces.append(f"{meaning} ({', '.join(notes)})" if notes else meaning)
    return f"{labels[link.source]} = {' + '.join(pieces)}"


def _model_facts(model: FittedModel, output: Output, name_row: RowNamer) -> Iterator[tuple[str, str]]:
    labels = [_source_text(label) for label in model.sources]
    cheapest, diagnostics = output.descriptions[0], output.posterior.diagnostics()
    assert cheapest.kernel is not None
    averaging = ", averaged over sampled hyperparameters" if cheapest.is_sampled else ""
    yield "Transform", _transform_text(diagnostics.logarithmic_share, output.posterior.support)
    yield f"Kernel of {labels[0]}" if model.target else "Kernel", cheapest.formula() + averaging
    if hasattr(cheapest.kernel.leaves()[0], "length_scale"):
        yield "Length scales", _parameters_text(cheapest.kernel, model.encoder.inputs, "length_scale")
    yield "Period", _parameters_text(cheapest.kernel, model.encoder.inputs, "period")
    yield "Runners-up (log evidence)", _runners_up_text(cheapest)
    yield "Stacked models", "; ".join(map(_member_text, cheapest.members))
    yield "Solver", cheapest.solver
    noises = [_noise_text(model, output, source) for source in range(len(labels))]
    yield "Noise (std)", "; ".join(map("{} {}".format, labels, noises)) if model.target else noises[0]
    if diagnostics.largest_inflation > 1:
        inflation = f"up to {diagnostics.largest_inflation:.1f} times as wide as elsewhere"
        yield "Variance calibration", f"error bars {inflation}, near rows that were hard to predict"
    yield "Outliers set aside", ", ".join(map(name_row, output.outliers))
    for link in reversed(diagnostics.links):
        yield "Link", _link_text(link, labels)
    for source in range(model.target, 0, -1):
        if (rho := output.descriptions[source].rho) is not None:
            yield "Link", f"{labels[source]} = {rho:.4g} × {labels[source - 1]} + a discrepancy"


def _all_facts(model: FittedModel, assessment: Assessment, name_row: RowNamer) -> Iterator[tuple[str, str]]:
    output, accuracy = assessment.output, assessment.accuracy
    if model.target:
        yield "Output", f"{with_unit(output.name, output.unit)}, as {_source_text(model.sources[-1])} gives it"
        yield "Rows", ", ".join(f"{_source_text(label)} {count:,}" for label, count in assessment.rows.items())
    else:
        yield "Output", with_unit(output.name, output.unit)
        yield "Rows", f"{len(output.posterior.data):,}"
    yield "Inputs", ", ".join(map(_input_text, model.encoder.inputs))
    shares = assessment.importance.items()
    yield "Inputs that matter", ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= _MATTERS)
    yield from _model_facts(model, output, name_row)
    yield "Leave-one-out", accuracy_text(accuracy)
    for each in assessment.helps:
        errors = f"RMSE {accuracy.rmse:.3g} with it, {each.rmse_without:.3g} without"
        yield f"Did {_source_text(each.source)} help?", f"{each.verdict} ({errors})"


def facts(model: FittedModel, assessment: Assessment, name_row: RowNamer = numbered_row) -> list[tuple[str, str]]:
    """Headings and their text, for one output."""
    return [(heading, text) for heading, text in _all_facts(model, assessment, name_row) if text]


def summarise(model: FittedModel, name_row: RowNamer = numbered_row) -> Text:
    blocks = []
    for assessment in assess(model):
        lines = facts(model, assessment, name_row)
        width = max(len(heading) for heading, _ in lines)
        blocks.append("\n".join(f"{heading:{width}}  {text}" for heading, text in lines))
    return Text("\n\n".join(blocks))


def as_html(model: FittedModel) -> str:
    return "".join(html_table(facts(model, assessment)) for assessment in assess(model))
