"""The commands that work on a study file.

Each imports what it needs as it starts, so that `gpfuse --help` loads no numerical library.
"""

import math
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gpfuse.cli.console import require_output, say
from gpfuse.cli.options import OutFile, Sheet, text
from gpfuse.errors import InputError

StudyFile = Annotated[Path, Argument(help="The study's TOML file; its runs are kept beside it.")]


def try_(study_file: StudyFile) -> None:
    """Run each source of a study once, showing the command, folder, outputs and time. Nothing is recorded."""
    from gpfuse.cli.study_console import try_sources
    from gpfuse.cli.study_files import load
    from gpfuse.study.config import runner_from

    settings, study = load(study_file, with_runs=False)
    if not try_sources(study, runner_from(settings, study_file, study)):
        raise Exit(1)


def run(
    study_file: StudyFile,
    workers: Annotated[int | None, Option(help="Runs at once. Default: 1, or the cluster's threads.", min=1)] = None,
    scheduler: Annotated[str | None, text("Run on the Dask cluster with this scheduler.", "ADDRESS")] = None,
    budget: Annotated[float | None, text("The total cost, in place of the file's.", "COST")] = None,
) -> None:
    """Run a study until its budget is spent. Repeat the command to go on after an interruption."""
    from gpfuse.cli.study_console import live_progress, summary
    from gpfuse.cli.study_files import load
    from gpfuse.study.config import runner_from
    from gpfuse.study.executors import dask_executor

    settings, study = load(study_file)
    if budget is None:
        budget = settings.budget
    if budget is None:
        raise InputError(f"{study_file}: budget is missing; add the total cost at the top, as in budget = 25.")
    runner = runner_from(settings, study_file, study)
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
            study.run(runner, budget, stop_at=settings.stop_at, workers=workers, executor=executor, callback=show)
    except KeyboardInterrupt:
        say(f"\nInterrupted. Finished runs are saved in {study_file.with_suffix('.db')}; repeat the command to go on.")
        raise Exit(130) from None
    print(summary(study, budget))
    if not any(trial.state == "done" for trial in study.trials) and study.spent:
        raise InputError(f"No run succeeded; see the logs above, or look closer with: gpfuse try {study_file}")


def ask(
    study_file: StudyFile,
    count: Annotated[int, Option("--count", "-n", help="How many runs.", min=1)] = 1,
    out: OutFile = None,
) -> None:
    """Hand out a study's next runs as a table, with empty columns for their outputs."""
    from gpfuse.cli.predictions import write_blocks
    from gpfuse.cli.study_files import load
    from gpfuse.cli.study_sheets import blank_sheet

    require_output(out, [study_file, study_file.with_suffix(".db")])
    if out is not None and out.exists():
        raise InputError(f"{out} exists and may hold results; write to another file, or delete it.")
    settings, study = load(study_file)
    trials = []
    try:
        # The trials are committed only once their table is written, and the table stays only if they were.
        with study.transaction():
            trials = study.ask(count, settings.budget or math.inf)
            if trials or out is None:
                write_blocks([blank_sheet(study, trials)], out)
                sys.stdout.flush()
    except BaseException:
        if out is not None and trials and trials[0] not in study.trials:
            out.unlink(missing_ok=True)
        raise
    if len(trials) < count:
        say(f"Only {len(trials)} of {count} runs: {study.stop_reason}.")


def tell(
    study_file: StudyFile,
    results: Annotated[Path, Argument(help="The table from ask, filled in, or your own runs.")],
    sheet: Sheet = None,
) -> None:
    """Record results in a study: the whole table, or none of it. Telling twice is harmless."""
    from gpfuse.cli.study_files import load
    from gpfuse.cli.study_sheets import tell_sheet
    from gpfuse.tables import read_table

    told = tell_sheet(load(study_file)[1], read_table(results, sheet=sheet))
    fates = ", ".join(f"{count} {fate}" for fate, count in told.counts.items())
    say(f"{results}: {fates}.")
    if told.left_out:
        say(f"Not kept: {'; '.join(told.left_out)}.")


def status(
    study_file: StudyFile, csv: Annotated[bool, Option("--csv", help="Print every run as CSV.")] = False
) -> None:
    """Show a study's cost so far, its best run and its failures."""
    from gpfuse.cli.study_console import summary
    from gpfuse.cli.study_files import load

    settings, study = load(study_file, with_runs=study_file.with_suffix(".db").exists())
    if csv:
        from gpfuse.tables import write_csv

        write_csv(study.runs, sys.stdout)
    else:
        print(summary(study, settings.budget))
