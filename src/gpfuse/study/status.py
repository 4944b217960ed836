"""How a study is doing, as labelled lines for a terminal or a notebook."""

from collections import Counter

from gpfuse.study import front_views
from gpfuse.study.answers import NoisyAnswer, noisy_answer
from gpfuse.study.state import StudyState
from gpfuse.study.trial import DONE, FAILED, PENDING, Trial
from gpfuse.study.views import describe, describe_revisions, on_source, show_values, spent_text, with_interval

_SHOWN_FAILURES, _SHOWN_REVISIONS = 5, 3


def _noisy_answer(state: StudyState, answer: NoisyAnswer) -> list[tuple[str, str]]:
    if (predicted := answer.predicted) is None:
        rows = [("Best", f"none yet: {answer.obstacle}")]
    else:
        rows = [("Best", f"{state.quantity} = {with_interval(predicted)}, by the model, as {answer.cause}")]
        rows.append(("", show_values(state.space.applying(predicted.params))))
        rows += [("", f"{name} = {with_interval(each)}") for name, each in answer.outputs.items()]
        rows += [("", remark) for remark in answer.remarks]
    if (best := state.best()) and not answer.is_only(best):
        rows.append(("Best run", f"{state.quantity} = {best.value:.6g} in trial {best.number}, which may be luck"))
    return rows


def _answer(state: StudyState, trials: list[Trial]) -> list[tuple[str, str]]:
    if answer := noisy_answer(state):
        return _noisy_answer(state, answer)
    rows = []
    if state.uncertainty:
        rows.append(("Uncertain", f"{', '.join(state.uncertainty.names)}; no single run confirms the answer"))
    elif best := state.best():
        rows.append(("Best", f"{state.quantity} = {best.value:.6g}, confirmed by trial {best.number}"))
        rows += [("", show_values(state.space.applying(best.params))), ("", show_values(best.outputs))]
    else:
        rows.append(("Best", "no feasible run on the target yet"))
    if predicted := state.predicted_best(trials):
        rows.append(("Predicted", f"{state.quantity} = {with_interval(predicted)}"))
        rows.append(("", show_values(state.space.applying(predicted.params))))
    return rows


def facts(state: StudyState, budget: float | None = None) -> list[tuple[str, str]]:
    """How the study is doing, as labelled lines: its cost, its runs, its answer and the latest failures."""
    trials = state.trials()
    reason = state.stop_reason()
    rows = [("Spent", spent_text(state, budget) + (f" ({reason})" if reason else ""))]
    for source in state.sources.costs(trials):
        states = Counter(trial.state for trial in trials if trial.source == source)
        counts = ", ".join(f"{states[each]} {each}" for each in (DONE, FAILED, PENDING))
        rows.append(("Runs", counts + on_source(source)))
    if not state.goal.learns:
        if outside := int((~state.inside(trials)).sum()):
            rows.append(("Outside", f"{outside} of them, which inform the model and are never the answer"))
        rows += front_views.answer(state) if state.goal.is_trade_off else _answer(state, trials)
    revisions = describe_revisions(state)
    if len(revisions) > _SHOWN_REVISIONS:
        rows.append(("Revised", f"{len(revisions)} times in all; the latest are"))
    rows += [("Revised", line) for line in revisions[-_SHOWN_REVISIONS:]]
    failed = [trial for trial in trials if trial.state == FAILED]
    return rows + [("Failure", describe(state, trial)) for trial in failed[-_SHOWN_FAILURES:]]
