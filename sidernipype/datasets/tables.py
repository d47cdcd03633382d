"""Tables as people save them. Every cell stays text, and one that is n/a becomes empty."""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.files import read_text, require

TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx")
_SYNONYMS = {"participant_id": "subject", "participant": "subject", "task": "experiment"}
_MOST_TITLE_LINES = 100


class _Header(NamedTuple):
    #: The cells as they were typed, and the name that we know each column by.
    cells: list[str]
    names: list[str]
    line: int
    delimiter: str


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold()).lstrip("_")


def read_table(path: str | Path, required: Sequence[str]) -> pd.DataFrame:
    """The rows below the first line that has the required columns, indexed by line number."""
    return read_with_numbers(path, required, lambda heading, name: False)[0]


def read_header(path: str | Path, required: Sequence[str]) -> list[str]:
    """Our names for the columns of a table."""
    return [name for text in _texts(path) for name in _find_header(text, required).names]


def read_with_numbers(
    path: str | Path, required: Sequence[str], is_numeric: Callable[[str, str], bool]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As `read_table`, and apart from that the columns that are read as numbers, which is much faster.

    is_numeric: given a column's heading and our name for it, whether it is one of those. Such a
    column keeps its heading. If the table is irregular, or one of them holds text, they all stay text.
    """
    try:
        sheets = [(text, _find_header(text, required)) for text in _texts(path)]
        fitting = [sheet for sheet in sheets if set(required) <= set(sheet[1].names)]
        if len(fitting) == 1:
            return _body(path, *fitting[0], is_numeric)
    except csv.Error as error:
        raise DataError(f"{path} is not a table of text. Check its quotes. ({error})") from None
    if fitting:
        raise DataError(f"{path} has {len(fitting)} sheets with such a table. Save one on its own.")
    absent = min(([c for c in required if c not in header.names] for _, header in sheets), key=len)
    raise DataError(
        f"{path} lacks the column {listing(absent)}. It needs {listing(required)}, separated by "
        "tabs, commas or semicolons."
        + " The subject's column may also be called participant_id." * ("subject" in absent)
        + " For a table that holds the values themselves, give --features; or --reduce, if it is a library for images."
        * ("path" in absent)
    )


def _texts(path: str | Path) -> list[str]:
    """The text of a file, or of each sheet of a workbook, with plain line ends."""
    if Path(path).suffix.lower() != ".xlsx":
        text = read_text(path)
        return [re.sub("\r\n?", "\n", text) if "\r" in text else text]
    require(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    except Exception as error:
        raise DataError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    return [sheet.to_csv(sep="\t", header=False, index=False) for sheet in sheets.values()]


def _reader(text: str, delimiter: str) -> Any:
    lines = (found[0] for found in re.finditer(".*\n?", text))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_header(text: str, required: Sequence[str]) -> _Header:
    """The first line that has the required columns, or else the one that has most of them."""
    nearest = _Header([], [], 0, "")
    for delimiter in "\t;, ":
        reader = _reader(text, delimiter)
        for cells in islice(reader, _MOST_TITLE_LINES):
            cells = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
            header = _Header(cells, _names(cells), reader.line_num, delimiter)
            if any(cells) and set(required) <= set(header.names):
                return header
            nearest = max(nearest, header, key=lambda own: len(set(required) & set(own.names)))
    return nearest


def _names(cells: list[str]) -> list[str]:
    """Lower case, unless that would give two columns one name. Row numbers get no name."""
    keys = ["" if key.startswith("unnamed:_") else key for key in map(column_key, cells)]
    counts = Counter(keys)
    synonyms = {theirs: ours for theirs, ours in _SYNONYMS.items() if ours not in counts}
    return [
        cell if key and counts[key] > 1 else synonyms.get(key, key)
        for cell, key in zip(cells, keys)
    ]


def _body(
    path: str | Path, text: str, header: _Header, is_numeric: Callable[[str, str], bool]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if repeated := [name for name, n in Counter(header.names).items() if name and n > 1]:
        raise DataError(f"{path} has the column {listing(repeated)} twice. Rename one.")
    numeric = [
        bool(name) and is_numeric(cell, name) for cell, name in zip(header.cells, header.names)
    ]
    table = _regular_rows(text, header, numeric) if any(numeric) else None
    table = _rows(path, text, header) if table is None else table
    words = {
        name: _plain_cells(table.iloc[:, number], name)
        for number, name in enumerate(header.names)
        if name and not numeric[number]
    }
    headings = list(compress(header.cells, numeric))
    return pd.DataFrame(words, table.index, dtype=object), table.loc[:, numeric].set_axis(
        headings, axis=1
    )


def _plain_cells(cells: pd.Series, name: str) -> pd.Series:
    """macOS writes é as two characters. A path must stay as it is."""
    plain = {
        c: c if name == "path" else unicodedata.normalize("NFC", c) for c in set(cells.tolist())
    }
    return cells.map(plain | {cell: "" for cell in plain if cell.lower() == "n/a"})


def _rows(path: str | Path, text: str, header: _Header) -> pd.DataFrame:
    """The rows that have something in them, as text, by the line that each starts on."""
    reader, width = _reader(text, header.delimiter), len(header.cells)
    rows, start = dict[int, list[str]](), 1
    for cells in reader:
        row = list(map(str.strip, cells))
        # Files that were joined end to end repeat their header.
        if start > header.line and any(row) and row != header.cells:
            rows[start] = row
        start = reader.line_num + 1
    skipped = _has_row_names(list(rows.values()), header)
    for number, row in rows.items():
        if any(row[skipped + width :]) or any("\n" in cell and "\t" in cell for cell in row):
            raise DataError(f"Line {number} of {path} does not fit the header. Check its quotes.")
    padded = [(row + [""] * width)[skipped : skipped + width] for row in rows.values()]
    return pd.DataFrame(padded, list(rows), range(width), dtype=object)


def _has_row_names(rows: list[list[str]], header: _Header) -> bool:
    """R's write.table starts each row with a name of its own, and has no heading for those."""
    names, width = {row[0] for row in rows}, len(header.cells)
    # Between commas, an extra cell in each row may also come from a decimal comma.
    is_plain = header.delimiter != "," or all(re.fullmatch(r"[\d.]+", name) for name in names)
    are_longer = {len(row) for row in rows} == {width + 1} and any(row[-1] for row in rows)
    return are_longer and is_plain and len(names) == len(rows)


def _regular_rows(text: str, header: _Header, numeric: list[bool]) -> pd.DataFrame | None:
    """As `_rows`, ten times as fast. None unless each line has all its cells, and all its numbers."""
    stream, n_gaps = io.BytesIO(content := text.encode()), len(numeric) - 1
    start = sum(map(len, islice(stream, header.line)))
    if stream.readline().count(header.delimiter.encode()) != n_gaps:
        return None
    stream.seek(start)
    words = {number: str.strip for number, own in enumerate(numeric) if not own}
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about columns of mixed types.
            table = pd.read_csv(
                stream,
                sep=header.delimiter,
                header=None,
                converters=words,
                na_filter=False,
                skipinitialspace=True,
            )
    except pd.errors.ParserError:
        return None
    n_lines = content.count(b"\n", start) + (not content.endswith(b"\n"))
    if len(table) != n_lines or any(
        own and kind.kind not in "iuf" for own, kind in zip(numeric, table.dtypes)
    ):
        return None
    return table.set_axis(header.line + 1 + np.arange(n_lines))


def to_tsv(table: pd.DataFrame, float_format: str | None = "%.6g") -> bytes:
    """As BIDS writes it: tabs, and n/a for what is missing."""
    filled = table.where(table.notna() & (table != ""))
    return filled.to_csv(sep="\t", index=False, na_rep="n/a", float_format=float_format).encode()


def table_to_json(table: pd.DataFrame) -> dict[str, list]:
    """Unlike text, this keeps each cell's type and all of its digits."""
    cells = table.astype(object).where(table.notna(), None)
    return {"columns": list(table.columns), "data": cells.to_numpy().tolist()}


def table_from_json(content: dict[str, list]) -> pd.DataFrame:
    rows = [[np.nan if cell is None else cell for cell in row] for row in content["data"]]
    return pd.DataFrame(rows, columns=content["columns"])
