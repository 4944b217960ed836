"""The command that writes a page to send on."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.options import text


def report(
    model_file: options.ModelFile,
    out: Annotated[Path | None, Option("--out", "-o", help="Default: the model's name, ending in .html.")] = None,
    title: Annotated[str | None, text("The page's heading.")] = None,
) -> None:
    """Write one HTML page that says how good a model is and where not to trust it."""
    from gpfuse import load, write_report

    model = load(model_file)
    out = out or model_file.with_suffix(".html")
    require_output(out, [model_file])
    with showing_progress("Reporting"):
        write_report(model, out, title=title)
    say(f"Wrote {out}.")
