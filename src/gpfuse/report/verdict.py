"""A model's verdict in plain words: how good it is, whether cheap data helped, and where not to trust it."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from gpfuse.analysis.distributions import Distributions
from gpfuse.analysis.quadrature import unit_nodes
from gpfuse.arrays import Array
from gpfuse.estimators.assessment import Accuracy, Assessment
from gpfuse.estimators.summary import RowNamer
from gpfuse.intervals import Z95
from gpfuse.report.page import Finding, Tone
from gpfuse.report.view import View, positions
from gpfuse.report.wording import MOST_NAMED, counted, listed, number, range_text, value_text

# By the leave-one-out error over the spread of the runs.
_GRADES: tuple[tuple[float, str, Tone], ...] = (
    (0.1, "Very good", "good"),
    (0.3, "Good", "good"),
    (0.7, "Rough, a guide to trends only", "caution"),
    (math.inf, "Poor, little better than guessing the average", "bad"),
)
_FEW_RUNS, _PROBES = 10, 512
_UNLIKELY, _STRONG_CORRELATION = 0.025, 0.8


def quality(view: View, accuracy: Accuracy) -> Finding:
    question, runs, error = "How good is the model?", len(accuracy.actual), number(accuracy.rmse, 2)
    if runs < 3 or math.isnan(accuracy.relative_rmse):
        too_few = "there is only 1 accurate run" if runs == 1 else f"there are only {runs} accurate runs"
        reason = too_few if runs < 3 else "the output never varies"
        return Finding(question, f"It cannot be judged: {reason}.", [], "bad")
    grade, tone = next((grade, tone) for most, grade, tone in _GRADES if accuracy.relative_rmse <= most)
    covered, whose = round(accuracy.coverage * runs), f"{view.sources[-1]} " if view.target else ""
    is_overconfident = stats.binom.cdf(covered, runs, 0.95) < _UNLIKELY and accuracy.coverage < 0.92
    share = f"{accuracy.relative_rmse:.1%}" if accuracy.relative_rmse >= 0.001 else "under 0.1%"
    details = [
        f"That is the root mean square error (RMSE) when each of {runs:,} {whose}runs is predicted from all the "
        f"others, and {share} of their spread.",
        f"The 95% intervals covered {covered:,} of them ({accuracy.coverage:.0%})"
        + (": too few, so the error bars are too narrow." if is_overconfident else "."),
    ]
    if runs < _FEW_RUNS:
        grade = f"{grade}, on thin evidence"
        details.append("So few runs test a model only roughly; confirm it with a new run before relying on it.")
    if tone == "good" and (is_overconfident or runs < _FEW_RUNS):
        tone = "caution"
    return Finding(question, f"{grade}: the typical error in {view.name} is {error}.", details, tone)


def cheap_data(view: View, assessment: Assessment) -> Finding:
    error = number(assessment.accuracy.rmse, 2)
    details = [
        f"{each.source} ({counted(assessment.rows[each.source], 'run')}): {each.verdict}. "
        f"The typical error is {error} with it and {number(each.rmse_without, 2)} without."
        for each in assessment.helps
    ]
    question, verdicts = "Did the cheap data help?", {each.verdict for each in assessment.helps}
    if helpers := [str(each.source) for each in assessment.helps if each.verdict == "it helped"]:
        X = view.runs(view.target)[0]
        if any(np.isfinite(view.paired(X, source)).mean() > 0.5 for source in range(view.target)):
            details.append("Most runs checked had a cheap run at the same inputs; without one, errors may be larger.")
        return Finding(question, f"Yes, {listed(helpers)} helped.", details, "good")
    if verdicts <= {"it did not help", "it made little difference"}:
        # Each is left out alone, so two sources that say the same hide each other's worth.
        answer = "No." if len(details) == 1 else "No one source adds much to the others."
        return Finding(question, answer, details, "neutral")
    return Finding(question, "These runs cannot tell.", details, "neutral")


def _linked_inputs(view: View) -> list[str]:
    """Pairs of inputs that the runs do not vary independently, the strongest first."""
    numeric, X = [each for each in view.varying if not each.categories], view.output.posterior.data.X
    if len(X) < _FEW_RUNS or len(numeric) < 2:
        return []
    with np.errstate(invalid="ignore", divide="ignore"):
        strengths = np.abs(np.triu(np.corrcoef(X[:, [each.column for each in numeric]].T), 1))
    pairs = sorted(np.argwhere(strengths > _STRONG_CORRELATION).tolist(), key=lambda pair: -strengths[*pair])
    return [f"{numeric[first].name} with {numeric[second].name}" for first, second in pairs]


def _bands(view: View, X: Array) -> tuple[float, float, Array]:
    """Over the box that the runs `X` span: the median half-width, the largest, and where that is."""
    ranges = {}
    for each in view.inputs:
        values = np.unique(positions(each, X))
        if each.categories:
            ranges[each.name] = [each.categories[index] for index in values]
        else:
            ranges[each.name] = stats.uniform(values[0], np.ptp(values)) if len(values) > 1 else values[0]
    box, probes = Distributions.given(view.inputs, ranges), np.repeat(view.middle(), _PROBES, axis=0)
    probes[:, box.columns] = box.values(unit_nodes(_PROBES, len(view.inputs), np.random.default_rng(0)))
    bands = Z95 * view.predict(probes, view.target)[1]
    return float(np.median(bands)), bands.max(), probes[bands.argmax()]


def _cautions(view: View, name_row: RowNamer) -> Iterator[str]:
    if view.has_cheap_beyond():
        yield f"The cheap data reaches further, but no {view.sources[-1]} run checks it there."
    if pairs := _linked_inputs(view):
        yield f"Some inputs move together in the runs ({listed(pairs, 2)}); other combinations are untested."
    if fixed := [each.name for each in view.inputs if each not in view.varying]:
        yield f"The runs never vary {listed(fixed)}, so the effect is unknown."
    if view.output.outliers:
        rows = listed([name_row(row) for row in view.output.outliers])
        yield (
            f"The model set aside {counted(len(view.output.outliers), 'run')} that disagreed with the rest ({rows}). "
            "If those values are real, it is wrong there; the error above leaves them out."
        )


def limits(view: View, name_row: RowNamer) -> Finding:
    (X, y), whose = view.runs(view.target), f"{view.sources[-1]} " if view.target else ""
    typical, widest, where = _bands(view, X)
    band = f"Within the ranges, the 95% band is typically ±{number(typical, 2)} and reaches ±{number(widest, 2)}"
    if 0 < len(view.varying) <= MOST_NAMED:
        ranges = ", ".join(f"{each.name} ({range_text(each, X)})" for each in view.varying)
        place = listed([f"{each.name} = {value_text(each, where)}" for each in view.varying])
        details = [f"They cover {ranges}.", f"{band} near {place}."]
    else:
        details = [f"{band}."]
    details += _cautions(view, name_row)
    question = "Where not to trust it?"
    if typical > y.std() > 0:
        answer = f"Away from the {whose}runs: even within their ranges, most combinations are uncertain."
        return Finding(question, answer, details, "caution")
    return Finding(question, f"Outside the ranges of the {whose}runs.", details, "neutral")
