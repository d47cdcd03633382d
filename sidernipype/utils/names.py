"""Matching the names that people type, and making them safe for file names."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from anyascii import anyascii

from sidernipype.utils.errors import UsageError, listing


def tight(name: str) -> str:
    """Without case, spaces, underscores, or the hyphens and dots that join two words.

    A number loses the zeros that a spreadsheet adds or drops.
    """
    name = unicodedata.normalize("NFKC", name).casefold()
    if number := re.fullmatch(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?", name):
        return f"{number[1]}{number[2]}.{number[3] or ''}".rstrip(".")
    return re.sub(r"[\s_]|(?<=[^\W\d_])[-.](?=\w)", "", name)


def loose(name: str) -> str:
    """Letters and digits alone, as a BIDS label has them."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def match(name: str, among: Iterable[str]) -> str | None:
    """The one that `name` means: equal, else equal but for case and spacing, else punctuation."""
    names = list(dict.fromkeys(among))
    for key in (str, tight, loose):
        found = [other for other in names if key(other) == key(name)]
        if len(found) > 1:
            raise UsageError(f"'{name}' could mean {listing(found)}. Spell it as one of these.")
        if found:
            return found[0]
    return None


def match_all(names: Iterable[str], among: Iterable[str]) -> dict[str, str]:
    """For each name that has a match, that match. No two names get the same one."""
    wanted, available = list(names), list(dict.fromkeys(among))
    found = {name: name for name in wanted if name in available}
    for name in wanted:
        if name not in found and (other := match(name, set(available) - set(found.values()))):
            found[name] = other
    return found


def bare_subject(label: str) -> str:
    return re.sub(r"^sub[-_]?(?=\d)|^sub-", "", label.strip().casefold())


@lru_cache(maxsize=100_000)
def subject_key(label: str) -> str:
    """`sub-01`, `001` and `1.0` are the same subject. The keys sort by their number."""
    parts = re.fullmatch(r"(\D*)0*(\d+)([.,]0+)?", label := bare_subject(label))
    return parts[1] + parts[2].zfill(12) if parts else label


@lru_cache(maxsize=1000)
def number_key(label: str) -> str:
    """`run-01`, `01` and `1.0` are the same run; likewise sessions and trials."""
    label = re.sub(r"(?i)^(run|ses|session|trial)(-|[_ ]?(?=\d))", "", label)
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", label)


def capitalized(name: str) -> str:
    return name[:1].upper() + name[1:]


def file_labels(names: Iterable[str]) -> dict[str, str]:
    """A distinct camel-case label of ASCII letters and digits for each name, in any script."""
    labels: dict[str, str] = {}
    taken: set[str] = set()
    for name in sorted(set(names), key=lambda name: (not name.isalnum(), name)):
        text = anyascii(unicodedata.normalize("NFC", name))
        first, *rest = re.findall(r"[A-Za-z0-9]+", text) or ["x"]
        label = base = (first + "".join(map(capitalized, rest)))[:60]
        number = 1
        while label.lower() in taken:
            label = f"{base}{(number := number + 1)}"
        taken.add(label.lower())
        labels[name] = label
    return labels


def space_key(name: str) -> str:
    """A template's name, however its cohort is written. Two cohorts are two templates."""
    return re.sub(r"[:_]cohort-|\+|[:_]res-\w+", "", name)


def space_in(name: str) -> str:
    """The template that a file's name states, if any."""
    found = re.search(r"(?:^|_)(?:space|tpl)-([A-Za-z0-9+]+(_cohort-[A-Za-z0-9]+)?)", name)
    return space_key(found[1]) if found else ""


def is_adult_mni(space: str) -> bool:
    """Whether a template is one of those that differ by a few millimetres at most. IXI549 is SPM's."""
    return bool(re.fullmatch(r"mni(152.*|305|colin27)?|ixi549.*", loose(space)))


def in_words(names: Any) -> str:
    """a, b and c."""
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last
