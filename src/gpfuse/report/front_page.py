"""The part of a study's report on its trade-off: the front, its knee, and the inputs that change along it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from gpfuse.report import front_plots, study_verdict
from gpfuse.report.page import Finding, Section, Table, picture
from gpfuse.report.study_runs import MOST_PANELS, PANEL
from gpfuse.report.study_verdict import cell
from gpfuse.report.wording import counted, listed, number
from gpfuse.search.dimensions import Category
from gpfuse.study.front import Front, confirmed_front, noise_remark, predicted_front
from gpfuse.study.study import Study

_MOST_ROWS, _MOST_PAIRED_OBJECTIVES = 25, 3
# An input stays put if all but this share of the designs at either end lie within this share of its range.
_STRAYS, _STEADY = 0.1, 0.1
# The rank correlation from which an input is said to follow an objective, and the fewest designs that can show it.
_FOLLOWING, _FEWEST_DESIGNS = 0.7, 4
# The front has settled if this last share of the cost added less than this share of the hypervolume.
_LATE_COST, _SETTLED = 0.2, 0.02


def _extent(study: Study, front: Front, noisy: str) -> Finding:
    details = [
        f"{each.text} goes from {number(values.min())} to {number(values.max())}."
        for each, values in zip(study.goal.quantities, front.values.T, strict=True)
    ]
    if noisy:
        answer = f"This is the model's front, as {noisy}; the best runs may be luck."
        return Finding("The trade-off", answer, details, "neutral")
    if len(front.trials) == 1:
        return Finding(
            "The trade-off", f"None so far: trial {front.trials[0].number} is best in everything.", [], "good"
        )
    spent, shares = front_plots.growth(study, front)
    late = 1 - shares[spent <= (1 - _LATE_COST) * spent[-1]].max(initial=0.0)
    if spent[-1] and study.stop_reason != "space exhausted":
        state = "the front has settled" if late < _SETTLED else "more runs would still improve it"
        details.append(f"The last {_LATE_COST:.0%} of the cost added {late:.1%} of the hypervolume: {state}.")
    whose = "" if study.target is None else f" on {study.target}"
    return Finding("The trade-off", f"{counted(len(front.trials), 'run')}{whose} that nothing beats.", details, "good")


def _value(front: Front, design: int, objective: int) -> str:
    if front.intervals is None:
        return cell(float(front.values[design, objective]))
    lower, upper = front.intervals[:, design, objective]
    return f"{number(front.values[design, objective])} ({number(lower)} to {number(upper)})"


def _knee(study: Study, front: Front) -> Finding:
    knee = front.knee
    values = listed([f"{each.text} = {_value(front, knee, at)}" for at, each in enumerate(study.goal.quantities)])
    answer = f"{values}, " + (f"confirmed by trial {front.trials[knee].number}." if front.trials else "by the model.")
    details = [f"It has {study_verdict.design(study, front.params[knee])}."]
    details += study_verdict.margins(study, front.trials[knee]) if front.trials else []
    details.append("It is the best balance if each objective's range along the front matters as much as the others'.")
    return Finding("The knee", answer, details, "neutral")


def _course(study: Study, front: Front, name: str) -> tuple[bool, str]:
    """Whether an input changes along the front, and how."""
    kind: Any = study.space.dimensions[name]
    rows = [at for at, params in enumerate(front.params) if name not in study.space.idle(params)]
    values = [front.params[at][name] for at in rows]
    if not rows:
        return False, f"{name} applies to none of them."
    if isinstance(kind, Category):
        counts = Counter(map(str, values)).most_common()
        shares = listed([f"{choice} in {count}" for choice, count in counts])
        return len(counts) > 1, f"{name} is {shares}." if len(counts) > 1 else f"{name} is always {counts[0][0]}."
    low, middle, high = np.quantile(values, [_STRAYS, 0.5, 1 - _STRAYS], method="nearest")
    if np.ptp(kind.to_unit([low, high])) <= _STEADY:
        bound = {kind.low: ", its lower bound", kind.high: ", its upper bound"}.get(middle, "")
        return False, f"{name} stays {'near' if np.ptp(values) else 'at'} {number(middle)}{bound}."
    span = f"between {number(min(values))} and {number(max(values))}"
    follows = {
        each.text: spearmanr(values, own).statistic
        for each, own in zip(study.goal.quantities, front.values[rows].T, strict=True)
        if each.text != name and np.ptp(own) and len(rows) >= _FEWEST_DESIGNS
    }
    closest = max(follows, key=lambda text: round(abs(follows[text]), 9), default="")
    if not follows:
        return True, f"{name} varies {span}."
    if abs(follows[closest]) < _FOLLOWING:
        return True, f"{name} varies {span}, and follows no one objective."
    return True, f"{name} {'rises' if follows[closest] > 0 else 'falls'} as {closest} rises, {span}."


def _changes(study: Study, front: Front) -> Finding:
    courses = {name: _course(study, front, name) for name in study.space.dimensions}
    changing = [name for name, (changes, _) in courses.items() if changes]
    details = [text for _, text in sorted(courses.values(), key=lambda course: not course[0])][:MOST_PANELS]
    answer = f"{listed(changing)}." if changing else "No input changes much."
    return Finding("What changes along the front?", answer, details, "neutral")


def _table(study: Study, front: Front) -> Table:
    shown, objectives = front.shown(_MOST_ROWS), study.goal.quantities
    rows = [
        [
            (f"Trial {front.trials[at].number}" if front.trials else "Predicted") + " (knee)" * (at == front.knee),
            *(_value(front, at, objective) for objective in range(len(objectives))),
            *(cell(study.space.applying(front.params[at]).get(name, "")) for name in study.space.dimensions),
        ]
        for at in shown
    ]
    caption = f"{len(shown)} of the front's {len(front.params):,} designs" if len(shown) < len(front.params) else ""
    return Table(["Design", *(each.text for each in objectives), *study.space.dimensions], rows, caption)


def _sections(study: Study, confirmed: Front, predicted: Front, leading: Front) -> Iterator[Section]:
    names, pictures = [each.text for each in study.goal.quantities], []
    if len(names) > 2:
        caption = "A line for each design of the front. Lines that cross between two axes show a conflict."
        pictures.append(picture(partial(front_plots.parallel_axes, study, leading), "The front", caption, (5.2, 4)))
    for x, y in combinations(range(len(names)), 2) if len(names) <= _MOST_PAIRED_OBJECTIVES else ():
        draw = partial(front_plots.pair, study, confirmed, predicted, leading, x, y)
        pictures.append(
            picture(draw, f"{names[y]} against {names[x]}", "Runs far from the front are left out.", (5.2, 4))
        )
    if confirmed.trials:
        caption = "The volume that the confirmed runs dominate, up to a tenth beyond the front's ends."
        pictures.append(picture(partial(front_plots.hypervolume, study), "The hypervolume", caption, (5.2, 4)))
    yield Section("The front", pictures=pictures)
    yield Section("Its designs", tables=[_table(study, leading)])
    shown = study.space.inputs[:MOST_PANELS]
    draw = partial(front_plots.along_the_front, study, leading)
    panels = [picture(partial(draw, each), f"The front along {each.name}", size=PANEL) for each in shown]
    text = f"{names[0]} of the front's designs against each input. The ring marks the knee."
    yield Section("The inputs along the front", text, panels, is_compact=True)


def trade_off(study: Study) -> tuple[list[Finding], list[Section]]:
    """The confirmed front leads, unless the runs are noisy."""
    confirmed, predicted, noisy = confirmed_front(study.state), predicted_front(study.state), noise_remark(study.state)
    leading = predicted if noisy else confirmed
    if not leading.params:
        unlikely = Finding("The trade-off", "None yet: no design is likely to be feasible.", [], "bad")
        return [unlikely if confirmed.trials else study_verdict.no_design(study, "The trade-off")], []
    findings = [_extent(study, leading, noisy), _knee(study, leading)]
    findings += [_changes(study, leading)] if len(leading.params) > 1 else []
    return findings, list(_sections(study, confirmed, predicted, leading))
