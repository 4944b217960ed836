"""The tables that solvers write: columns set apart by spaces, and Tecplot's point data.

Values split at spaces, but names may hold spaces themselves. So the data come first, and a line of names is split
in the way that gives one name for each of their fields.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from gpfuse.errors import InputError
from gpfuse.tables.cells import SPREADSHEET_ERROR, is_missing, is_number, to_number
from gpfuse.tables.layout import SAMPLE_ROWS, Layout, Row, assemble, find_layout, is_rule, typical_rows
from gpfuse.tables.table import Table, log

# So many rows show whether the columns are aligned.
_EXAMPLE_ROWS = 10

_COMMENT_MARK = re.compile(r"\s*+(?:#[#\s]*+|%%*+\s++|%(?!.*\s%))")  # In "%C %Mn", the signs belong to the names.
_VALUE = re.compile(r'"([^"]*+)"|(\S++)')
# A quoted text, or a word with what belongs to it: alpha (deg), forces(pressure viscous), T (K) @ t=5
_NAME = re.compile(
    r'"([^"]*+)"|((?:[^\s(]++\([^()]*+\)(?!\S)|\S++)(?: [(\[][^\s)\]]*+[)\]](?!\S))?(?: @ \S++(?:(?<=,) \S++)*+)?)'
)
_BRACKETED_LIST = re.compile(r'\((".*")\)')
_WIDE_GAP = re.compile(r"\s{2,}+|\t")
_GROUP_OF_NAMES = re.compile(r"([^()]++)\(([^()\s]++(?: [^()\s]++)++)\)")
_XFOIL_NAME = re.compile(r"\b(Top|Bot) Xtr\b")  # They stand one space apart, as the words in them do.

_VECTOR = r"\([ \t]*+(?:[-+]?(?:[.\d][-+.\deE]*+|nan|inf)[ \t]*+){2,}+\)"
_ROW_WITH_VECTOR = re.compile(rf"^ *+[-+.\d][^,;\n(]*+(?:\([^,;\n(]*+)*?(?<=[\s(]){_VECTOR}", re.MULTILINE)
_FIELD = re.compile(rf'({_VECTOR})|"[^"]*+"|[^\s()]\S*+')
_COMPONENTS = {
    2: ["x", "y"],
    3: ["x", "y", "z"],
    6: ["xx", "xy", "xz", "yy", "yz", "zz"],
    9: ["xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"],
}

_TECPLOT_VARIABLES = re.compile(r"^[ \t]*+variables[ \t]*+=", re.IGNORECASE | re.MULTILINE)
_TECPLOT_WORD = re.compile(r""""([^"]*+)"|'([^']*+)'|([^\s,]++)""")
_TECPLOT_RECORD = re.compile(r"(?:zone|text|geometry|(?:dataset|var)?auxdata)\b|[a-z]\w*+\s*+=", re.IGNORECASE)
_TECPLOT_SETTING = re.compile(rf"\b(\w++)\s*+=\s*+(?:{_TECPLOT_WORD.pattern})")


def _words(pattern: re.Pattern[str], text: str) -> list[str]:
    return ["".join(groups).strip() for groups in pattern.findall(text)]


def has_vectors(head: str) -> bool:
    """Whether some row of numbers holds a vector, such as (1 0 0)."""
    return bool(_ROW_WITH_VECTOR.search(head))


def _fields(content: str) -> list[list[str]]:
    """The fields of a row: each is one value, or the components of one vector."""
    return [match[0][1:-1].split() if match[1] else [match[0].strip('"')] for match in _FIELD.finditer(content)]


def _unmarked(content: str) -> tuple[str, bool]:
    """The line with spaces in place of its comment mark, and whether it had one."""
    mark = _COMMENT_MARK.match(content)
    if mark is None or SPREADSHEET_ERROR.match(content.lstrip()):
        return content, False
    return " " * mark.end() + content[mark.end() :], True


def _split_by_alignment(content: str, guides: list[str]) -> list[str]:
    """The names that start, or that end, exactly where the fields of all the guiding lines do."""
    words = [match.span() for match in _VALUE.finditer(content)]
    found = set()
    for side, inner_fields in [(0, slice(1, None)), (1, slice(None, -1))]:
        edges = {tuple(match.span()[side] for match in _VALUE.finditer(guide))[inner_fields] for guide in guides}
        cuts = edges.pop()
        if cuts and not edges and {word[side] for word in words}.issuperset(cuts):
            names = tuple(content[start:end].strip() for start, end in zip([0, *cuts], [*cuts, None], strict=True))
            if all(names) and not any(map(_WIDE_GAP.search, names)):
                found.add(names)
    return list(found.pop()) if len(found) == 1 else []


def _splits(content: str, guides: list[str]) -> Iterator[list[str]]:
    """The ways to split a line of names, the surest first."""
    text = content.strip()
    if '"' not in text:
        yield [name.strip() for name in text.split("\t") if name.strip()]
        yield _WIDE_GAP.split(text)
    yield _words(_NAME, text)
    if '"' not in text:
        yield _split_by_alignment(content, guides)
    if all(word[0] in "([-" for word in text.split()):  # A row of units.
        yield text.split()


def _ungrouped(names: list[str]) -> list[str]:
    """The names with forces(pressure viscous) written out as forces_pressure and forces_viscous."""
    result = []
    for name in names:
        if group := _GROUP_OF_NAMES.fullmatch(name):
            result += [f"{group[1].strip()}_{member.strip(',')}" for member in group[2].split()]
        else:
            result.append(name)
    return result


def _with_components(names: list[str], sizes: list[int]) -> list[str]:
    """A name for each value, where a vector U becomes U_x, U_y and U_z."""
    result = []
    for name, size in zip(names, sizes, strict=True):
        if size == 1:
            result.append(name)
        else:
            result += [f"{name}_{component}" for component in _COMPONENTS.get(size, range(1, size + 1))]
    return result


def _names(content: str, sizes: list[int], guides: list[str]) -> list[str]:
    """The names on a line, one for each value of fields of these sizes if the line can be split so."""
    content = _XFOIL_NAME.sub(r"\1_Xtr", content)
    is_flat = max(sizes) == 1
    # The header may name the components itself, in brackets like the data's: Time (Fx Fy Fz).
    groups = re.findall(r"(?<!\S)\(++([^()]*+)\)", content)
    if not is_flat and [len(group.split()) for group in groups] == [size for size in sizes if size > 1]:
        return content.replace("(", " ").replace(")", " ").split()
    for names in _splits(content, guides):
        if not is_flat and len(names) != len(sizes):
            names = _ungrouped(names)
        if len(names) == len(sizes):
            return _with_components(names, sizes)
    return _words(_NAME, content)


def _column_rules(text: str) -> dict[int, str]:
    """The rules near the top that are drawn in a piece for each column, by the number of the line above."""
    lines = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    contents = [_unmarked(content)[0] for content in lines]
    return {above: content for above, content in enumerate(contents) if is_rule(content) and len(content.split()) > 1}


def spaced_rows(text: str) -> list[Row]:
    """The rows of a table whose columns are set apart by spaces. Each comment starts with "# "."""
    lines = text.split("\n")
    vectors = has_vectors("\n".join(lines[:SAMPLE_ROWS]))
    rows = []
    for line, content in enumerate(lines, start=1):
        content, is_comment = _unmarked(content)
        cells = _values(content, vectors)
        if any(cells) and not is_rule(content):
            rows.append(_row(line, cells, is_comment))
    typical = typical_rows(rows[:SAMPLE_ROWS])
    if not typical:
        return rows

    examples = [lines[row.line - 1] for row in typical[-_EXAMPLE_ROWS:]]
    sizes = [len(values) for values in _fields(examples[-1])] if vectors else [1] * len(typical[-1].cells)
    rules = _column_rules(text)
    result: list[Row] = []
    for row in rows:
        if _holds_values(row):
            result.append(row)
            continue
        content, is_comment = _unmarked(lines[row.line - 1])
        if listed := _BRACKETED_LIST.fullmatch(content.strip()):
            content = listed[1]
            if not any(map(_holds_values, result)):
                result.clear()  # It is the header, and whatever stands above it is a title.
        if rule := rules.get(row.line):  # It tells how many names there are, whatever the data have.
            names = _names(content, [1] * len(rule.split()), [rule])
        else:
            names = _names(content, sizes or [1], examples)
        if is_comment and len(names) == 1 and result and _numbers_the_columns(result[-1]):
            result[-1].cells[0] = "# " + names[0]
        elif any(names):
            result.append(_row(row.line, names, is_comment))
    return result


def _values(content: str, vectors: bool) -> list[str]:
    """The cells of a line, split as data are."""
    if vectors:
        return [value for values in _fields(content) for value in values]
    return _words(_VALUE, content) if '"' in content else content.split()


def _row(line: int, cells: list[str], is_comment: bool) -> Row:
    return Row(line, ["# " + cells[0], *cells[1:]] if is_comment else cells)


def _holds_values(row: Row) -> bool:
    """Whether the row is to be split as data are, and not as names."""
    if is_number(row.cells[0]):
        return True
    values = sum(is_number(cell) or (is_missing(cell) and cell != "-") for cell in row.cells)
    return 2 * values >= len(row.cells) and not row.is_comment


def _numbers_the_columns(row: Row) -> bool:
    """Whether the row is like `# Probe 0 1 2`, which leaves it to the next line to name the first column."""
    return row.is_comment and len(row.cells) > 1 and all(cell.partition("_")[0].isdigit() for cell in row.cells[1:])


def read_spaced(path: Path, text: str) -> Table:
    """The table in a text whose columns are set apart by spaces."""
    # Here a comment mark always starts a comment, so a run that has one must not pass for a labelled row.
    rows = spaced_rows(text)
    first_values = next((row.line for row in rows if not row.is_comment and is_number(row.cells[-1])), 0)
    rows = [row for row in rows if row.line < first_values or not (row.is_comment and row.has_number)]
    layout = find_layout(path, rows)
    if rule := _column_rules(text).get(layout.header.line):
        if len(rule.split()) != len(layout.header.cells):
            raise InputError(
                f"{path}, line {layout.header.line}: the words do not make the {len(rule.split())} names that are "
                "underlined; put two spaces between names."
            )
        layout = _without_padding(path, layout)
    return assemble(path, layout)


def _without_padding(path: Path, layout: Layout) -> Layout:
    """Without the unnamed columns of zeros that some programs put between the named ones.

    Only one block of two or more such columns shows where the surplus is. Anything else is left to be refused.
    """
    header, units, body = layout
    lengths = {len(row.cells) for row in body}
    surplus = max(lengths, default=0) - len(header.cells)
    if len(lengths) != 1 or surplus < 2:
        return layout
    is_zero = [all(to_number(row.cells[at]) == 0 for row in body) for at in range(max(lengths))]
    blocks = [list(block) for zero, block in groupby(range(len(is_zero)), is_zero.__getitem__) if zero]
    ends = [block[-1] + 1 for block in blocks if len(block) >= surplus]
    if len(ends) != 1:
        return layout
    start, end = ends[0] - surplus, ends[0]
    log.warning(f"{path}: left out columns {start + 1} to {end}, which hold only zeros and have no names.")
    return Layout(header, units, [Row(row.line, row.cells[:start] + row.cells[end:]) for row in body])


def is_tecplot(head: str) -> bool:
    """Whether the first lines of a file declare Tecplot's variables."""
    return bool(_TECPLOT_VARIABLES.search(head))


@dataclass
class _Zone:
    """A zone of a Tecplot file. The lines of values before any ZONE record make one too."""

    line: int
    settings: dict[str, str] = field(default_factory=dict)  # By their names in lower case.
    rows: list[Row] = field(default_factory=list)

    @property
    def packing(self) -> str:
        return self.settings.get("datapacking", self.settings.get("f", "")).lower()

    @property
    def stated_points(self) -> float | None:
        sizes = [to_number(self.settings[axis]) for axis in "ijk" if axis in self.settings]
        return math.prod(sizes) if sizes else None


def read_tecplot(path: Path, text: str) -> Table:
    """The point data in a Tecplot file. A file with zones gains a column `zone`, of their titles or numbers."""
    header, zones = _tecplot_records(path, text)
    names_zones = len(zones) > 1 and "zone" not in header.cells
    body = []
    for number, zone in enumerate(zones):
        title = [zone.settings.get("t") or (str(number) if number else "")] if names_zones else []
        body += [Row(point.line, point.cells + title) for point in _points(path, zone, len(header.cells))]
    if names_zones:
        header.cells.append("zone")
    return assemble(path, Layout(header, [], body))


def _tecplot_records(path: Path, text: str) -> tuple[Row, list[_Zone]]:
    header = Row(0, [])
    zones = [_Zone(0)]
    for line, content in enumerate(text.split("\n"), start=1):
        content = content.strip().removesuffix("\\")  # A backslash continues the line.
        if not content or content.startswith("#"):
            continue
        zone = zones[-1]
        if _TECPLOT_VARIABLES.match(content):
            names = _words(_TECPLOT_WORD, content.split("=", 1)[1])
            if header.line and names != header.cells:
                raise InputError(f"{path}, line {line}: the variables change; keep one table in a file.")
            header = Row(line, names)
        elif record := _TECPLOT_RECORD.match(content):
            kind = record[0].lower()
            if kind == "zone":
                zones.append(zone := _Zone(line))
            if kind not in ("text", "geometry"):
                for name, *value in _TECPLOT_SETTING.findall(content):
                    zone.settings[name.lower()] = "".join(value).strip()
            if zone.packing.startswith(("block", "fe")) or zone.settings.get("zonetype", "").lower().startswith("fe"):
                raise InputError(f"{path}, line {line}: export this zone as ordered data with POINT packing.")
        elif header.line:
            row = Row(line, _words(_TECPLOT_WORD, content))
            if len(zones) == 1 and not zone.rows and not row.has_number:
                header.cells.extend(row.cells)  # The names may run over several lines.
            elif row.cells:
                zone.rows.append(row)
    return header, zones


def _points(path: Path, zone: _Zone, variables: int) -> list[Row]:
    """The zone's points. One may run over several lines, if every point does so in the same way."""
    pattern: list[int] = []
    for row in zone.rows:
        if sum(pattern) >= variables:
            break
        pattern.append(len(row.cells))
    # Lines of one length could as well be points that lack values, unless the zone says how many points it has.
    is_certain = len(set(pattern)) > 1 or (zone.packing == "point" and zone.stated_points is not None)
    if sum(pattern) != variables or not is_certain:
        pattern = [variables]

    points = []
    for index, row in enumerate(zone.rows):
        part = index % len(pattern)
        is_cut_off = row is zone.rows[-1] and part < len(pattern) - 1
        if len(row.cells) != pattern[part] or is_cut_off:
            raise InputError(
                f"{path}, line {row.line}: the row has {len(row.cells)} value(s), which do not make a point of "
                f"{variables} variables; write one whole point on each line."
            )
        if part == 0:
            points.append(Row(row.line, []))
        points[-1].cells.extend(row.cells)
    if len(pattern) > 1 and zone.stated_points not in (None, len(points)):
        raise InputError(
            f"{path}, line {zone.line}: the zone states {zone.stated_points:g} points, but its values make "
            f"{len(points)}; write one whole point on each line."
        )
    return points
