"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option
from typer.models import OptionInfo


def text(help: str, metavar: str = "TEXT") -> OptionInfo:
    """An option whose help shows no default, as its text says what happens without it."""
    return Option(help=help, metavar=metavar, show_default=False)


Files = Annotated[list[str], Argument(help="Tables of runs; write label=file to give each source its own file.")]
ModelFile = Annotated[Path, Argument(help="A model saved by fit.")]
Inputs = Annotated[list[str] | None, text("The input columns. Needed unless only one is left.", "A,B")]
Output = Annotated[list[str] | None, text("The output columns. Needed unless only one is left.", "A,B")]
Categorical = Annotated[list[str] | None, text("Columns of numbers that are codes for categories.", "A,B")]
Rename = Annotated[list[str] | None, text("Give columns other names, to match files that differ.", "OLD=NEW,…")]
Sheet = Annotated[str | None, text("The sheet to read, if a workbook has several.", "NAME")]
Sheets = Annotated[
    list[str] | None,
    text("The sheet to read, if a workbook has several. Repeat it for each file, or as label=sheet.", "NAME"),
]
Source = Annotated[str | None, text("Answer for this source, not the target.", "LABEL")]
Noise = Annotated[
    list[str] | None,
    text("auto, a standard deviation (0: exact), varying, student-t or arma(P,Q). Repeat as source=value.", "VALUE"),
]
Device = Annotated[str, Option(help="cpu, or cuda for the exact solver on an NVIDIA card.")]
Seed = Annotated[int, Option(help="Seeds every random choice.", min=0)]
OutFile = Annotated[
    Path | None, Option("--out", "-o", help="Write CSV, .xlsx or .parquet here, not to stdout.", show_default=False)
]
