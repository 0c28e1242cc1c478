"""Reads a profile's CSV file, however a spreadsheet or a person saved it."""

import csv
import io
import re
import warnings
from pathlib import Path

from mcastlab.errors import InputError, InputWarning, Problems
from mcastlab.spec import files
from mcastlab.spec.limits import MAX_PROFILE_ROWS
from mcastlab.spec.traffic import Traffic

COLUMNS = ("payload_bytes", "pps", "count")
# The flag and the keyword are called payload.
_OTHER_NAMES = {"payload": "payload_bytes"}
# Columns that are ignored without a warning. pandas leaves the heading of its row numbers empty.
_REMARKS = ("", "unnamed:_0", "note", "notes", "comment", "comments")
MAX_BYTES = 1 << 20
# A spreadsheet's errors, such as #N/A and #DIV/0!, begin with that sign too.
_COMMENT = re.compile(r"#(?![A-Z#/0!?]{3,}$)")


def read_profile(path: Path) -> list[Traffic]:
    problems = Problems()
    header, rows = _table(path)
    trials = []
    for line, cells in rows:
        with problems.catching(f"{path}, line {line}"):
            if any(cells[len(header) :]):
                raise InputError("more cells than columns. Is a comma in a number not quoted?")
            row = dict(zip(header, cells, strict=False))
            payload, pps, count = (_number(name, row.get(name, "")) for name in COLUMNS)
            trials.append(Traffic.of(payload, pps, count))
    if not 1 <= len(rows) <= MAX_PROFILE_ROWS:
        problems.add(f"{path} has {len(rows):,} trials; a profile has 1 to {MAX_PROFILE_ROWS:,}.")
    problems.raise_if_any()
    if ignored := [name for name in header if name not in COLUMNS + _REMARKS]:
        warnings.warn(
            f"{path}: a profile sets only {', '.join(COLUMNS)}. Ignored: {', '.join(map(repr, ignored))}.",
            InputWarning,
            stacklevel=1,
        )
    return trials


def _text(path: Path) -> str:
    try:
        content = files.read_bytes(path, MAX_BYTES)
    except OSError as error:
        raise InputError(
            f"profile {path}: {error.strerror}. Give quick, thesis or a CSV file."
        ) from error
    return files.as_text(path, content).rstrip("\x1a")


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Returns the header, and the rows below it with their line numbers."""
    text = _text(path)
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
        rows = [
            (line, cells) for line, cells in rows if any(cells) and not _COMMENT.match(cells[0])
        ]
        for index, (line, cells) in enumerate(rows):
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            header = [
                column if _OTHER_NAMES.get(column) in header else _OTHER_NAMES.get(column, column)
                for column in header
            ]
            if set(COLUMNS) <= set(header):
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    raise InputError(f"{path}, line {line}: two columns are named {twice[0]}.")
                return header, rows[index + 1 :]
    raise InputError(f"{path} has no header with the columns {','.join(COLUMNS)}.")


def _number(column: str, cell: str) -> float:
    """Parses a number with a decimal point or comma, and perhaps marks between its thousands."""
    text = re.sub(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))", "", cell)
    if either := re.fullmatch(r"([1-9]\d{0,2})[.,](\d{3})", text):
        as_decimal, as_thousands = float(f"{either[1]}.{either[2]}"), either[1] + either[2]
        if column != "pps" and not as_decimal.is_integer():
            return float(as_thousands)
        raise InputError(
            f"{column} {cell!r} could be {as_decimal:g} or {as_thousands}. "
            f"Write {either[1]}.{either[2]}0 or {as_thousands}."
        )
    if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", text):
        text = text.replace(grouped[1], "")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text):
        raise InputError(
            f"{column} is {cell!r}, not a number." if cell else f"{column} is missing."
        )
    return float(text.replace(",", "."))
