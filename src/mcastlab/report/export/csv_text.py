"""CSV that pandas reads as it is, and in which a spreadsheet finds no formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache


@lru_cache(maxsize=4096)
def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def csv_text(
    columns: Sequence[str], rows: Iterable[Mapping[str, object]], *, has_header: bool = True
) -> str:
    """Returns rows as CSV. A column that a row lacks stays empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if has_header:
        writer.writerow(columns)
    writer.writerows(
        [_inert(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns)]
        for row in rows
    )
    return text.getvalue()
