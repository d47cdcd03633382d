"""What a library and a source gain on public studies. docs/accuracy.md describes DATA.

Every model is scaled and fitted on the training people alone, and all get the same folds.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from benchmarks.common import in_parallel, show
from sidernipype import Library, SIDeR
from sidernipype.evaluation.crossval import mean_score
from sidernipype.evaluation.statistics import forced_choice
from sidernipype.learning.arrays import codes_of
from sidernipype.learning.design import Design
from sidernipype.learning.library import relative_units

#: These were not targets while the library's settings were chosen.
CONFIRMING = {"cauvet2009muslang", "ds002", "ds017B", "ds051", "ds108", "ds116"}
PEERS = {
    "SVM": SVC(kernel="linear", C=10),
    "logistic regression": LogisticRegression(alpha=0.01, max_iter=1000),
    "shrinkage LDA": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
}
KINDS = ["single map", "forced choice"]


@cache
def studies(folder):
    return {
        path.parent.name: pd.read_csv(path, sep="\t", dtype={"subject": str})
        for path in sorted(folder.glob("*/maps.tsv"))
    }


def features(table):
    return table.filter(like="f_").to_numpy()


@cache
def library(folder, study, kind):
    """The studies of other people: as they are, with their features shuffled, or replaced by noise."""
    people = studies(folder)[study]["dataset"][0]
    table = pd.concat(own for own in studies(folder).values() if own["dataset"][0] != people)
    X, rng = features(table), np.random.default_rng(0)
    X = {"real": X, "shuffled": rng.permutation(X, axis=1), "noise": rng.normal(size=X.shape)}[kind]
    return Library.learn(
        X,
        table["condition"],
        subjects=table["dataset"] + table["subject"],
        experiments=table["experiment"],
        runs=table["run"],
    )


def pair(folder, study, first, second):
    """A person's k-th map of each condition is run k."""
    table = studies(folder)[study].query("condition in [@first, @second]")
    return table.assign(
        run=table.groupby(["subject", "condition"]).cumcount(),
        condition=table["condition"] == first,
    )


def pooled(table, training, source, like):
    """The target's scaled maps; and its training maps stacked on the source's, which get their mean.

    As in the command, each experiment is standardised, and then given the sizes that `like` makes of the
    target's deviations.
    """
    deviations, rows = features(table)[training].std(axis=0), [table[training]]
    X = features(table) * like(deviations) / deviations
    stack = [X[training]]
    if source is not None:
        stack.append(scale(features(source)) * like(deviations) + stack[0].mean(axis=0))
        rows.append(source.assign(subject="source " + source["subject"]))
    return X, np.vstack(stack), pd.concat(rows)


def peer(model, source, table, training, adapts):
    X, stack, rows = pooled(table, training, source, lambda own: len(own) ** -0.5)
    model.fit(stack - stack.mean(axis=0), rows["condition"])
    return (model.decision_function(X[~training] - stack.mean(axis=0)),) * 2


def ours(library, source, table, training, adapts):
    """Decisions on each map alone, and those that a forced choice is scored from."""
    X, stack, rows = pooled(table, training, source, relative_units)
    model, new = SIDeR(library=library, target=rows["experiment"].iloc[0]), table[~training]
    known = {"subjects": rows["subject"], "runs": rows["run"], "experiments": rows["experiment"]}
    single = model.fit(stack, rows["condition"], **known).decision_function(X[~training])
    if not adapts:
        return single, single
    return single, model.decision_function(X[~training], subjects=new["subject"], runs=new["run"])


def held_out(part, people, repeats):
    """For each repeat, masks of the maps that are tested together."""
    for seed in range(repeats * (10 if part == "6 people" else 1)):
        order = np.random.default_rng(seed).permutation(people.unique())
        k = 5 if part == "pairs" else 2
        groups = [order[6:]] if part == "6 people" else [order[n::k] for n in range(k)]
        yield [people.isin(group).to_numpy() for group in groups]


def score(model, table, masks, adapts):
    both = zip(*(model(table, ~test, adapts) for test in masks))
    single, together = (np.concatenate(own).reshape(1, np.sum(masks), -1) for own in both)
    tested, names = pd.concat(table[test] for test in masks), np.unique(table["condition"])
    design = Design.of(
        np.searchsorted(names, tested["condition"]),
        len(names),
        codes_of(tested["subject"]),
        runs=codes_of(tested["run"]),
    )
    return mean_score(design, single), forced_choice(design, together).value


def analysis(folder, repeats, task):
    part, study, *named = task
    table = pair(folder, study, *named[:2]) if named else studies(folder)[study]
    models = {name: partial(peer, model, None) for name, model in PEERS.items()}
    models["sider, no library"] = partial(ours, None, None)
    for kind in ("real", "noise", "shuffled"):
        models[f"sider, {kind} library"] = partial(ours, library(folder, study, kind), None)
    if named[2:]:
        source = pair(folder, *named[2:])
        models |= {
            "pooled ridge, source": partial(peer, RidgeClassifier(), source),
            "sider, source": partial(ours, None, source),
            "sider, reversed source": partial(
                ours, None, source.assign(condition=~source["condition"])
            ),
        }
    draws, name = list(held_out(part, table["subject"], repeats)), " ".join([study, *named[:2]])
    return [
        (part, name, study in CONFIRMING, method, *score(model, table, masks, part != "6 people"))
        for method, model in models.items()
        for masks in draws
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.data / "studies"
    pairs, transfers = (
        pd.read_csv(folder / f"{name}.tsv", sep="\t").to_numpy() for name in ("pairs", "transfers")
    )
    tasks = [
        *(("pairs", *row) for row in pairs),
        *(("many conditions", study) for study in studies(folder)),
        *(("6 people", *row) for row in transfers),
    ]
    found = in_parallel(partial(analysis, folder, arguments.repeats), tasks)
    keys = ["part", "analysis", "confirming", "method"]
    table = pd.DataFrame([row for rows in found for row in rows], columns=[*keys, *KINDS])
    table = 100 * table.groupby(keys, sort=False).mean()
    for part, own in table.groupby("part", sort=False):
        show(part, own.groupby("method", sort=False).mean())
    gains = table.xs("sider, real library", level="method") - table.xs("SVM", level="method")
    show("The lead over the SVM", gains.groupby(["part", "confirming"]).mean())
    show("Where the SVM wins by more than a point", gains[gains.min(axis=1) < -1])


if __name__ == "__main__":
    main()
