"""The commands that work on a study file.

Each imports what it needs as it starts, so that `gpfuse --help` loads no numerical library.
"""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.options import OutFile, Sheet, text
from gpfuse.errors import InputError

if TYPE_CHECKING:
    from gpfuse.study.commands import Runner
    from gpfuse.study.study import Study
    from gpfuse.study.trial import Trial

StudyFile = Annotated[Path, Argument(help="The study's TOML file; its runs are kept beside it.")]
Workers = Annotated[int | None, Option(help="Runs at once. Default: 1, or the cluster's threads.", min=1)]
Scheduler = Annotated[str | None, text("Run on the Dask cluster with this scheduler.", "ADDRESS")]
FixedInputs = Annotated[list[str] | None, text("Values that some inputs must have in these runs.", "NAME=VALUE,…")]
SavedModel = Annotated[Path | None, text("Fit a model to the finished runs, and save it here.", "FILE")]
Note = Annotated[str | None, text("Why, to be kept with what is overwritten.")]


def try_(study_file: StudyFile) -> None:
    """Run each source of a study once, showing the command, folder, outputs and time. Nothing is recorded."""
    from gpfuse.cli.study_console import try_sources
    from gpfuse.cli.study_files import load
    from gpfuse.study.config import runner_from

    settings, study = load(study_file, with_runs=False)
    if not try_sources(study, runner_from(settings, study_file, study)):
        raise Exit(1)


def _own_files(study_file: Path) -> list[Path]:
    return [study_file, study_file.with_suffix(".db")]


def _save_model(study: "Study", path: Path | None) -> None:
    if path is not None:
        with showing_progress("Fitting"):
            study.model().save(path)
        say(f"Saved the model of {study.quantity} to {path}.")


def _carry_out(
    study_file: Path,
    study: "Study",
    runner: "Runner",
    budget: float | None,
    stop_at: float | None,
    workers: int | None,
    scheduler: str | None,
) -> None:
    from gpfuse.cli.study_console import live_progress, summary
    from gpfuse.study.executors import dask_executor

    executor = None
    try:
        with ExitStack() as stack:
            if scheduler:
                executor, threads = stack.enter_context(dask_executor(scheduler))
                workers = workers or threads
                if not workers:
                    raise InputError("The cluster has no worker yet; give --workers to start all the same.")
            say(f"Running {study_file}, with a folder for each run in {runner.root}. Ctrl-C saves and stops.")
            show = stack.enter_context(live_progress(study, budget))
            study.run(runner, budget, stop_at=stop_at, workers=workers, executor=executor, callback=show)
    except KeyboardInterrupt:
        say(f"\nInterrupted. Finished runs are saved in {study_file.with_suffix('.db')}; repeat the command to go on.")
        raise Exit(130) from None
    print(summary(study, budget))
    if not any(trial.state == "done" for trial in study.trials) and study.spent:
        raise InputError(f"No run succeeded; see the logs above, or look closer with: gpfuse try {study_file}")


def run(
    study_file: StudyFile,
    workers: Workers = None,
    scheduler: Scheduler = None,
    budget: Annotated[float | None, text("The total cost, in place of the file's.", "COST")] = None,
    save: SavedModel = None,
) -> None:
    """Run a study until its budget is spent. Repeat the command to go on after an interruption."""
    from gpfuse.cli.study_files import load
    from gpfuse.study.config import runner_from

    require_output(save, _own_files(study_file), is_table=False)
    settings, study = load(study_file)
    if budget is None:
        budget = settings.budget
    if budget is None:
        raise InputError(f"{study_file}: budget is missing; add the total cost at the top, as in budget = 25.")
    runner = runner_from(settings, study_file, study)
    _carry_out(study_file, study, runner, budget, settings.stop_at, workers, scheduler)
    _save_model(study, save)


def _require_new_sheet(out: Path | None, study_file: Path) -> None:
    require_output(out, _own_files(study_file))
    if out is not None and out.exists():
        raise InputError(f"{out} exists and may hold results; write to another file, or delete it.")


def _hand_out(study: "Study", choose: Callable[[], list["Trial"]], out: Path | None) -> list["Trial"]:
    """The trials are committed only once their table is written, and the table stays only if they were."""
    from gpfuse.cli.predictions import write_blocks
    from gpfuse.cli.study_sheets import blank_sheet

    trials = []
    try:
        with study.transaction():
            trials = choose()
            if trials or out is None:
                write_blocks([blank_sheet(study, trials)], out)
                sys.stdout.flush()
    except BaseException:
        if out is not None and trials and trials[0] not in study.trials:
            out.unlink(missing_ok=True)
        raise
    return trials


def ask(
    study_file: StudyFile,
    count: Annotated[int, Option("--count", "-n", help="How many runs.", min=1)] = 1,
    out: OutFile = None,
    fixed: FixedInputs = None,
) -> None:
    """Hand out a study's next runs as a table, with empty columns for their outputs."""
    from gpfuse.cli.study_files import load
    from gpfuse.cli.study_sheets import fixed_values

    _require_new_sheet(out, study_file)
    settings, study = load(study_file)
    values = fixed_values(study, fixed)
    trials = _hand_out(study, lambda: study.ask(count, settings.budget or math.inf, fixed=values), out)
    if len(trials) < count:
        say(f"Only {len(trials)} of {count} runs: {study.stop_reason}.")


def sample(
    study_file: StudyFile,
    count: Annotated[int, Option("--count", "-n", help="How many points.", min=1)],
    out: OutFile = None,
    run: Annotated[bool, Option("--run", help="Run the study's command on them.")] = False,
    source: Annotated[str | None, text("The source to use. Default: the target.", "LABEL")] = None,
    fixed: FixedInputs = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    save: SavedModel = None,
) -> None:
    """Spread runs evenly over a study's space, whatever its budget: as a table like ask's, or with --run at once."""
    from gpfuse.cli.names import matching
    from gpfuse.cli.study_files import load
    from gpfuse.cli.study_sheets import fixed_values
    from gpfuse.study.config import runner_from

    if run and out is not None:
        raise InputError("--out is for runs that you make yourself; leave out either it or --run.")
    if not run and (workers or scheduler or save):
        raise InputError("--workers, --scheduler and --save need --run.")
    _require_new_sheet(out, study_file)
    require_output(save, _own_files(study_file), is_table=False)
    settings, study = load(study_file)
    if source is not None and not settings.sources:
        raise InputError(f"{study_file} has no sources; leave out --source.")
    label = None if source is None else matching(source, settings.sources, "source")
    choose = partial(study.sample, count, label, fixed=fixed_values(study, fixed), queue=run)
    runner = runner_from(settings, study_file, study) if run else None
    if runner and study.has_waiting_runs:
        say("Going on with the runs that are waiting, and adding none.")
    elif (points := len(choose() if runner else _hand_out(study, choose, out)) // settings.replicates) < count:
        say(f"Only {points} of {count} points: {study.stop_reason}.")
    if runner and study.has_waiting_runs:
        _carry_out(study_file, study, runner, None, None, workers, scheduler)
    _save_model(study, save)


def tell(
    study_file: StudyFile,
    results: Annotated[Path, Argument(help="The table from ask, filled in, or your own runs.")],
    sheet: Sheet = None,
    replace: Annotated[bool, Option("--replace", help="Correct the runs whose results or settings differ.")] = False,
    note: Note = None,
) -> None:
    """Record results in a study: the whole table, or none of it. Telling twice is harmless."""
    from gpfuse.cli.study_files import load
    from gpfuse.cli.study_sheets import tell_sheet
    from gpfuse.tables import read_table

    told = tell_sheet(load(study_file)[1], read_table(results, sheet=sheet), replace, note)
    fates = ", ".join(f"{count} {fate}" for fate, count in told.counts.items())
    say(f"{results}: {fates}.")
    if told.moved:
        say(f"Run at other settings than asked: {'; '.join(told.moved)}.")
    if told.left_out:
        say(f"Not kept: {'; '.join(told.left_out)}.")


def withdraw(
    study_file: StudyFile,
    trials: Annotated[list[int], Argument(help="Their numbers.")],
    note: Note = None,
    undo: Annotated[bool, Option("--undo", help="Put withdrawn runs back.")] = False,
) -> None:
    """Take runs out of a study: spoilt ones, or those that will never be made. Its file keeps them."""
    from gpfuse.cli.study_files import load

    study = load(study_file)[1]
    with study.transaction():
        for number in dict.fromkeys(trials):
            if not undo:
                study.withdraw(number, note)
            elif number in study.state.log.withdrawn():
                study.tell(number, replace=True)
            else:
                raise InputError(f"Trial {number} is not withdrawn; see: gpfuse status {study_file} --revisions")
    say(f"{'Put back' if undo else 'Withdrawn'}: trial {', '.join(map(str, trials))}.")


def status(
    study_file: StudyFile,
    csv: Annotated[bool, Option("--csv", help="Print every run as CSV.")] = False,
    front: Annotated[bool, Option("--front", help="Print the runs that nothing beats, as CSV.")] = False,
    predicted: Annotated[bool, Option("--predicted-front", help="Print the model's front, as CSV.")] = False,
    revisions: Annotated[bool, Option("--revisions", help="Print what was corrected or withdrawn, as CSV.")] = False,
    save: SavedModel = None,
) -> None:
    """Show a study's cost so far, its best run or its front, and its failures."""
    from gpfuse.cli.study_console import summary
    from gpfuse.cli.study_files import load

    flags = {"--csv": csv, "--front": front, "--predicted-front": predicted, "--revisions": revisions}
    if len(tables := [flag for flag, is_given in flags.items() if is_given]) > 1:
        raise InputError(f"{' and '.join(tables)} each print a table; give one of them.")
    require_output(save, _own_files(study_file), is_table=False)
    settings, study = load(study_file, with_runs=study_file.with_suffix(".db").exists())
    if tables:
        from gpfuse.tables import write_csv

        if front or predicted:
            write_csv(study.front if front else study.predicted_front, sys.stdout)
        else:
            write_csv(study.revisions if revisions else study.runs, sys.stdout)
    else:
        print(summary(study, settings.budget))
    _save_model(study, save)
