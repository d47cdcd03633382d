"""Where several files stand for the same map, choose one by a stated rule, or say that we cannot."""

import pandas as pd

from sidernipype.datasets.maps import IDENTITY
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import match, match_all

NATIVE_SPACES = {
    "T1w",
    "T2w",
    "anat",
    "func",
    "boldref",
    "run",
    "individual",
    "fsnative",
    "scanner",
    "orig",
}
_PREFERRED = ["MNI152NLin2009cAsym", "MNI152NLin6Asym"]


def usable(maps: pd.DataFrame) -> pd.DataFrame:
    return maps[maps["_reason"] == ""]


def leave_out(maps: pd.DataFrame, which: pd.Series, reason: str) -> pd.DataFrame:
    return maps.assign(_reason=maps["_reason"].mask(which & (maps["_reason"] == ""), reason))


def check_one_origin(maps: pd.DataFrame, name: str) -> None:
    if len(origins := set(usable(maps)["_origin"])) > 1:
        raise UsageError(
            f"Several folders hold results for '{name}': {listing(sorted(origins))}. "
            "Choose one with -d."
        )
    if usable(maps).empty:
        reasons = "; ".join(maps["_reason"].unique()[:3])
        raise DataError(
            f"No map of '{name}' can be used, in {listing(maps['path'], 3)}: {reasons}."
        )


def choose_statistic(maps: pd.DataFrame, stat: str | None, conditions: list[str]) -> pd.DataFrame:
    """z, else t, else effect: the first that has all the conditions."""
    rows = usable(maps)
    present = [s for s in ("z", "t", "effect") if (rows["_stat"] == s).any()]
    if not present:
        return maps
    if stat and stat not in present:
        raise UsageError(f"--stat {stat}: the maps have {listing(present)}.")

    def n_found(candidate: str) -> int:
        return len(match_all(conditions, rows["condition"][rows["_stat"] == candidate]))

    chosen = stat or max(present, key=n_found)
    return leave_out(maps, ~maps["_stat"].isin([chosen, ""]), f"the {chosen} maps are used")


def choose_space(maps: pd.DataFrame, wanted: list[str]) -> pd.DataFrame:
    """One template for all maps. A map that names none is taken to be in it."""
    rows = usable(maps)
    spaces = [space for space in sorted(set(rows["space"])) if space]
    if wanted:
        allowed = [found for name in wanted if (found := match(name, spaces))]
        if spaces and not allowed:
            raise UsageError(f"--space {' '.join(wanted)}: the maps are in {listing(spaces)}.")
    else:
        allowed = _complete_space(rows, spaces)
    if native := NATIVE_SPACES.intersection(allowed):
        raise DataError(
            f"The maps are in each subject's own space ({listing(native)}), where people cannot be "
            "compared. Bring them to a template first."
        )
    maps = leave_out(
        maps, ~maps["space"].isin([*allowed, ""]), f"space {' or '.join(allowed)} is used"
    )
    rank = maps["space"].map({space: i for i, space in enumerate([*allowed, ""])})
    best = rank.where(maps["_reason"] == "").groupby([maps[c] for c in IDENTITY]).transform("min")
    # Listed maps that name no space may well be further runs; found ones are copies.
    copies = (rank > best) & ((maps["space"] != "") | (maps["_origin"] != ""))
    return leave_out(maps, copies, "the same map is used in another space")


def _complete_space(rows: pd.DataFrame, spaces: list[str]) -> list[str]:
    """The preferred space among those that have every map."""
    if len(spaces) < 2:
        return spaces
    named = rows[rows["space"] != ""]
    # Results that were found are compared run by run: a broken run hides its conditions.
    key = IDENTITY[:5] if named["_origin"].all() else IDENTITY
    counts = named.drop_duplicates([*key, "space"])["space"].value_counts()
    complete = counts.index[counts == len(named.drop_duplicates(key))]
    if complete.empty:
        raise DataError(
            f"The maps are in different spaces: {listing(counts.index)}."
            " Choose one with --space, or name several there to mix them."
        )
    ranks = {
        s: (s in NATIVE_SPACES, s.startswith("fs"), [*_PREFERRED, s].index(s), s) for s in complete
    }
    return [min(ranks, key=ranks.__getitem__)]


def choose_variant(maps: pd.DataFrame) -> pd.DataFrame:
    """Of several resolutions take res-2, else the first. Other differences are for the user."""
    found = usable(maps)[usable(maps)["_origin"] != ""]
    found = found[found["_problem"] == ""]
    for _, group in found[found.duplicated(IDENTITY, keep=False)].groupby(IDENTITY):
        variants = group["_variant"]
        rest = variants.str.replace(r"\b(res|den)-\S+", "", regex=True).str.strip()
        if rest.nunique() > 1 or variants.duplicated().any():
            raise DataError(
                f"These are all the same map of {group['subject'].iloc[0]}: {listing(group['path'])}."
                " Choose among them with -d or --bids-filter-file, or list the maps in a table."
            )
        best = min(variants, key=lambda v: (not {"res-2", "res-02"} & set(v.split()), v))
        maps.loc[variants.index[variants != best], "_reason"] = (
            f"{best or 'another resolution'} is used"
        )
    return maps
