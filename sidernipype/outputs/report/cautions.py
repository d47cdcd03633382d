"""What a user should hear about an analysis, in the report and in the terminal."""

from collections.abc import Iterator

from sidernipype.analysis.analysis import Analysis
from sidernipype.datasets.covariates import site_table
from sidernipype.datasets.families import family_column, family_names
from sidernipype.datasets.labels import taken_as_missing
from sidernipype.images.screening import FAR
from sidernipype.outputs.outcome import Outcome
from sidernipype.utils.names import in_words


def cautions(outcome: Outcome) -> Iterator[str]:
    analysis = outcome.analysis
    for row in outcome.table("scores").query("smallest_p > 0.05").head(1).to_dict("records"):
        cause = "permutations" if row["permutations"] < 19 else "subjects"
        yield f"Too few {cause} for p < 0.05: the smallest reachable p is {row['smallest_p']:.2g}."
    yield from _about_subjects(analysis)
    ignoring = [name for name in analysis.lineup.requested if name.startswith("msl")]
    if ignoring and analysis.lineup.has_sources:
        yield f"MSL takes no sources: {in_words(ignoring)} used the target alone."
    yield from outcome.answer.cautions
    if n := int((~analysis.maps.labelled).sum()):
        how = (
            "adapting to each person"
            if analysis.options.adapt
            else "one by one, so the single-map score applies"
        )
        yield f"{n} unlabelled maps were predicted, {how}. They are in predictions.tsv."
    if missing := taken_as_missing(analysis.maps[analysis.maps.source == ""], analysis.options):
        yield missing
    if n := int(analysis.selection.maps.reason.str.startswith("the map is empty").sum()):
        yield f"{n} empty maps were left out. They are named in maps.tsv."


def _about_subjects(analysis: Analysis) -> Iterator[str]:
    """Subjects who are alike, far from the rest or related, and a site that was taken out."""
    maps, options = analysis.maps, analysis.options
    names, stated = maps.subject, family_names(maps, options)
    if maps.dataset.nunique() > 1:
        names = maps.dataset + "/" + names
    groups = [
        in_words(sorted(set(names[rows])))
        for key, rows in maps.frame.groupby("alike").groups.items()
        if key >= 0 and (stated[rows].nunique() > 1 or not stated[rows].all())
    ]
    if groups:
        action = "Each group was kept in one fold, and permuted as one."
        if not options.groups_relatives:
            action = "--family none parts them, which may inflate the scores."
        yield (
            "These subjects’ maps are far more alike than any others’, as if of twins or of one person "
            f"under two labels: {'; '.join(groups)}. {action}"
        )
    if len(
        outliers := (names + maps.distance.map(" ({:.1f} times)".format))[
            maps.distance > FAR
        ].unique()
    ):
        yield (
            f"These subjects lie much further from the median map than the others: {in_words(outliers)}. "
            "Check their maps."
            + " sider gave them less weight."
            * (analysis.design.preset.robust_scaling and not options.weights)
        )
    if stated.any() and analysis.design.n_families < analysis.design.n_people:
        column = family_column(maps, options)
        yield f"Subjects with the same {column} were kept in one fold, and permuted together."
    sites = [column for column in site_table(maps) if column in analysis.covariates]
    if sites and analysis.design.preset.regresses_covariates:
        yield f"{in_words(sites)} was regressed out of the maps; --covariates none would keep it."
