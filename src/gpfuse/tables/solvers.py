"""The whitespace tables that solvers write: XFOIL, OpenFOAM, Tecplot and plain Fortran output."""

import re
from pathlib import Path

from gpfuse.errors import InputError
from gpfuse.tables.assembly import assemble
from gpfuse.tables.cells import is_number
from gpfuse.tables.header import Row, find_header
from gpfuse.tables.table import Table

# A quoted text, or a word with its unit, as in: alpha (deg)
WORD = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^\s)\]]*[)\]])?)')
RULE = re.compile(r"[-=\s]*(?:---|===)[-=\s]*")
FOAM_VECTOR = re.compile(r"^ *\d[-+.\de]*[ \t]+\(+[-+.\de]+ [-+.\de]+ [-+.\de]+\)", re.MULTILINE)

TECPLOT_VARIABLES = re.compile(r"^[ \t]*variables[ \t]*=", re.IGNORECASE | re.MULTILINE)
TECPLOT_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,]+)""")
TECPLOT_RECORD = re.compile(r"(?:zone|text|geometry|\w*auxdata)\b|[a-z]\w*\s*=", re.IGNORECASE)
ZONE_TITLE = re.compile(rf"\bt\s*=\s*(?:{TECPLOT_WORD.pattern})", re.IGNORECASE)
NOT_POINT_DATA = re.compile(r"\b(?:f|datapacking|zonetype)\s*=\s*(?:block|fe)", re.IGNORECASE)


def _words(pattern: re.Pattern[str], text: str) -> list[str]:
    return ["".join(groups).strip() for groups in pattern.findall(text)]


def whitespace_rows(text: str) -> list[Row]:
    """The rows, without rules and without comments other than one that is the header."""
    if FOAM_VECTOR.search(text[:100_000]):
        text = text.replace("(", " ").replace(")", " ")
    rows = []
    for line, content in enumerate(text.split("\n"), start=1):
        content = re.sub(r"^\s*#[#\s]*", "#", content)
        content = content.replace("Top Xtr", "Top_Xtr").replace("Bot Xtr", "Bot_Xtr")  # Older XFOIL.
        cells = _words(WORD, content)
        if any(cells) and cells != ["#"] and not RULE.fullmatch(content.lstrip("#")):
            rows.append(Row(line, cells))
    header = find_header(rows)
    return [row for index, row in enumerate(rows) if index == header or not row.is_comment]


def read_tecplot(path: Path, text: str) -> Table:
    """Point data. A file with zones gains a `zone` column that holds their titles."""
    header = Row(0, [])
    body: list[tuple[Row, str]] = []
    zones: list[str] = []
    for line, content in enumerate(map(str.strip, text.split("\n")), start=1):
        if not content or content.startswith("#"):
            continue
        if TECPLOT_VARIABLES.match(content):
            names = _words(TECPLOT_WORD, content.split("=", 1)[1])
            if header.line and names != header.cells:
                raise InputError(f"{path}, line {line}: the variables change; keep one table in a file.")
            header = Row(line, names)
        elif TECPLOT_RECORD.match(content):
            if NOT_POINT_DATA.search(content):
                raise InputError(f"{path}, line {line}: export this zone as ordered data with POINT packing.")
            if content.lower().startswith("zone") and not content.lower().startswith("zonetype"):
                zones.append(str(len(zones) + 1))
            if zones and (title := ZONE_TITLE.search(content)) and not content.lower().startswith("text"):
                zones[-1] = "".join(title.groups("")).strip() or zones[-1]
        elif header.line:
            cells = _words(TECPLOT_WORD, content)
            if not body and not zones and not any(map(is_number, cells)):
                header.cells.extend(cells)  # The names may run over several lines.
            else:
                body.append((Row(line, cells), zones[-1] if zones else ""))
    for row, _ in body:
        if len(row.cells) != len(header.cells):
            raise InputError(
                f"{path}, line {row.line}: the row has {len(row.cells)} value(s) for {len(header.cells)} "
                "variables; write one whole point on each line."
            )
    if zones and "zone" not in header.cells:
        header.cells.append("zone")
        for row, zone in body:
            row.cells.append(zone)
    return assemble(path, header, [row for row, _ in body])
