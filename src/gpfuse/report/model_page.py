"""The report on a fitted model."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from gpfuse import progress
from gpfuse.analysis.sensitivity import MOST_INPUTS, sobol
from gpfuse.data import Input
from gpfuse.errors import InputError
from gpfuse.estimators.assessment import Assessment, assess, scored_rows
from gpfuse.estimators.summary import RowNamer, facts, numbered_row
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.files import require_writable
from gpfuse.intervals import Z95
from gpfuse.report import plots, verdict
from gpfuse.report.diagnostics import MOST_BARS, importance
from gpfuse.report.page import Chapter, Section, Table, picture, write_page
from gpfuse.report.study_page import write_study_report
from gpfuse.report.style import MOST_POINTS
from gpfuse.report.view import View, place, positions
from gpfuse.report.wording import counted, listed, number, plus_minus, range_text, value_text
from gpfuse.study.study import Study

MOST_OUTPUTS = 20
_MOST_SLICES, _WORST_RUNS, _INPUTS_OF_WORST_RUNS = 8, 5, 2
_WIDEST_USEFUL_INTERVAL = 0.3


def _shared_limits(view: View, inputs: list[Input]) -> tuple[float, float]:
    """One scale for all slices, so that a steep one is an input that matters. Wide bands may run off it."""
    values = [view.runs(view.target)[1]]
    for each in inputs:
        X, seen = np.repeat(view.middle(), 20, axis=0), np.sort(positions(each, view.output.posterior.data.X))
        place(each, X, seen[np.linspace(0, len(seen) - 1, len(X)).astype(int)])
        values.append(view.predict(X, view.target)[0])
    low, high = min(each.min() for each in values), max(each.max() for each in values)
    margin = 0.08 * (high - low or abs(low) or 1.0)
    return low - margin, high + margin


def _slices(view: View, ranked: list[Input]) -> Section:
    shown = ranked[:_MOST_SLICES]
    limits = _shared_limits(view, shown)

    def draw(each: Input, ax: Axes) -> None:
        plots.slice_along(view.model, each.name, output=view.name, ax=ax).set_ylim(limits)
        if not each.categories and not each.is_time:
            ax.locator_params(axis="x", nbins=3)

    pictures = [picture(partial(draw, e), f"{view.name} along {e.name}", size=(2.6, 2.2)) for e in shown]
    which = f"the {len(shown)} inputs that matter most" if len(shown) < len(ranked) else "each input"
    text = (
        f"The prediction and its 95% band along {which}, with the others held at the middle values listed below. "
        "Ticks show where the runs lie" + ("; grey is beyond the accurate ones." if view.has_cheap_beyond() else ".")
    )
    return Section("What the model predicts", text, pictures, is_compact=True)


def _response(view: View, ranked: list[Input]) -> Iterator[Section]:
    model, name = view.model, view.name
    if len(ranked) < 2:
        caption = f"The band is the uncertainty of {name} itself; a new measurement would add its noise to that."
        drawn = picture(partial(plots.fit, model, output=name), f"The fit of {name}", caption, (5.2, 3.8))
        yield Section("What the model predicts", pictures=[drawn])
        return
    yield _slices(view, ranked)
    if len(pair := [each.name for each in ranked if not each.categories][:2]) == 2:
        captions = {"mean": "The prediction.", "std": "Its standard deviation: the darker, the less sure."}
        pictures = [
            picture(partial(plots.contour, model, *pair, show=show, output=name), f"The {show} of {name}", caption)
            for show, caption in captions.items()
        ]
        rest = "The other inputs are at their middle values, but dots show runs wherever those are."
        yield Section(f"Over {listed(pair)}", rest if len(ranked) > 2 else "Dots show the runs.", pictures)


def _sensitivities(view: View, assessment: Assessment) -> Section:
    indices = sobol(view.model, output=view.name) if len(view.inputs) <= MOST_INPUTS else None
    if indices is None or (indices.total_upper - indices.total_lower).median() > _WIDEST_USEFUL_INTERVAL:
        draw = partial(importance, assessment.importance)
        caption = (
            f"How much the predicted {view.name} changes when an input is shuffled among the runs. This is a rough "
            "guide: the runs cover the inputs' combinations too thinly to give useful Sobol indices."
        )
    else:
        draw = partial(plots.sensitivities, indices)
        caption = (
            f"Sobol indices: the share of the variance of {view.name} that an input causes alone, and in all with its "
            "interactions, if the inputs vary independently and evenly over their ranges. Lines are 95% intervals. "
            "The shares in the last table are measured on the runs instead, and may differ."
        )
    size = 5.2, 1.4 + 0.24 * min(len(view.inputs), MOST_BARS)
    return Section("Which inputs matter", pictures=[picture(draw, "The share of each input", caption, size)])


def _checks(view: View, assessment: Assessment, ranked: list[Input], name_row: RowNamer) -> Section:
    (actual, mean, std, _), data, inputs = (
        assessment.accuracy,
        view.output.posterior.data,
        ranked[:_INPUTS_OF_WORST_RUNS],
    )
    checked, thinning = data.take(scored_rows(data, view.target)), ""
    assert checked.row is not None
    if len(checked) > MOST_POINTS:
        thinning = f" {MOST_POINTS} of the {len(checked):,} checked runs are shown, the worst among them."
    captions = {
        plots.parity: "Each run against its prediction from the others; the line is a perfect match." + thinning,
        plots.calibration: "Below the grey band the error bars are too narrow; above it they are cautious.",
    }
    pictures = [
        picture(partial(draw, view.model, output=view.name), f"Leave-one-out {draw.__name__}", caption)
        for draw, caption in captions.items()
    ]
    rows = [
        [
            name_row(int(checked.row[row])),
            number(actual[row], 5),
            plus_minus(mean[row], Z95 * std[row]),
            *(value_text(each, checked.X[row]) for each in inputs),
        ]
        for row in np.argsort(-np.abs(actual - mean))[:_WORST_RUNS]
    ]
    worst = Table(["Run", "Actual", "Predicted", *(each.name for each in inputs)], rows, "The largest errors")
    return Section("How it was checked", pictures=pictures, tables=[worst])


def _sections(view: View, assessment: Assessment, name_row: RowNamer) -> Iterator[Section]:
    by_name = {each.name: each for each in view.varying}
    ranked = [by_name[name] for name in assessment.importance if name in by_name]
    yield from _response(view, ranked)
    if len(ranked) > 1:
        yield _sensitivities(view, assessment)
    yield _checks(view, assessment, ranked, name_row)
    if view.target:
        caption = (
            f"Each {view.sources[-1]} run against what the cheap data gives at the same inputs. A cheap source "
            "need not agree to be useful: any tight curve will do, whereas a cloud tells little."
        )
        draw = partial(plots.cheap_against_accurate, view.model, output=view.name)
        yield Section("Cheap against accurate", pictures=[picture(draw, "Cheap against accurate", caption, (5.2, 3.6))])
    order, middle = range(view.target, -1, -1), view.middle()[0]
    runs = [view.runs(source)[0] for source in order]
    header = ["Input", *(str(view.sources[source]) if view.target else "Range" for source in order), "Middle"]
    rows = [[each.name, *(range_text(each, X) for X in runs), value_text(each, middle)] for each in view.inputs]
    yield Section("Where the runs lie", tables=[Table(header, rows)])
    yield Section("What was fitted", tables=[Table((), facts(view.model.fitted_, assessment, name_row))])


def _chapter(view: View, assessment: Assessment, name_row: RowNamer) -> Chapter:
    progress.report(f"drawing {view.name}")
    findings = [
        verdict.quality(view, assessment.accuracy),
        *([verdict.cheap_data(view, assessment)] if assessment.helps else []),
        verdict.limits(view, name_row),
    ]
    return Chapter(view.name, findings, list(_sections(view, assessment, name_row)))


def write_report(
    model: Surrogate | Study,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    name_row: RowNamer = numbered_row,
    budget: float | None = None,
) -> None:
    """Write one self-contained HTML page on a fitted model or a study, with the verdict first.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP, or Study
    path : str or path
        An existing file is replaced only once the new one is complete.
    title : str, optional
    name_row : function, optional
        What to call a run, given its position in the fitted table.
    budget : float, optional
        That of a study, to show beside what it spent.

    Examples
    --------
    >>> import gpfuse as gf
    >>> gf.write_report(gf.GP().fit({"load": [0, 1, 2, 3]}, [1.0, 3.0, 2.0, 0.5]), "model.html")
    """
    require_writable(path)
    if isinstance(model, Study):
        write_study_report(model, path, title, budget)
        return
    first = View(model)
    if (count := len(model.fitted_.outputs)) > MOST_OUTPUTS:
        raise InputError(f"A report holds at most {MOST_OUTPUTS} outputs, and the model has {count:,}.")
    chapters = [_chapter(View(model, at), assessment, name_row) for at, assessment in enumerate(assess(model.fitted_))]
    names = [each.name for each in first.inputs]
    inputs = listed(names) if len(names) <= 4 else counted(len(names), "input")
    sources = f" from {listed([str(label) for label in first.sources[::-1]])}" if first.target else ""
    subtitle = f"A Gaussian process in {inputs}, fitted to {counted(model.fitted_.rows, 'run')}{sources}."
    write_page(path, title or f"Model of {listed([each.title for each in chapters])}", subtitle, chapters)
