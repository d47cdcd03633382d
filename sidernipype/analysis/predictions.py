"""From held-out decisions to tables by map, by condition and by subject."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from sidernipype.analysis.analysis import Analysis
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.statistics import FORCED_CHOICE, choices_by_person, mean_correlation
from sidernipype.learning.arrays import Array, decide, one_hot
from sidernipype.learning.probabilities import likelihood_factor, probabilities

_COLUMNS = ["analysis", "method", "repeat", "fold", "path", "subject", "condition", "predicted"]
_COLUMNS += ["decision", "dataset", "session", "run", "trial", "probability"]


def prediction_table(
    analysis: Analysis, held: dict[str, HeldOut], unlabelled: dict[str, Array]
) -> pd.DataFrame:
    """A row for each held-out map and repeat, and for each map that the final fits predicted."""
    maps = analysis.maps.frame.assign(
        condition=analysis.maps.label, map=analysis.maps.extra.get("map", "")
    )
    classes = analysis.classes
    parts = []

    def add(rows: Any, decisions: Array, factors: Any, **columns: Any) -> None:
        columns |= {"predicted": analysis.predictions(decisions), "decision": decisions.max(axis=1)}
        columns["probability"] = (
            probabilities(factors * decisions).max(axis=1) if classes else np.nan
        )
        columns |= {f"decision_{name}": own for name, own in zip(classes, decisions.T)}
        if not held[columns["method"]].has_threshold:
            columns["predicted"] = np.nan
        parts.append(maps.iloc[rows].assign(analysis=analysis.selection.name, **columns))

    for method, own in held.items():
        repeats, n, c = own.decisions.shape
        factors = np.ones((repeats, n, 1))
        for repeat, folds in enumerate(own.folds):
            for tested in one_hot(folds).T > 0:  # A fold's own labels never set its probabilities.
                factors[repeat, tested] = _factor(analysis, own, own.decisions[repeat], ~tested)
        numbers = {"repeat": np.arange(repeats).repeat(n), "fold": own.folds.ravel()}
        numbers = {name: (values + 1).astype(str) for name, values in numbers.items()}
        add(
            np.tile(np.arange(n), repeats),
            own.decisions.reshape(-1, c),
            factors.reshape(-1, 1),
            method=method,
            **numbers,
        )
        if len(new := unlabelled.get(method, np.empty(0))):
            known = own.decisions if analysis.options.adapt else own.single
            factor = _factor(analysis, own, known[0], np.ones(n, bool))
            # Within people, the held-out decisions are of other models. Finished models hold nothing out.
            if analysis.options.within_subject or analysis.options.weights:
                factor = np.nan
            add(slice(-len(new), None), new, factor, method=method, repeat="", fold="")
    each = [f"decision_{name}" for name in classes if len(classes) > 2]
    numbered = ["map"] * bool(maps["map"].any())
    return pd.concat(parts, ignore_index=True)[_COLUMNS + each + numbered]


def _factor(analysis: Analysis, held: HeldOut, decisions: Array, which: Array) -> float:
    """What turns a method's decisions into log-likelihoods, judged on these held-out maps."""
    if not analysis.classes or held.calibrated:
        return 1.0
    labels = analysis.design.labelled_target.labels[which, 0]
    return likelihood_factor(decisions[which], labels) if which.any() else np.nan


def confusion_table(analysis: Analysis, held: dict[str, HeldOut]) -> pd.DataFrame:
    """For each method and true condition, the share of its maps that was predicted as each."""
    names = analysis.selection.conditions
    labels = analysis.design.labelled_target.labels[:, 0]
    rows = []
    for method, own in held.items() if names else ():
        predicted = decide(np.vstack(list(own.decisions)), len(names))
        order = [analysis.classes.index(name) for name in names]
        shares = confusion_matrix(
            np.tile(labels, len(own.decisions)), predicted, labels=order, normalize="true"
        )
        rows += [(method, name, *row) for name, row in zip(names, shares)]
    return pd.DataFrame(rows, columns=["method", "condition", *names])


def subject_table(
    analysis: Analysis, decisions: dict[str, Array], headlines: dict[str, str]
) -> pd.DataFrame:
    """Subjects by methods: the accuracy when held out, or the mean absolute error.

    headlines: where a method's is the forced choice, so is each subject's score.
    """
    design, columns = analysis.design.labelled_target, {}
    for method, own in decisions.items():
        if headlines.get(method) == FORCED_CHOICE:
            columns[method] = choices_by_person(design, own)
            continue
        predicted = decide(own.transpose(1, 2, 0), design.n_classes)
        found = predicted == design.labels if design.n_classes else abs(predicted - design.labels)
        columns[method] = pd.Series(found.mean(axis=1)).groupby(design.people).mean()
    return pd.DataFrame({"subject": analysis.subject_names} | columns).reset_index(drop=True)


def subject_weights(
    analysis: Analysis, held: dict[str, HeldOut]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """MSL's β over the folds; and how well it agrees across folds and across an ensemble's members."""
    tables, agreement, names = [pd.DataFrame()], [], analysis.subject_names
    for method, notes in ((method, own.notes) for method, own in held.items()):
        if "beta" not in notes[0] or all(np.ptp(note["beta"]) < 1e-3 for note in notes):
            continue
        # Scale each fold's weights so that equal ones are 1, however many people it has.
        betas = [
            pd.Series(n["beta"].mean(axis=0) * len(n["people"]) ** 0.5, n["people"]) for n in notes
        ]
        by_fold = pd.DataFrame(betas).reindex(columns=names.index)
        agreement.append((method, "folds", mean_correlation(by_fold.to_numpy())))
        if len(notes[0]["beta"]) > 1:
            agreement.append(
                (method, "members", float(np.mean([mean_correlation(n["beta"]) for n in notes])))
            )
        table = pd.DataFrame({"subject": names, "weight": by_fold.mean(), "sd": by_fold.std()})
        tables.append(table.assign(folds=by_fold.count(), method=method))
    return pd.concat(tables), pd.DataFrame(agreement, columns=["method", "across", "correlation"])


def single_subject_table(analysis: Analysis, held: HeldOut | None) -> pd.DataFrame:
    """The accuracy of each training subject's own SVM (rows) on each held-out subject (columns)."""
    if held is None:
        return pd.DataFrame()
    design, names, parts = analysis.design.labelled_target, analysis.subject_names, []
    for note in held.notes:
        hits = decide(note["members"], design.n_classes) == design.labels[note["test"]]
        parts.append(pd.DataFrame(hits, design.people[note["test"]], note["people"], float))
    table = pd.concat(parts).groupby(level=0).mean().T.sort_index()
    return table.rename(index=names, columns=names).reset_index(names="trained_on")
