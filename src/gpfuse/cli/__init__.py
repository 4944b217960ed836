"""The command line: arguments and printing. Numerical libraries are imported only once a command runs.

The commands are in `fitting` (fit, compare), `using` (predict, check, suggest), `analysing` (expect, sobol),
`studies` and `reporting`. They share `options`, and `names` and `choices` parse what is typed into those. `runs` turns
files into the runs of a fit, `predictions` applies a model to a table, and `console` holds messages and progress.
"""

import atexit
import gc
import io
import sys

import typer

from gpfuse.cli import analysing, fitting, reporting, studies, using
from gpfuse.cli.console import showing_warnings
from gpfuse.errors import InputError
from gpfuse.version import __version__

app = typer.Typer(
    help="Gaussian-process models from a few accurate runs and many cheap ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fitting.fit, using.predict, using.check, using.suggest, fitting.compare):
    app.command()(command)
app.command()(analysing.expect)
app.command()(analysing.sobol)
app.command("try")(studies.try_)
for study_command in (studies.run, studies.ask, studies.sample, studies.tell, studies.withdraw, studies.status):
    app.command()(study_command)
app.command()(reporting.report)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpfuse {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def main() -> None:
    """Run the command line. Bad input ends it with one sentence and exit status 1."""
    # Collecting garbage among the libraries' own objects, as they load and at the exit, is a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
    try:
        with showing_warnings():
            app()
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
