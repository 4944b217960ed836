"""What the text of one cell means: a number, a date, a unit, a label or nothing.

The patterns use possessive quantifiers (`*+`), so that a long cell cannot make them backtrack.
"""

import math
import re
import unicodedata

from gpfuse.data.times import ISO_TIME

FORMULA_STARTS = ("=", "+", "-", "@")
SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]++[!?]")

_MISSING = {"", "-", "--", "nan", "-nan", "-nan(ind)", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none"}
_SHOWN_CHARACTERS = 60

_NUMBER = re.compile(r"[+-]?(?:\d++[.,]?\d*+|[.,]\d++)(?:[eEdD][+-]?\d++)?")
# Fortran drops the letter to make room for an exponent's third digit.
_LONG_EXPONENT = re.compile(r"([+-]?\d?\.\d{4,}+)([+-]\d{3})")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Meant as a number, readable or not: 1,234.5, (3), 1.5 m, inf, #DIV/0!, Fortran's overflow stars.
_NUMBER_LIKE = re.compile(
    r"[-+−(<>~$€£\s]*+(?:\d[\d.,'’\s]*+[-)%€°]?|\d*+[.,]\d.*|inf(?:inity)?)|#[A-Z/0]++[!?]|\*{4,}", re.IGNORECASE
)

_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_OTHER_TIME = re.compile(
    r"(?:\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?/(?:19|20)\d\d"
    rf"|(?:\d\d?\.?[- ]?)?{_MONTH}[- ]?(?:\d\d?,? )?\d\d(?:\d\d)?|\d\d?:\d\d:\d\d(?:[.,]\d++)?)(?:[T ,].{{0,30}})?",
    re.IGNORECASE,
)

_SYMBOL = r"(?:[pnumkMG]?(?:m|g|s|N|Nm|Pa|J|W|Wh|V|A|Ah|Hz|K|[lL]|mol|M|bar|rad|[oO]hm|F|H|T|S|eV)|[CFhtd]|[cd]m|dB)"
_UNIT_WORD = (
    r"(?i:deg ?[cfk]?|degrees?|grad|rpm|psi[ag]?|ksi|atm|torr|pp[mb]|in|ft|lb[fs]?|kts?|mph|hp|min|hrs?|sec|percent"
    r"|(?:milli|centi|kilo)?(?:met(?:er|re)|gram|second|newton|pascal|volt|watt|joule)s?|kelvin|celsius"
    r"|minutes|hours|days|years|inch(?:es)?|knots|counts|cycles|usd|eur|[$€£])"
)
_FACTOR = rf"(?:{_SYMBOL}|{_UNIT_WORD})(?:-?[1-4])?"
# Anything in brackets or with a sign that only units have; or a product of common units, as in kg/m3 and 1/min.
_UNIT = re.compile(rf"[(\[].*[)\]]|.*[%‰°^²³·µμΩ].*|(?:1/)?{_FACTOR}(?:[/*. ]{_FACTOR}){{0,3}}")


def tidy(cell: str) -> str:
    """A name or label without padding, and without the apostrophe that guards it in a spreadsheet."""
    text = unicodedata.normalize("NFC", cell).strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def spelling_key(text: str) -> str:
    """A key that is equal for spellings that differ only in letter case or padding."""
    return " ".join(tidy(text).casefold().split())


def quoted(cell: str) -> str:
    """The cell as a message shows it: in quotation marks, on one line, and cut short if it is long."""
    return repr(cell if len(cell) <= _SHOWN_CHARACTERS else cell[:_SHOWN_CHARACTERS] + "...")


def is_missing(cell: str) -> bool:
    """Whether the cell is blank, or holds a mark such as NA."""
    return cell.strip().lower() in _MISSING


def to_number(cell: str) -> float:
    """The nearest float, with a point or a comma as the decimal mark; NaN if the cell is no number."""
    text = cell.strip().replace("−", "-")
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", ".").replace("D", "e").replace("d", "e"))
    parts = _LONG_EXPONENT.fullmatch(text)
    return float("e".join(parts.groups())) if parts else math.nan


def without_percent(cell: str) -> str:
    """The cell without padding and without a percent sign at its end."""
    return cell.strip().removesuffix("%").rstrip()


def is_number(cell: str) -> bool:
    """Whether the cell is a number or a percentage."""
    return not math.isnan(to_number(without_percent(cell)))


def resembles_number(cell: str) -> bool:
    """Whether the cell was meant as a number, even if it cannot be read as one."""
    return bool(_NUMBER_LIKE.fullmatch(cell.strip())) or is_number(cell)


def resembles_time(cell: str) -> bool:
    """Whether the cell was meant as a date or a time of day, in whatever notation."""
    return bool(ISO_TIME.fullmatch(cell.strip()) or _OTHER_TIME.fullmatch(cell.strip()))


def resembles_unit(cell: str) -> bool:
    """Whether the cell is in brackets, or is a common unit of measurement."""
    return (
        len(cell) <= _SHOWN_CHARACTERS and not is_missing(cell) and not is_number(cell) and bool(_UNIT.fullmatch(cell))
    )


def proves_decimal_mark(cell: str, mark: str) -> bool:
    """Whether the cell is a number in which this mark cannot be a thousands separator."""
    return mark in cell and is_number(cell) and not _MAYBE_THOUSANDS.fullmatch(without_percent(cell).lstrip("−"))
