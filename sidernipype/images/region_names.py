"""The names of an atlas's regions, from the table that was distributed with it."""

import csv
import re
from pathlib import Path

import pandas as pd

from sidernipype.datasets.cells import parse_numbers
from sidernipype.utils.errors import DataError
from sidernipype.utils.files import read_text
from sidernipype.utils.names import loose

_SUFFIXES = (".tsv", ".csv", ".txt", ".lut", ".nii.txt")
#: Parts of an image's name that its table's may lack, as in TemplateFlow and the Schaefer atlases.
_OPTIONAL = re.compile(r"(res|den|hemi|space)-.*|FSLMNI152|\d+mm")
_NO_REGION = re.compile(
    r"|0|.*(background|medialwall).*|bg|unknown|empty|none|null|na|nan|void|air|outside"
    r"|unlabell?ed|unassigned|clearlabel|nolabel"
)
#: The headings of the column with the numbers, and of that with the names; the best first.
_NUMBERS = ("index", "id", "roiid", "labelid", "roilabel", "value", "number", "label", "roi")
_NAMES = ("name", "roiname", "labelname", "regionname", "region", "label", "labels", "roi", "names")
#: A line of FreeSurfer's or FSL's colour tables, which have the colour after or before the name.
_SPACED = re.compile(r"([\d.]+)\s+(?:(?:[\d.]+\s+){3})?(.+?)(?:(?:\s+[\d.]+){3,4})?")


def stem_of(path: Path) -> str:
    return re.sub(r"(\.(d?label|dscalar|func|shape))?\.\w+(\.gz)?$", "", path.name)


def name_table(image: Path) -> Path | None:
    """The table beside an image that has its name, or as much of it as it needs."""
    parts = stem_of(image).split("_")
    needed = {part for part in parts if not _OPTIONAL.fullmatch(part)}
    found = [
        (-len(own), rank, path)
        for rank, suffix in enumerate(_SUFFIXES)
        for path in image.parent.glob(f"*{suffix}")
        if needed <= (own := set(path.name.removesuffix(suffix).split("_"))) <= set(parts)
    ]
    return min(found)[2] if found else None


def is_region(name: str) -> bool:
    return not _NO_REGION.fullmatch(loose(name))


def region_names(image: Path, labels: list[int]) -> dict[int, str]:
    """The name of each label that the image's table has one for."""
    if (path := name_table(image)) is None:
        return {}
    names = _read(path, labels)
    first, last, highest = min(names), max(names), max(labels)
    if first == 0 and is_region(names[0]):  # The table counts its regions from 0.
        if highest != last + 1:
            raise DataError(
                f"{path} calls the value 0 '{names[0]}', so its names could be off by one. Number the "
                "regions as the image does, and call 0 background."
            )
        return {number + 1: name for number, name in names.items()}
    if first == 1 and not is_region(names[1]) and highest == last - 1:  # It counts the background.
        return {number - 1: name for number, name in names.items()}
    return names


def _read(path: Path, labels: list[int]) -> dict[int, str]:
    table = _cells(path)
    numbers = table.apply(parse_numbers)
    headings = list(map(loose, table.iloc[0]))
    is_header = (
        (numbers.iloc[0].isna() & numbers[1:].notna().all()).any() if len(table) > 1 else False
    )
    if is_header or headings[0] in _NUMBERS + _NAMES:
        table, numbers = table[1:], numbers[1:]
    else:
        headings = [""] * len(headings)

    def ranked(columns: list[int], known: tuple[str, ...]) -> list[int]:
        return sorted(columns, key=lambda c: [*known, headings[c]].index(headings[c]))

    whole = [c for c in table if (numbers[c] % 1 == 0).all() and numbers[c].is_unique]
    words = [c for c in table if numbers[c].isna().any()]
    if table.empty or not words:
        raise DataError(f"{path} has no column of names. Give it the columns index and name.")
    names = table[ranked(words, _NAMES)[0]]
    if not whole:  # A plain list is in the order of the labels.
        wanted = [0] * (not is_region(names.iloc[0])) + labels
        if len(wanted) != len(names):
            raise DataError(
                f"{path} has {len(names)} names and no numbers, for {len(labels)} regions. Give it "
                "the columns index and name."
            )
        return dict(zip(wanted, names))
    # Some tables have several columns of numbers, such as row numbers or colours.
    best = ranked(whole, _NUMBERS)[0]
    if headings[best] not in _NUMBERS:
        best = max(whole, key=lambda c: numbers[c].isin(labels).sum())
    return dict(zip(numbers[best].astype(int), names))


def _cells(path: Path) -> pd.DataFrame:
    lines = [
        line
        for line in read_text(path).splitlines()
        if line.strip(" \t,;") and not line.lstrip().startswith("#")
    ]
    # A title above the table may have no delimiter.
    found = (d for d in "\t;," if all(d in line for line in lines[len(lines) // 2 :]))
    if delimiter := next(found, ""):
        rows = [row for row in csv.reader(lines, delimiter=delimiter) if any(row[1:])]
    else:
        spaced = [list(hit.groups()) for line in lines if (hit := _SPACED.fullmatch(line.strip()))]
        rows = spaced if len(spaced) > len(lines) / 2 else [[line] for line in lines]
    return (
        pd.DataFrame(rows or [[""]])
        .fillna("")
        .map(lambda cell: " ".join(cell.split()))
        .astype(object)
    )
