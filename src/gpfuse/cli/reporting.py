"""The command that writes a page to send on."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.options import text
from gpfuse.cli.using import open_model


def report(
    file: Annotated[Path, Argument(help="A model saved by fit, or a study's TOML file.")],
    out: Annotated[Path | None, Option("--out", "-o", help="Default: the file's name, ending in .html.")] = None,
    title: Annotated[str | None, text("The page's heading.")] = None,
) -> None:
    """Write one HTML page: how good a model is and where not to trust it, or what a study found."""
    from gpfuse.report.model_page import write_report

    out, runs = out or file.with_suffix(".html"), file.with_suffix(".db")
    subject: Any
    if file.suffix.lower() == ".toml":
        from gpfuse.cli import study_files

        require_output(out, [file, runs], is_table=False)
        settings, subject = study_files.load(file, with_runs=runs.exists())
        budget = settings.budget
    else:
        subject, budget = open_model(file), None
        require_output(out, [file], is_table=False)
    with showing_progress("Reporting"):
        write_report(subject, out, title=title, budget=budget)
    say(f"Wrote {out}.")
