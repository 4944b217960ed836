"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def text(help: str, metavar: str = "TEXT") -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


Files = Annotated[list[str], Argument(help="Tables of runs; write label=file to give each source its own file.")]
ModelFile = Annotated[Path, Argument(help="A model saved by fit.")]
Inputs = Annotated[str | None, text("The input columns. Default: all that have no other role.", "A,B")]
Output = Annotated[str | None, text("The output column or columns. Default: the last.", "A,B")]
Categorical = Annotated[str | None, text("Columns of numbers that are codes for categories.", "A,B")]
Rename = Annotated[str | None, text("Give columns other names, to match files that differ.", "OLD=NEW,…")]
Sheet = Annotated[str | None, text("The sheet to read, if a workbook has several.", "NAME")]
Noise = Annotated[
    list[str] | None,
    text("auto, a known standard deviation (0: exact), varying or arma(P,Q). Repeat as source=value.", "VALUE"),
]
Seed = Annotated[int, Option(help="Seeds every random choice.", min=0)]
OutFile = Annotated[
    Path | None, Option("--out", "-o", help="Write CSV, .xlsx or .parquet here, not to stdout.", show_default=False)
]
