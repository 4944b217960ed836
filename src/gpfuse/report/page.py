"""The frame of every report: verdicts first, then sections of pictures and tables, in one offline file."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jinja2
from matplotlib import style
from matplotlib.figure import Figure

from gpfuse.files import replacing
from gpfuse.version import __version__

Tone = Literal["good", "caution", "bad", "neutral"]

# Text stays text, so that the browser can find letters that Matplotlib's font lacks. The salt fixes the ids.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "gpfuse", "font.sans-serif": ["DejaVu Sans", "Verdana"]}


class Finding(NamedTuple):
    question: str
    answer: str
    details: Sequence[str]
    tone: Tone


class Picture(NamedTuple):
    address: str
    description: str
    caption: str


class Table(NamedTuple):
    """With no `header`, the first cell of each row is its heading."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


class Section(NamedTuple):
    title: str
    text: str = ""
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    is_compact: bool = False
    """Whether its pictures are small ones, several to a row."""


class Chapter(NamedTuple):
    title: str
    findings: Sequence[Finding]
    sections: Sequence[Section]


def picture(
    draw: Callable[..., object], description: str, caption: str = "", size: tuple[float, float] = (4.6, 3.6)
) -> Picture:
    """What `draw(ax=...)` draws, whatever the user's Matplotlib style is. `size` is in inches."""
    stream = io.BytesIO()
    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        draw(ax=figure.add_subplot())
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Picture("data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode(), description, caption)


def write_page(path: str | os.PathLike[str], title: str, subtitle: str, chapters: Sequence[Chapter]) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gpfuse.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html")
    with replacing(path) as draft:
        text = page.render(title=title, subtitle=subtitle, chapters=chapters, version=__version__)
        draft.write_text(text, encoding="utf-8", errors="replace")
