"""A fitted model in a dozen lines."""

import math
from collections.abc import Callable, Iterator

from gpfuse.estimators import findings
from gpfuse.estimators.assessment import Accuracy, Assessment, assess
from gpfuse.estimators.fitted import Fitted
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.kernels.domain import Input
from gpfuse.markup import html_table

_MATTERS = 0.01

RowNamer = Callable[[int], str]
numbered_row: RowNamer = "row {}".format


class Text(str):
    """Shown as it is, not quoted, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def accuracy_text(accuracy: Accuracy) -> str:
    share = "" if math.isnan(accuracy.relative_error) else f" ({accuracy.relative_error:.1%} of the spread)"
    held = f"the 95% interval held {accuracy.coverage:.0%} of {len(accuracy.actual):,} rows"
    return f"error {accuracy.error:.3g}{share}; {held}"


def source_text(label: object) -> str:
    """A bare number would read as a count or a factor."""
    return f"[{label}]" if str(label).lstrip("-").replace(".", "").isdigit() else str(label)


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _input_text(each: Input) -> str:
    if each.categories:
        return f"{each.name} (category)"
    return with_unit(each.name, "time, in days" if each.is_time else each.unit)


def _all_facts(state: Fitted, assessment: Assessment, name_row: RowNamer) -> Iterator[tuple[str, str]]:
    output = assessment.output
    is_single, base = len(state.sources) == 1, output.choices[0]
    labels = tuple(map(source_text, state.sources))
    of = [""] if is_single else [f"{name} " for name in labels]
    counts = zip(of, assessment.rows.values(), strict=True)
    yield "Output", with_unit(output.name, output.unit) + ("" if is_single else f", as {labels[-1]} gives it")
    yield "Rows", ", ".join(f"{label}{count:,}" for label, count in counts)
    yield "Inputs", ", ".join(_input_text(each) for each in state.encoder.inputs)
    shares = assessment.importance.items()
    yield "Inputs that matter", ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= _MATTERS)
    whose = "" if is_single or len(output.choices) == 1 else f" of {labels[0]}"
    yield f"Kernel{whose}", findings.kernel_text(base)
    yield "Length scales", findings.parameters_text(base, "length_scale")
    yield "Period", findings.parameters_text(base, "period")
    yield "Runners-up (log evidence)", findings.runners_up_text(base)
    yield "Solver", base.solver
    yield "Noise (std)", "; ".join(label + findings.noise_text(output, at) for at, label in enumerate(of))
    yield "Error bars", findings.widening_text(output)
    yield "Outliers set aside", ", ".join(map(name_row, output.outliers))
    for line in findings.link_texts(output, labels):
        yield "Link", line
    yield "Leave-one-out", accuracy_text(assessment.accuracy)
    for each in assessment.helps:
        errors = f"error {assessment.accuracy.error:.3g} with it, {each.error_without:.3g} without"
        yield f"Did {source_text(each.source)} help?", f"{each.verdict} ({errors})"


def facts(state: Fitted, assessment: Assessment, name_row: RowNamer = numbered_row) -> list[tuple[str, str]]:
    """Headings and their text."""
    return [(heading, text) for heading, text in _all_facts(state, assessment, name_row) if text]


def summarise(model: Surrogate, name_row: RowNamer = numbered_row) -> Text:
    blocks = []
    for assessment in assess(model):
        lines = facts(model.fitted_, assessment, name_row)
        width = max(len(heading) for heading, _ in lines)
        blocks.append("\n".join(f"{heading:{width}}  {text}" for heading, text in lines))
    return Text("\n\n".join(blocks))


def as_html(model: Surrogate) -> str:
    return "".join(html_table(facts(model.fitted_, assessment)) for assessment in assess(model))
