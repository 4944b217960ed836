"""From a study file to the study that it describes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Dimension, Integer, Ordered, Real, from_choices
from gpfuse.study.commands import Command, Runner
from gpfuse.study.settings import CommandSettings, InputSettings, Settings, did_you_mean
from gpfuse.study.study import Study

# From a table's path, the columns to take and the sheet, to a DataFrame.
CandidateReader = Callable[[Path, list[str] | None, str | None], Any]


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Say where in the user's files an error of this block comes from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _dimension(name: str, given: InputSettings) -> Dimension:
    with blaming(f"inputs.{name}"):
        if given.low is not None and given.high is not None:
            kind = Integer if given.integer else Real
            return kind(given.low, given.high, given.log, step=given.step, periodic=given.periodic, when=given.when)
        choices, log = given.choices or [], given.log if "log" in given.model_fields_set else None
        if given.ordered or log is not None:
            return Ordered(choices, log, when=given.when)
        return from_choices(choices, given.when) if given.ordered is None else Category(choices, when=given.when)


def _distribution(name: str, typed: str | float, settings: Settings) -> Any:
    from gpfuse.analysis.notation import parse_distribution, parse_weights  # scipy.stats is slow to import

    with blaming(f"uncertain.{name}"):
        if settings.candidates:
            raise InputError("this does not go with a table of candidates; give [inputs] with bounds.")
        if name not in settings.inputs:
            raise InputError(f"there is no such input; {did_you_mean(name, settings.inputs)}")
        text = typed if isinstance(typed, str) else f"{typed:.15g}"
        return (parse_weights if settings.inputs[name].choices else parse_distribution)(text)


def study_from(settings: Settings, path: Path, log: Path | None, read_candidates: CandidateReader) -> Study:
    """The study that the file at `path` describes, with its runs in `log`, or in memory if that is None."""
    with blaming(path):
        inputs: Any = {name: _dimension(name, given) for name, given in settings.inputs.items()}
        if settings.candidates:
            inputs = read_candidates(path.parent / settings.candidates, settings.columns, settings.sheet)
        sources = {label: source.cost for label, source in settings.sources.items()}
        shared = {"minimize", "maximize", "learn", "constraints", "acquisition", "noise", "first_runs", "replicates"}
        options = settings.model_dump(include=shared | {"statistic", "level", "limit"})
        uncertain = {name: _distribution(name, typed, settings) for name, typed in settings.uncertain.items()}
        return Study(inputs, sources, settings.target, log, settings.seed, uncertain=uncertain or None, **options)


def runner_from(settings: Settings, path: Path, study: Study) -> Runner:
    """The commands of the file at `path`. The keys at its top are each source's defaults."""
    here = path.absolute().parent
    commands = {}
    sources: dict[Any, CommandSettings] = {**settings.sources} or {None: settings}
    for label, own in sources.items():
        merged = CommandSettings(
            command=own.command or settings.command,
            timeout=own.timeout or settings.timeout,
            env=settings.env | own.env,
            templates=settings.templates | own.templates,
        )
        with blaming(path if label is None else f"{path}: sources.{label}"):
            commands[label] = Command(merged, here, study.space.dimensions)
    return Runner(commands, study.goal.needs, here / f"{path.stem}.runs")
