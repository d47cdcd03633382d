"""Delimited text as people save it. Every cell stays text, and a missing one is empty."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.files import read_text
from sidernipype.utils.names import number_key

_SYNONYMS = {"participant_id": "subject", "participant": "subject", "task": "experiment"}


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold()).lstrip("_")


def read_table(path: str | Path, required: Sequence[str]) -> pd.DataFrame:
    """The rows below the first line that has the required columns, indexed by line number."""
    text, nearest = read_text(path), list[str]()
    for delimiter in "\t;,":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                header = _header(cells)
                if set(required) <= set(header):
                    return _body(path, header, ((reader.line_num, row) for row in reader))
                nearest = max(nearest, header, key=lambda h: (len(set(required) & set(h)), len(h)))
        except csv.Error as error:
            raise DataError(f"{path} is not a table of text: {error}.") from None
    raise DataError(
        f"{path} lacks the column {listing(c for c in required if c not in nearest)}. It needs "
        f"{listing(required)}, separated by tabs, commas or semicolons."
        + " The subject's column may also be called participant_id."
        * ("subject" in set(required) - set(nearest))
    )


def _header(cells: list[str]) -> list[str]:
    keys = [column_key(cell) for cell in cells]
    return [key if _SYNONYMS.get(key) in keys else _SYNONYMS.get(key, key) for key in keys]


def _body(
    path: str | Path, header: list[str], lines: Iterable[tuple[int, list[str]]]
) -> pd.DataFrame:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise DataError(f"{path} has the column {listing(repeated)} twice. Rename one.")
    rows = {}
    for number, cells in lines:
        row = ["" if cell.strip().lower() == "n/a" else cell.strip() for cell in cells]
        if any(row[len(header) :]) or any("\n" in cell and "\t" in cell for cell in row):
            raise DataError(f"Line {number} of {path} does not fit the header. Check its quotes.")
        if any(map(str.strip, cells)) and not (
            column_key(row[0]) in (header[0], *_SYNONYMS) and _header(cells) == header
        ):
            rows[number] = (row + [""] * len(header))[: len(header)]
    table = pd.DataFrame(list(rows.values()), list(rows), header, dtype=object)
    table = table.loc[:, [bool(name) for name in header]]
    for name in table.columns.drop("path", errors="ignore"):  # macOS writes é as two characters
        table[name] = table[name].str.normalize("NFC").astype(object)
    return table


def parse_numbers(values: pd.Series) -> pd.Series:
    """Floats, with a decimal point or comma; NaN for whatever is no finite number."""
    text = values.astype(str).str.normalize("NFKC").str.replace("−", "-")
    # Remove marks between thousands, but only those that cannot be decimal marks.
    text = text.str.replace(r"(?<=\d)(?: (?=\d{3})|,(?=[\d,]+\.)|\.(?=[\d.]+,))", "", regex=True)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return numbers.astype(float).replace([np.inf, -np.inf], np.nan)


def as_numbers(values: pd.Series, what: str) -> pd.Series:
    """Floats, NaN where missing, or an error that names a cell which is no clear number."""
    numbers = parse_numbers(values)
    if len(wrong := values[numbers.isna() & ~values.str.lower().isin(["", "nan"])]):
        raise DataError(f"{what} holds {listing(wrong)} among numbers. Write a number, or n/a.")
    commas = values.str.contains(",")
    grouped = values.str.fullmatch(r"[1-9]\d{0,2},\d{3}")
    if commas.any() and grouped[commas].all() and (numbers[~commas].abs() >= 100).any():
        raise DataError(
            f"In {what}, the comma of '{values[commas].iloc[0]}' could mark decimals or thousands. "
            "Write numbers with a decimal point and no separators."
        )
    return numbers


def as_categories(values: pd.Series) -> pd.Series:
    """One spelling for each site or family, whatever its case, and as a spreadsheet rewrites numbers."""
    keys = values.str.casefold().map(number_key)
    return keys.mask(keys.isin(["na", "nan", "#n/a", "none", "-"]), "").astype(object)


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
