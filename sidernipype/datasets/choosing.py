"""Where several files stand for the same map, choose one by a stated rule, or say that we cannot."""

import re
from collections import defaultdict

from sidernipype.datasets.maps import IDENTITY, Map, MapTable
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import loose, match, match_all, space_key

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


def check_one_origin(maps: MapTable, name: str) -> None:
    if len(origins := set(maps.usable.origin)) > 1:
        raise UsageError(
            f"Several folders hold results for '{name}': {listing(sorted(origins))}. "
            "Choose one with -d."
        )
    if not maps.usable:
        reasons = "; ".join(maps.reason.unique()[:3])
        raise DataError(f"No map of '{name}' can be used, in {listing(maps.path, 3)}: {reasons}.")


def choose_statistic(maps: MapTable, stat: str | None, conditions: list[str]) -> MapTable:
    """z, else t, else effect: the first that has all the conditions."""
    rows = maps.usable
    present = [s for s in ("z", "t", "effect") if (rows.statistic == s).any()]
    if not present:
        return maps
    if stat and stat not in present:
        reasons = "".join(
            f" Its maps are left out: {why}." for why in maps.reason[maps.statistic == stat][:1]
        )
        raise UsageError(f"--stat {stat}: the maps have {listing(present)}.{reasons}")

    def n_found(candidate: str) -> int:
        return len(match_all(conditions, rows.condition[rows.statistic == candidate]))

    chosen = stat or max(present, key=n_found)
    return maps.leave_out(~maps.statistic.isin([chosen, ""]), f"the {chosen} maps are used")


def choose_space(maps: MapTable, wanted: list[str]) -> MapTable:
    """One template for all maps. A map that names none is taken to be in it."""
    rows = maps.usable
    spaces = [space for space in sorted(set(rows.space)) if space]
    if wanted:
        allowed = [found for name in wanted if (found := _template(name, spaces))]
        if spaces and not allowed:
            raise UsageError(f"--space {' '.join(wanted)}: the maps are in {listing(spaces)}.")
        if not spaces:  # The user states what the maps do not.
            maps = maps.assign(space=(allowed := [space_key(wanted[0])])[0])
    else:
        allowed = _complete_space(rows, spaces)
    if native := NATIVE_SPACES.intersection(allowed):
        raise DataError(
            f"The maps are in each subject's own space ({listing(native)}), where people cannot be "
            "compared. Bring them to a template first."
        )
    maps = maps.leave_out(~maps.space.isin([*allowed, ""]), f"space {' or '.join(allowed)} is used")
    rank = maps.space.map({space: i for i, space in enumerate([*allowed, ""])})
    best = rank.where(maps.reason == "").groupby([maps.frame[c] for c in IDENTITY]).transform("min")
    # A map that was found in a less preferred space is a copy. A listed one that names no space
    # could be another run, and is kept.
    copies = (rank > best) & ((maps.space != "") | (maps.origin != ""))
    return maps.leave_out(copies, "the same map is used in another space")


def _template(name: str, spaces: list[str]) -> str | None:
    """The space that a name means. It needs no cohort if the maps have just one."""
    cohorts = [space for space in spaces if re.fullmatch(rf"{loose(name)}\d+", loose(space))]
    is_only = len(cohorts) == 1 and re.search("pediatric|infant", loose(name))
    return match(space_key(name), spaces) or (cohorts[0] if is_only else None)


def _complete_space(rows: MapTable, spaces: list[str]) -> list[str]:
    """The preferred space among those that have every map."""
    if len(spaces) < 2:
        return spaces
    named = rows.frame[rows.space != ""]
    # Count runs and not maps where they were found in folders, because the conditions of a broken
    # run are unknown.
    key = IDENTITY[:5] if named["origin"].all() else IDENTITY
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


def choose_variant(maps: MapTable) -> MapTable:
    """Of several resolutions take res-2, else the first. Other differences are for the user."""
    found, reasons = maps.usable.frame.query("origin != '' and problem == ''"), maps.reason.copy()
    for _, group in found[found.duplicated(IDENTITY, keep=False)].groupby(IDENTITY):
        variants = group["variant"]
        rest = variants.str.replace(r"\b(res|den)-\S+", "", regex=True).str.strip()
        if rest.nunique() > 1 or variants.duplicated().any():
            raise DataError(
                f"These are all the same map of {group['subject'].iloc[0]}: {listing(group['path'])}."
                " Choose among them with -d or --bids-filter-file, or list the maps in a table."
            )
        best = min(variants, key=lambda v: (not {"res-2", "res-02"} & set(v.split()), v))
        reasons[variants.index[variants != best]] = f"{best or 'another resolution'} is used"
    return maps.assign(reason=reasons)


def keep_one_level(maps: list[Map]) -> None:
    """Leave out the maps that combine others. FitLins and FEAT keep several levels in one tree."""
    tasks = {one.experiment for one in maps if one.experiment}
    levels: dict[str, dict[str, list[Map]]] = defaultdict(lambda: defaultdict(list))
    for one in maps:
        # Prefer per-task maps to a FitLins node that combines tasks: "~" sorts after any name.
        if tasks and not one.experiment and one.level:
            one.experiment, one.level = min(tasks), f"~{one.level}"
        if not one.reason:
            levels[one.experiment][one.level].append(one)
    for by_name in levels.values():
        best = min(by_name, key=lambda name: (-max(map(_depth, by_name[name])), name))
        deepest = {_kind(one): _depth(one) for one in sorted(by_name[best], key=_depth)}
        for one in (one for members in by_name.values() for one in members):
            if one.level != best or _depth(one) < deepest[_kind(one)]:
                one.reason = "another level of the same model is used"


def _kind(one: Map) -> tuple[str, str, str]:
    return one.subject, one.condition, one.statistic


def _depth(one: Map) -> int:
    """A run's map is finer than a session's, and that is finer than a subject's."""
    return 2 * bool(one.run) + bool(one.session)
