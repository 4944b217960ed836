"""The report on a study."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from gpfuse.report import study_verdict, verdict
from gpfuse.report.acquisition import AcquisitionPlots, design_inputs
from gpfuse.report.diagnostics import parity
from gpfuse.report.front_page import trade_off
from gpfuse.report.page import Chapter, Finding, Section, Table, picture, write_page
from gpfuse.report.study_runs import MOST_PANELS, PANEL, best_against_cost, runs_along
from gpfuse.report.study_verdict import assignments, cell
from gpfuse.report.view import View
from gpfuse.report.wording import counted, listed, number
from gpfuse.search.dimensions import Category, Dimension, Ordered
from gpfuse.study.answers import noisy_answer
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, FAILED, PENDING, Prediction, Trial
from gpfuse.study.views import describe_revisions

_MOST_REVISIONS = 50
_MOST_ACQUISITIONS, _MOST_FAILURES = 4, 20


def _values(kind: Dimension) -> str:
    if isinstance(kind, Category):
        return listed([str(choice) for choice in kind.choices])
    bounds = f"{number(kind.low, 6)} to {number(kind.high, 6)}"
    if isinstance(kind, Ordered):
        return f"{kind.count} values from {bounds}"
    steps = f" in steps of {number(kind.step, 6)}" if kind.step else ""
    return bounds + steps + (", wrapping round" if kind.periodic else "")


def _range(kind: Dimension) -> str:
    conditions = [
        f"{name} is {' or '.join(map(str, wanted if isinstance(wanted, list) else [wanted]))}"
        for name, wanted in (kind.when or {}).items()
    ]
    return f"{_values(kind)}, when {listed(conditions)}" if conditions else _values(kind)


def _setting(study: Study, params: dict[str, Any], name: str) -> str:
    return "does not apply" if name in study.space.idle(params) else cell(params.get(name, "uncertain"))


def _design(study: Study, best: Trial | None, predicted: Prediction | None) -> Section:
    designs = {label: each.params for label, each in (("Confirmed", best), ("Predicted", predicted)) if each}
    rows = [
        [name, *(_setting(study, params, name) for params in designs.values()), _range(kind)]
        for name, kind in study.space.dimensions.items()
    ]
    tables = [Table(["Input", *designs, "Range"], rows)]
    if best:
        tables.append(Table((), [[name, cell(x)] for name, x in best.outputs.items()], "The confirmed run's outputs"))
    return Section("The design" if designs else "The inputs", tables=tables)


def _costs(study: Study) -> Table:
    rows, trials = [], study.trials
    for source, cost in study.costs.items():
        own = [trial for trial in trials if trial.source == source]
        counts = [f"{sum(trial.state == state for trial in own):,}" for state in (DONE, FAILED, PENDING)]
        spent = sum(trial.cost for trial in own if trial.state != PENDING)
        each = "not timed" if source in study.measured and not spent else number(cost)
        rows.append(["all" if source is None else str(source), *counts, each, number(spent, 6)])
    return Table(["Source", "Done", "Failed", "Pending", "Each", "Spent"], rows, "Cost by source")


def _progress(study: Study, is_noisy: bool) -> Section:
    if study.uncertainty or is_noisy:
        caption = f"The best {study.quantity} that the model predicted from the runs up to each cost."
    else:
        caption = "Every run, in the order of asking."
        if study.best and not study.goal.learns:
            caption += " The line counts only feasible runs on the target."
    drawn = [picture(partial(best_against_cost, study), "The results against the cost spent", caption, (5.2, 3.6))]
    return Section("Progress", pictures=drawn, tables=[_costs(study)])


def _places(study: Study, ringed: Trial | Prediction | None) -> Section:
    shown = study.space.inputs[:MOST_PANELS]
    which = "each input" if shown == study.space.inputs else f"the first {len(shown)} inputs"
    text = f"Every run against {which}, whatever its other inputs were."
    if any(trial.state == FAILED for trial in study.trials):
        text += " Crosses along the bottom are failed runs."
    if not study.state.inside(study.trials).all():
        text += " Runs outside the space inform the model, and are never the answer."
    if ringed:
        text += " The ring marks the best." if isinstance(ringed, Trial) else " The ring marks the model's answer."
    size = PANEL if len(shown) > 1 else (5.2, 3.2)
    pictures = [picture(partial(runs_along, study, e, ringed), f"The runs along {e.name}", size=size) for e in shown]
    return Section("Where it looked", text, pictures, is_compact=len(shown) > 1)


def _acquisitions(study: Study) -> Iterator[Section]:
    """An input that an equality ties to others cannot move alone, and so has no plot."""
    if not (inputs := [each for each in design_inputs(study) if each.name not in study.space.tied]):
        return
    plots = AcquisitionPlots(study)
    shown = inputs[:_MOST_ACQUISITIONS]
    size = PANEL if len(shown) > 1 else (5.2, 3.2)
    pictures = [picture(partial(plots.draw, e), f"The {plots.label} along {e.name}", size=size) for e in shown]
    which = "each input" if shown == inputs else f"the first {len(shown)} inputs"
    best = "the knee" if study.goal.is_trade_off else "the best design"
    where = f"through {best} (dashed)" if plots.has_best else "through the most promising point"
    where = "at the candidates" if study.space.table is not None else where
    text = f"The {plots.label} for one more run on the target, along {which}, {where}."
    yield Section("What another run could bring", text, pictures, is_compact=len(shown) > 1)


def _failed_runs(study: Study) -> Iterator[Section]:
    if failed := [trial for trial in study.trials if trial.state == FAILED]:
        rows = [
            [
                f"Trial {trial.number}" + ("" if trial.source is None else f" on {trial.source}"),
                f"{trial.reason} ({assignments(trial.params)})",
            ]
            for trial in failed[-_MOST_FAILURES:]
        ]
        text = f"The last {len(rows)} of {len(failed):,}." if len(rows) < len(failed) else ""
        yield Section("Failed runs", text, tables=[Table((), rows)])


def _revisions(study: Study) -> Iterator[Section]:
    if lines := describe_revisions(study.state):
        rows = [[each.time, line] for each, line in zip(study.state.log.revisions(), lines, strict=True)]
        text = f"The last {_MOST_REVISIONS} of {len(rows):,}." if len(rows) > _MOST_REVISIONS else ""
        yield Section("Corrections and withdrawals", text, tables=[Table((), rows[-_MOST_REVISIONS:])])


def _model_checks(study: Study) -> tuple[list[Finding], Section]:
    """For each output that is learned."""
    model, names = study.model(), [each.text for each in study.goal.quantities]
    caption = "Each run against its prediction from the others; the line is a perfect match."
    findings, pictures = [], []
    for name in names:
        view = View(model, name)
        finding = verdict.quality(view, view.accuracy())
        findings.append(finding._replace(question=f"How good is the model of {name}?") if len(names) > 1 else finding)
        pictures.append(picture(partial(parity, model, output=name), "Leave-one-out parity", caption, (5.2, 3.6)))
    return findings, Section("How the model was checked", pictures=pictures)


def write_study_report(study: Study, path: str | os.PathLike[str], title: str | None, budget: float | None) -> None:
    """Write one page: the verdict first, and then the design, the progress, the runs and the acquisition."""
    trials = study.trials
    learns = study.goal.learns
    done = [trial for trial in trials if trial.state == DONE]
    has_model = sum(trial.source == study.target for trial in done) >= 2
    has_acquisition = has_model and study.state.inside(done).any()
    noisy = noisy_answer(study.state)
    confirmed = study.best if study.goal.has_best and not noisy else None
    predicted = study.predicted_best if study.goal.has_best else None
    findings: list[Finding] = []
    sections = [_design(study, confirmed, predicted)]
    if learns and has_model:
        findings, checks = _model_checks(study)
        sections.insert(0, checks)
    elif learns:
        findings.append(Finding("How good is the model?", "There are too few runs for one yet.", [], "bad"))
    elif study.goal.is_trade_off:
        findings, leading = trade_off(study)
        sections = leading + sections
    elif noisy:
        findings.append(study_verdict.noisy_design(study, noisy))
    elif not study.uncertainty:
        findings.append(study_verdict.best_design(study))
    if (predicted and not noisy) or study.uncertainty:
        findings.append(study_verdict.predicted_design(study, predicted))
    findings += [study_verdict.stopping(study, budget), study_verdict.failures(study)]
    has_progress = has_acquisition if study.uncertainty else bool(done)
    if has_progress and not study.goal.is_trade_off:
        sections.append(_progress(study, bool(noisy)))
    else:
        sections.append(Section("Progress", tables=[_costs(study)]))
    if any(trial.state != PENDING for trial in trials):
        sections.append(_places(study, predicted if noisy else confirmed))
    if has_acquisition:
        sections += _acquisitions(study)
    sections += [*_failed_runs(study), *_revisions(study)]
    limits = listed([limit.text for limit in study.goal.limits])
    subtitle = f"{counted(len(trials), 'run')} over {counted(len(study.space.inputs), 'input')}"
    subtitle += f", subject to {limits}." if limits else "."
    write_page(path, title or study.state.title, subtitle, [Chapter("", findings, sections)])
