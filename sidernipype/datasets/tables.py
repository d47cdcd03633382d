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
from typing import NamedTuple

import numpy as np
import pandas as pd

from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.files import read_text, require

TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx")
_SYNONYMS = {"participant_id": "subject", "participant": "subject", "task": "experiment"}
_MOST_TITLE_LINES = 100
#: A row may end in this many more cells than the header, if they are empty.
_SPARE_CELLS = 16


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


def read_with_numbers(
    path: str | Path, required: Sequence[str], is_numeric: Callable[[str, str], bool]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As `read_table`, and apart from that the columns that are read as numbers, which is much faster.

    is_numeric: given a column's heading and our name for it, whether it is one of those. Such a
    column keeps its heading, and stays text if it holds anything else.
    """
    try:
        sheets = [(text, _find_header(text, required)) for text in _texts(path)]
        fitting = [sheet for sheet in sheets if set(required) <= set(sheet[1].names)]
        if len(fitting) == 1:
            return _body(path, *fitting[0], is_numeric)
    except (csv.Error, pd.errors.ParserError) as error:
        raise DataError(f"{path} is not a table of text. Check its quotes. ({error})") from None
    if fitting:
        raise DataError(f"{path} has {len(fitting)} sheets with such a table. Save one on its own.")
    absent = min(([c for c in required if c not in header.names] for _, header in sheets), key=len)
    raise DataError(
        f"{path} lacks the column {listing(absent)}. It needs {listing(required)}, separated by "
        "tabs, commas or semicolons."
        + " The subject's column may also be called participant_id." * ("subject" in absent)
        + " For a table that holds the values themselves, give --features." * ("path" in absent)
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


def _find_header(text: str, required: Sequence[str]) -> _Header:
    """The first line that has the required columns, or else the one that has most of them."""
    nearest = _Header([], [], 0, "")
    for delimiter in "\t;, ":
        lines = (found[0] for found in re.finditer(".*\n?", text))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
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
    content = text.encode()
    table, beyond = _parse(content, header, numeric)
    if _has_row_names(table, beyond, header):
        table, beyond = _parse(content, header, [False, *numeric])
        table = table.iloc[:, 1:]
    if len(wrong := table.index[beyond | _spans_rows(table.loc[:, _is_text(table)])]):
        raise DataError(f"Line {wrong[0]} of {path} does not fit the header. Check its quotes.")
    # Files that were joined end to end repeat their header.
    repeats = table.iloc[:, 0].isin(header.cells[:1]) & table.iloc[:, -1].isin(header.cells[-1:])
    if not (kept := _filled(table) & ~repeats.to_numpy()).all():
        table = table[kept]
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


def _parse(content: bytes, header: _Header, numeric: list[bool]) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each line below the header, and whether each has something beyond these columns."""
    stream, width = io.BytesIO(content), len(numeric)
    n_lines = content.count(b"\n") - len(list(islice(stream, header.line)))
    with warnings.catch_warnings(action="ignore"):  # They are about columns of mixed types.
        table = pd.read_csv(
            stream,
            sep=header.delimiter,
            names=range(width + _SPARE_CELLS),
            index_col=False,
            converters={n: str.strip for n, own in enumerate(numeric) if not own},
            keep_default_na=False,
            na_values={n: [""] for n, own in enumerate(numeric + [True] * _SPARE_CELLS) if own},
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    breaks = np.zeros(len(table), int)
    for column in (n for n, kind in enumerate(table.dtypes[:width]) if kind.kind not in "iuf"):
        table[column] = table[column].fillna("").astype(str).astype(object)
        if len(table) < n_lines:  # A quoted cell spans several lines.
            breaks += table[column].str.count("\n").to_numpy()
    table.index = header.line + 1 + np.arange(len(table)) + breaks.cumsum() - breaks
    return table.iloc[:, :width], table.iloc[:, width:].notna().to_numpy().any(axis=1)


def _is_text(table: pd.DataFrame) -> np.ndarray:
    return np.array([kind.kind == "O" for kind in table.dtypes], bool)


def _spans_rows(words: pd.DataFrame) -> np.ndarray:
    """Whether a stray quote has made one cell of several rows."""
    cells = [cell for cell in set(words.to_numpy().flat) if "\n" in cell and "\t" in cell]
    return words.isin(cells).to_numpy().any(axis=1)


def _filled(table: pd.DataFrame) -> np.ndarray:
    """Whether each row has anything in it."""
    is_text = _is_text(table)
    filled = (table.loc[:, is_text].to_numpy() != "").any(axis=1)
    return (
        filled if filled.all() else filled | table.loc[:, ~is_text].notna().to_numpy().any(axis=1)
    )


def _has_row_names(table: pd.DataFrame, beyond: np.ndarray, header: _Header) -> bool:
    """R's write.table starts each row with a name of its own, and has no heading for those."""
    if not beyond.any():
        return False
    first = table.iloc[_filled(table), 0].astype(str)
    # Between commas, an extra cell in each row may also come from a decimal comma.
    is_plain = header.delimiter != "," or first.str.fullmatch(r"[\d.]+").all()
    return first.is_unique and is_plain and beyond.sum() > len(first) / 2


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
