"""A study's verdict in plain words: the best design, why it stopped, and where and why runs failed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

from gpfuse.intervals import Z95
from gpfuse.report.page import Finding
from gpfuse.report.wording import counted, listed, number, plus_minus
from gpfuse.search.dimensions import Category
from gpfuse.search.expressions import Equality, Expression
from gpfuse.study.answers import NoisyAnswer
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, FAILED, PENDING, Prediction, Trial

_MOST_NAMED_INPUTS, _MOST_REASONS, _LONGEST_REASON = 6, 3, 200
# Failures have a place of their own if at most this share of the other runs lie there.
_SHARED_GROUND = 0.25


def cell(value: Any) -> str:
    return number(value, 5) if isinstance(value, float) else str(value)


def assignments(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{cell(value)}" for name, value in params.items())


def _interval(predicted: Prediction) -> str:
    return f"{plus_minus(predicted.value, Z95 * predicted.std)} (95%)"


def design(study: Study, params: Mapping[str, Any]) -> str:
    params = study.space.applying(params)
    return "the inputs in the table below" if len(params) > _MOST_NAMED_INPUTS else assignments(params)


def margins(study: Study, trial: Trial) -> Iterator[str]:
    for rule in (*study.goal.limits, *study.goal.allowed):
        if isinstance(rule, Expression) and not isinstance(rule, Equality):
            margin = float(rule({**trial.outputs, **trial.params}))
            state = "holds with a margin of" if margin >= 0 else "is missed by"
            yield f"{rule.text} {state} {number(abs(margin), 3)}."


def best_design(study: Study) -> Finding:
    """The best confirmed run, with its margins."""
    question = "The best design"
    whose = "" if study.target is None else f" on {study.target}"
    if best := study.best:
        answer = f"{study.quantity} = {cell(best.value)}, confirmed by trial {best.number}{whose}."
        return Finding(question, answer, [f"It has {design(study, best.params)}.", *margins(study, best)], "good")
    return no_design(study, question)


def no_design(study: Study, question: str) -> Finding:
    """Why no run is an answer, with the one that came closest to the constraints."""
    whose = "" if study.target is None else f" on {study.target}"
    done = [trial for trial in study.trials if trial.state == DONE and trial.source == study.target]
    if not done:
        return Finding(question, f"None yet: no run{whose} has given a result.", [], "bad")
    done = list(compress(done, study.state.inside(done)))
    if not done:
        return Finding(question, f"None yet: every finished run{whose} lies outside the space.", [], "bad")
    closest = max(done, key=lambda trial: min(study.goal.margins(trial)))
    details = [
        f"Trial {closest.number} came closest, with {design(study, closest.params)}.",
        *margins(study, closest),
    ]
    return Finding(question, f"None: no run{whose} meets the constraints.", details, "bad")


def noisy_design(study: Study, answer: NoisyAnswer) -> Finding:
    """The model's answer. No run confirms it, and the best one is only mentioned."""
    question, details = "The best design", []
    if (best := study.best) and not answer.is_only(best):
        details.append(f"The best single run, trial {best.number}, gave {cell(best.value)}, which may be luck.")
    if (predicted := answer.predicted) is None:
        return Finding(question, f"None yet: {answer.obstacle}.", details, "bad")
    own = [f"It has {design(study, predicted.params)}."]
    own += [f"There, {name} = {_interval(each)}." for name, each in answer.outputs.items()]
    own += [f"{remark[0].upper()}{remark[1:]}." for remark in answer.remarks]
    headline = f"{study.quantity} = {_interval(predicted)}, by the model, as {answer.cause}."
    return Finding(question, headline, own + details, "neutral" if answer.is_likely_feasible else "caution")


def predicted_design(study: Study, predicted: Prediction | None) -> Finding:
    """The model's favourite design, and whether a run confirms it."""
    question = "The best robust design" if study.uncertainty else "The predicted best"
    if predicted is None:
        return Finding(question, "None yet: it takes two finished runs on the target, and one in the space.", [], "bad")
    answer = f"{study.quantity} = {_interval(predicted)}."
    details = [f"It has {design(study, predicted.params)}."]
    if study.uncertainty:
        over = listed(study.uncertainty.names)
        details.append(f"This is the model's estimate over the uncertain {over}; no single run can confirm it.")
    elif (best := study.best) and all(cell(best.params[name]) == cell(x) for name, x in predicted.params.items()):
        details = ["Of the designs that were run, the model also favours the confirmed one."]
    else:
        details.append(
            "The model favours this design among those run on any source; confirm it with a run on the target."
        )
    return Finding(question, answer, details, "neutral")


def stopping(study: Study, budget: float | None) -> Finding:
    """Why the study stopped, and what it spent."""
    states = Counter(trial.state for trial in study.trials)
    idle = "It has not finished: it is under way or was interrupted." if states else "It has not started."
    answer = f"{reason.capitalize()}." if (reason := study.stop_reason) else idle
    spent = number(study.spent, 6) + (f" of its budget of {number(budget, 6)}" if budget else "")
    details = [f"It spent {spent} on {counted(states[DONE] + states[FAILED], 'run')}."] if states else []
    if states[PENDING]:
        details.append(f"Still pending: {counted(states[PENDING], 'run')}.")
    return Finding("Why did it stop?", answer, details, "neutral" if reason else "caution")


def _failing_ground(study: Study, failed: list[Trial], done: list[Trial]) -> str:
    """The one input whose values tell the failures best from the rest."""
    options = []
    for name, kind in study.space.dimensions.items():
        values, others = ([trial.params[name] for trial in trials] for trials in (failed, done))
        if isinstance(kind, Category):
            where = " or ".join(sorted(set(map(str, values))))
            gaps = [float(other not in values) for other in others]
        else:
            low, high = min(values), max(values)
            where = " to ".join(dict.fromkeys(map(number, (low, high))))
            gaps = [max(low - other, other - high, 0) / (kind.high - kind.low) for other in others]
        options.append((gaps.count(0), -min(gaps), f"{name} = {where}"))
    inside, _, where = min(options)
    if inside > _SHARED_GROUND * len(done):
        return "No one input clearly sets them apart from the runs that worked."
    return f"All have {where}, against {inside or 'none'} of the {counted(len(done), 'run')} that worked."


def failures(study: Study) -> Finding:
    """How many runs failed, where, and for which reasons."""
    question = "Did runs fail?"
    trials = study.trials
    failed, done = ([trial for trial in trials if trial.state == state] for state in (FAILED, DONE))
    if not failed:
        return Finding(question, "No.", [], "good" if done else "neutral")
    reasons = Counter(str(trial.reason)[:_LONGEST_REASON] for trial in failed)
    details = [f"{counted(count, 'run')}: {reason}" for reason, count in reasons.most_common(_MOST_REASONS)]
    if len(reasons) > _MOST_REASONS:
        details.append(f"And {counted(len(reasons) - _MOST_REASONS, 'other reason')}.")
    if not done:
        return Finding(question, "Yes, every one.", details, "bad")
    if len(failed) > 1:
        details.insert(0, _failing_ground(study, failed, done))
    return Finding(question, f"Yes, {len(failed):,} of {len(failed) + len(done):,}.", details, "caution")
