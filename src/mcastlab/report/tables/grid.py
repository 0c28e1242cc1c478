"""A table for a reader, as the page and the terminal both show it. It has no empty column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from mcastlab.report.text.numbers import UNKNOWN

R = TypeVar("R")


class TableCell(NamedTuple):
    text: str
    # Whether the figure is not valid.
    is_void: bool = False
    note: str = ""


@dataclass(frozen=True)
class TableColumn(Generic[R]):
    """A column, and how to fill it from a row's subject."""

    heading: str
    read: Callable[[R], TableCell | str]
    _: KW_ONLY
    # A heading above it and its like neighbours.
    group: str = ""
    is_text: bool = False
    # What says nothing if every row has it, as "0" does of duplicates.
    usual: str = ""
    # The name of the metric that it shows, if any.
    metric: str = ""


class TableRow(NamedTuple):
    cells: list[TableCell]
    # The page's `data-` attributes.
    marks: Mapping[str, str]


@dataclass(frozen=True)
class Grid:
    columns: list[TableColumn[Any]]
    # Rows that belong together.
    bodies: list[list[TableRow]]
    # Why figures are missing.
    notes: list[str]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper headings, each with the number of columns that it spans."""
        spans = groupby(column.group for column in self.columns)
        return [(group, len(list(members))) for group, members in spans]

    @property
    def rows(self) -> list[TableRow]:
        return [row for body in self.bodies for row in body]


def text_columns(*headings: str) -> list[TableColumn[Any]]:
    """Returns a column for each part of a row that is a tuple of texts."""
    return [TableColumn(text, itemgetter(at), is_text=True) for at, text in enumerate(headings)]


def _cell(content: TableCell | str) -> TableCell:
    if isinstance(content, str):
        return TableCell(content)
    return content._replace(is_void=False) if content.text in ("", UNKNOWN) else content


def grid_of(
    columns: Sequence[TableColumn[R]],
    bodies: Iterable[Iterable[R]],
    marks: Callable[[R], Mapping[str, str]] = lambda _: {},
) -> Grid:
    """Fills the columns from each row's subject, and drops the columns that say nothing."""
    filled = [
        [
            TableRow([_cell(column.read(subject)) for column in columns], marks(subject))
            for subject in body
        ]
        for body in bodies
    ]
    rows = [row for body in filled for row in body]
    kept = [
        place
        for place, column in enumerate(columns)
        if any(row.cells[place].text not in ("", UNKNOWN, column.usual) for row in rows)
    ]
    notes = (cell.note for row in rows for cell in row.cells if cell.text == UNKNOWN and cell.note)
    return Grid(
        [columns[place] for place in kept],
        [
            [TableRow([row.cells[place] for place in kept], row.marks) for row in body]
            for body in filled
            if body
        ],
        list(dict.fromkeys(notes)),
    )
