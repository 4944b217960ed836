"""What the text of one cell means."""

import math
import re
import unicodedata

FORMULA_STARTS = ("=", "+", "-", "@")
MISSING = {"", "-", "--", "nan", "-nan", "-nan(ind)", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none"}

NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][+-]?\d+)?")
# Fortran drops the letter to make room for an exponent's third digit.
LONG_EXPONENT = re.compile(r"([+-]?\d?\.\d{4,})([+-]\d{3})")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
# Meant as a number, readable or not: 1,234.5, (3), 12%, 1.5 m, inf, #DIV/0!, Fortran's overflow stars.
NUMBER_LIKE = re.compile(
    r"[-+−(<>~$€£\s]*(?:\d[\d.,'’\s]*[-)%€°]?|\d*[.,]\d.*|inf(?:inity)?)|#[A-Z/0]+[!?]|\*{4,}", re.IGNORECASE
)


def tidy(cell: str) -> str:
    """A name or label without padding, and without the apostrophe that guards it in a spreadsheet."""
    text = unicodedata.normalize("NFC", cell).strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def spelling_key(text: str) -> str:
    """Equal for spellings that differ only in letter case or padding."""
    return " ".join(tidy(text).casefold().split())


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def to_number(cell: str) -> float:
    """The nearest float, with a point or a comma as the decimal mark; NaN if it is no number."""
    text = cell.strip().replace("−", "-")
    if NUMBER.fullmatch(text):
        return float(text.replace(",", ".").replace("D", "e").replace("d", "e"))
    parts = LONG_EXPONENT.fullmatch(text)
    return float("e".join(parts.groups())) if parts else math.nan


def is_number(cell: str) -> bool:
    return not math.isnan(to_number(cell))


def proves_decimal_mark(cell: str, mark: str) -> bool:
    """Whether the cell is a number in which this mark cannot be a thousands separator."""
    return mark in cell and is_number(cell) and not MAYBE_THOUSANDS.fullmatch(cell.strip().lstrip("−"))
