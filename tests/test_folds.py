"""Folds that are the values of a column."""

import numpy as np
import pytest
from helpers import crossed, own_table, read_table, run, score, write_maps, write_study
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from sidernipype.learning.design import Design
from sidernipype.learning.scoring import Scorer


def sites_with_uneven_mixes():
    """Three sites of 12 people, with 9, 6 and 3 patients."""
    table = crossed(36, run=[1])
    site, place = np.divmod(table["person"], 12)
    ill = place < 9 - 3 * site
    return table.assign(
        site=site.map("Site {}".format), condition=np.where(ill, "patient", "control")
    )


def test_each_site_is_held_out_in_turn_and_scored_on_its_own(tmp_path, out):
    table = sites_with_uneven_mixes()
    ill = ((table["condition"] == "patient") & (table["site"] != "Site 1")).to_numpy()

    def plant(maps):
        maps[ill, :4] += 1

    path = write_study(tmp_path, table, offset=0.3, shared=table["person"] // 12, change=plant)
    results = run(path, out, folds="Site", permutations=99)

    predicted = results.predictions.query("method == 'sider'").merge(
        read_table(path)[["path", "site"]]
    )
    assert predicted.groupby("site")["fold"].nunique().tolist() == [1, 1, 1]
    theirs = [
        balanced_accuracy_score(own["condition"], own["predicted"])
        for _, own in predicted.groupby("site")
    ]
    ours = own_table(out, "folds").query("method == 'sider'")
    assert ours["value"].tolist() == ["Site 0", "Site 1", "Site 2"]
    assert ours["balanced_accuracy"].tolist() == pytest.approx(theirs, abs=1e-4)
    assert theirs[1] < 0.7 < min(theirs[0], theirs[2])
    assert score(results) == pytest.approx(np.mean(theirs), abs=1e-4)
    areas = [
        roc_auc_score(own["condition"] == "control", own["decision"])
        for _, own in predicted.groupby("site")
    ]
    assert score(results, column="auc") == pytest.approx(np.mean(areas), abs=1e-4)
    assert score(results, column="p_value") <= 0.05
    assert "each Site in turn" in results.report.read_text()


def test_answering_with_the_commonest_label_of_a_site_scores_chance():
    table = sites_with_uneven_mixes()
    strata = table["person"].to_numpy() // 12
    design = Design.of(
        1 * (table["condition"] == "patient").to_numpy(), 2, np.arange(36), strata=strata
    )
    assert Scorer(design)(np.where(strata == 0, 1.0, -1.0)[:, None, None]) == pytest.approx(0.5)


def test_a_correlation_is_the_mean_of_the_strata():
    rng = np.random.default_rng(0)
    strata = np.repeat([0, 1], [10, 30])
    y, guess = rng.normal(size=(2, 40)) + 5 * strata
    each = [np.corrcoef(y[strata == s], guess[strata == s])[0, 1] for s in (0, 1)]
    scorer = Scorer(Design.of(y, None, np.arange(40), strata=strata))
    assert scorer(guess[:, None, None]) == pytest.approx(np.average(each, weights=[1, 3]))
    assert scorer.by_stratum(guess[:, None, None])[:, 0] == pytest.approx(each)


@pytest.mark.parametrize(
    ("column", "code", "cause"),
    [
        ("run", 64, "would split subject '01'"),
        ("ward", 64, "would split the relatives '04', '05'"),
        ("city", 64, "single value"),
        ("gaps", 65, "no value for subject '01'"),
        ("lopsided", 65, "too little to train on"),
        ("place", 64, "no such column"),
        ("2.5", 64, "valid integer"),
    ],
)
def test_a_column_that_cannot_give_folds_is_refused(
    tmp_path, refused, maps_read, column, code, cause
):
    person = np.arange(8).repeat(4)
    write_maps(
        tmp_path,
        n_runs=2,
        city="x",
        ward=person // 4,
        family=np.where(person == 4, 3, person),
        gaps=np.where(person, person % 2, "n/a"),
        lopsided=person > 0,
    )
    assert cause in refused(code, tmp_path / "maps.tsv", "--folds", column)
    assert not maps_read
