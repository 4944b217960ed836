"""The command line: arguments and printing. Numerical libraries are imported only once a command runs."""

import atexit
import gc
import io
import sys

import typer

from gpfuse import __version__
from gpfuse.cli import analysing, fitting, reporting, studies, using
from gpfuse.errors import InputError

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
for study_command in (studies.run, studies.ask, studies.tell, studies.status):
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
    # Collecting garbage among the libraries' own objects, as they load and at the exit, is a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
    try:
        app()
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
