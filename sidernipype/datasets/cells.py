"""What the text in a table's cells means: missing, a number or a category."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import number_key, tight

#: How R, pandas and Excel write a missing value. BIDS's n/a is already empty when a table is read.
_MISSING = {
    "NA",
    "NaN",
    "nan",
    "NAN",
    "<NA>",
    "#N/A",
    "#NV",
    "#NULL!",
    "#VALUE!",
    "#DIV/0!",
    "#REF!",
}


def without_missing(values: pd.Series, names: Collection[str] = ()) -> pd.Series:
    """Empty where a cell says that it is missing, unless the user has listed that word as a name."""
    listed = set(map(tight, names))
    return values.mask(values.isin([word for word in _MISSING if tight(word) not in listed]), "")


def parse_numbers(values: pd.Series) -> pd.Series:
    """Floats, with a decimal point or comma; NaN for whatever is no finite number."""
    numbers = pd.to_numeric(values.astype(str).str.replace(",", "."), errors="coerce").astype(float)
    if (odd := numbers.isna()).any():
        text = values[odd].astype(str).str.normalize("NFKC").str.replace("−", "-")
        # Remove marks between thousands, but only those that cannot be decimal marks.
        text = text.str.replace(
            r"(?<=\d)(?: (?=\d{3})|,(?=[\d,]+\.)|\.(?=[\d.]+,))", "", regex=True
        )
        numbers[odd] = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    return numbers.replace([np.inf, -np.inf], np.nan)


def as_numbers(values: pd.Series, what: str) -> pd.Series:
    """Floats, NaN where missing, or an error that names a cell which is no clear number."""
    numbers = parse_numbers(values)
    if len(wrong := values[numbers.isna() & (without_missing(values) != "")]):
        raise DataError(f"{what} holds {listing(wrong)} among numbers. Write a number, or n/a.")
    refuse_unclear_commas(values, numbers, what)
    return numbers


def refuse_unclear_commas(values: pd.Series, numbers: pd.Series, what: str) -> None:
    """Beside 987, the cell 1,234 may mean a thousand and more."""
    commas = values.str.contains(",", regex=False)
    if not (commas.any() and (numbers[~commas].abs() >= 100).any()):
        return
    if values[commas].str.fullmatch(r"[1-9]\d{0,2},\d{3}").all():
        raise DataError(
            f"In {what}, the comma of '{values[commas].iloc[0]}' could mark decimals or thousands. "
            "Write numbers with a decimal point and no separators."
        )


def as_categories(values: pd.Series) -> pd.Series:
    """One spelling for each site or family, whatever its case, and as a spreadsheet rewrites numbers."""
    keys = without_missing(values).str.casefold().map(number_key)
    return keys.mask(keys.isin(["na", "none", "-"]), "").astype(object)
