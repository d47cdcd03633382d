"""Tables as people really save them."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, analysis_of, derivative, write_maps, write_table
from hypothesis import example, given
from hypothesis import strategies as st

from sidernipype import UserError
from sidernipype.datasets.cells import as_numbers
from sidernipype.datasets.labels import taken_as_missing
from sidernipype.datasets.readers.fmriprep import read_events
from sidernipype.utils.files import read_text
from sidernipype.utils.names import file_labels

UNTIDY = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "commas": lambda text: text.replace("\t", ","),
    "semicolons and decimal commas": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text).replace(
        "\t", ";"
    ),
    "header": lambda text: (
        text.split("\n")[0].upper().replace("\t", " \t ") + "\n" + text.split("\n", 1)[1]
    ),
    "blank rows": lambda text: text.replace("\n", "\n\n\t\t\n"),
    "title": lambda text: "Our study, final\n\n" + text,
    "participant_id": lambda text: text.replace("subject", "participant_id"),
    "quotes": lambda text: re.sub(r"[^\t\n]+", r'"\g<0>"', text),
}


@pytest.mark.parametrize("change", UNTIDY.values(), ids=UNTIDY)
def test_untidy_tables_mean_the_same(tmp_path, change):
    table = write_maps(tmp_path, conditions=("Na", "None", "null"))
    people = pd.DataFrame(
        {"subject": [f"sub-{n:02}" for n in range(8, 0, -1)], "age": np.arange(8, 0, -1) + 20.5}
    )
    events = pd.DataFrame(
        {"onset": [0.5, 2.25, 4], "duration": [1.5, None, 1], "trial_type": ["a", "NA", None]}
    )
    for name, frame in (("maps", table), ("participants", people), ("events", events)):
        path = write_table(frame, tmp_path / f"{name}.tsv")
        path.write_bytes(change(path.read_text()).encode())
    analysis = analysis_of(tmp_path / "maps.tsv", covariates="Age")
    assert list(analysis.maps.subject) == list(table["subject"])
    assert list(analysis.maps.label) == list(table["condition"])
    np.testing.assert_allclose(
        analysis.design.covariates[::3, 0], (np.arange(8) - 3.5) / np.arange(8).std()
    )
    assert read_events(tmp_path / "events.tsv", ["NA"]).to_numpy().tolist() == [
        ["a", 0.5, 1.5],
        ["NA", 2.25, 0],
    ]


def test_spellings_of_subjects_runs_and_conditions(tmp_path):
    table = write_maps(tmp_path, conditions=("successful stop", "a-b", "a+b"))
    table = table.astype(str)
    table.loc[0, ["subject", "run", "condition"]] = "sub-01", "run-01", "successfulStop"
    analysis = analysis_of(write_table(table, tmp_path / "maps.tsv"))
    assert (analysis.design.n_people, set(analysis.maps.run)) == (8, {"1"})
    assert analysis.classes == ["a+b", "a-b", "successful stop"]
    chosen = analysis_of(tmp_path / "maps.tsv", conditions=["Successful_Stop", "a+b"])
    assert chosen.maps.label.value_counts().to_dict() == {"Successful_Stop": 8, "a+b": 8}


@given(st.lists(st.text(max_size=5), unique=True))
def test_file_labels_are_safe_and_stay_apart(names):
    labels = [label.lower() for label in file_labels(names).values()]
    assert len(set(labels)) == len(names)
    assert all(re.fullmatch("[a-z0-9]+", label) for label in labels)


def test_numbers_and_accents_as_people_write_them(tmp_path):
    cells = pd.Series(["1,200.5", "1.200,5", "1\u00a0200,5", "−0,5", "NaN", "1e3"], dtype=object)
    np.testing.assert_array_equal(as_numbers(cells, "x"), [1200.5] * 3 + [-0.5, np.nan, 1000])
    with pytest.raises(UserError, match="decimals or thousands"):
        as_numbers(pd.Series(["987", "1,234"], dtype=object), "x")
    write_maps(tmp_path, conditions=("e\u0301chec", "go"))
    assert analysis_of(tmp_path / "maps.tsv").selection.conditions == ["go", "échec"]


def test_a_table_that_lists_two_statistics_of_each_map(tmp_path):
    root = derivative(tmp_path, "{s}_{c}_stat-z", "{s}_{c}_stat-t")
    rows = [(path.name, *path.name.split("_")[:2]) for path in root.glob("*.gz")]
    path = write_table(pd.DataFrame(rows, columns=["path", "subject", "condition"]), root / "t.tsv")
    assert list(analysis_of(path).maps.path.str.contains("stat-z")) == [True] * 10


def test_faulty_tables_name_the_cause(tmp_path, refused):
    table, path = write_maps(tmp_path), tmp_path / "maps.tsv"
    write_table(
        pd.DataFrame({"participant_id": range(1, 8), "age": range(21, 28)}),
        tmp_path / "participants.tsv",
    )
    assert "no value for '08'" in refused(65, path, "--covariates", "age")
    write_table(table.assign(age=["?", *range(15)]), path)
    assert "'?' among numbers" in refused(65, path, "--covariates", "age")
    assert "'condition'" in refused(65, write_table(table.drop(columns="condition"), path))
    assert "line '3'" in refused(
        65, write_table(table.assign(subject=table["subject"].mask(table.index == 1)), path)
    )
    for name in ("broken.xlsx", "broken.csv"):
        (tmp_path / name).write_bytes(bytes(range(256)))
        assert name in refused(65, tmp_path / name)
    path.write_text(table.to_csv(sep="\t", index=False).replace("\tb\n", "\tb\tc\n", 1))
    assert "Line 3" in refused(65, path)
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        for name in ("old", "new"):
            table.to_excel(book, sheet_name=name)
    assert "2 sheets" in refused(65, tmp_path / "two.xlsx")


def as_workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Notes"]).to_excel(book, sheet_name="notes")
        table.to_excel(book, startrow=2, startcol=1, index=False)


def as_r_writes(table, path, **settings):
    table.set_axis(table.index + 1).to_csv(path, index_label=False, **settings)


SAVED = {
    "workbook.xlsx": as_workbook,
    "windows.csv": lambda t, p: t.to_csv(p, index=False, sep=";", decimal=",", encoding="cp1252"),
    "unicode.txt": lambda t, p: t.to_csv(p, index=False, sep="\t", encoding="utf-16"),
    "mac.csv": lambda t, p: t.to_csv(p, index=False, lineterminator="\r"),
    "pandas.csv": lambda t, p: t.reset_index(names="Unnamed: 0").to_csv(p),
    "r_tabs.tsv": lambda t, p: as_r_writes(t, p, sep="\t"),
    "r_commas.csv": as_r_writes,
    "r_default.txt": lambda t, p: as_r_writes(t, p, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "joined.csv": lambda t, p: p.write_text("".join(t[i::2].to_csv(index=False) for i in (0, 1))),
}


@pytest.mark.parametrize("name", SAVED)
def test_tables_as_programs_save_them(tmp_path, name):
    table = write_maps(tmp_path, conditions=("répit µ", "a, b"), rt=np.arange(16) / 4)
    expected = analysis_of(tmp_path / "maps.tsv", covariates="rt")
    SAVED[name](table, tmp_path / name)
    found = analysis_of(tmp_path / name, covariates="rt")
    assert (found.maps.files, list(found.maps.label)) == (
        expected.maps.files,
        list(expected.maps.label),
    )
    assert list(found.maps.extra) == ["rt"]
    np.testing.assert_array_equal(found.design.covariates, expected.design.covariates)


@given(st.text("aé€±βµ…боль痛 ", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-16"]))
@example("боль\n2,покой", "utf-8")
def test_unicode_is_never_taken_for_a_windows_code_page(tmp_path_factory, word, encoding):
    (path := tmp_path_factory.getbasetemp() / "text").write_text(f"1,{word}\n", encoding)
    assert read_text(path) == f"1,{word}\n"


def test_events_with_columns_that_differ_only_in_case(tmp_path):
    (path := tmp_path / "events.tsv").write_text(
        "Onset\tonset\tduration\ttrial_type\tRT\trt\n900\t1\t2\tgo\t3\t4\n"
    )
    assert read_events(path).to_numpy().tolist() == [["go", 1, 2]]


@pytest.mark.parametrize("missing", ["NA", "NaN", "#N/A", "<NA>"])
def test_a_missing_value_is_never_a_class_unless_it_is_listed(tmp_path, missing):
    groups = np.repeat(["patient", "control", missing], 8)
    table, path = write_maps(tmp_path, 12, group=groups), tmp_path / "maps.tsv"
    analysis = analysis_of(path, label_column="group")
    assert analysis.selection.conditions == ["control", "patient"]
    assert f"'{missing}' of 8 maps" in taken_as_missing(analysis.maps, analysis.options)
    with pytest.raises(UserError, match="no value for '09'"):
        analysis_of(path, covariates="group")
    write_table(table.assign(condition=groups, run=[1, missing] * 12), path)
    assert analysis_of(path).maps.labelled.sum() == 16
    analysis = analysis_of(path, conditions=["patient", missing])
    assert analysis.maps.label.value_counts().to_dict() == {"patient": 8, missing: 8}
    assert (set(analysis.maps.run), taken_as_missing(analysis.maps, analysis.options)) == (
        {"1", ""},
        "",
    )
    with pytest.raises(UserError, match="taken as missing"):
        analysis_of(write_table(table.replace({"condition": {"a": missing}}), path))
    with pytest.raises(UserError, match="no subject on line '2'"):
        analysis_of(write_table(table.replace({"subject": {"01": missing}}), path))
    path.write_text(f"onset,duration,trial_type\n1,{missing},go\n{missing},1,go\n2,1,{missing}\n")
    assert read_events(path).to_numpy().tolist() == [["go", 1, 0]]


def test_subjects_and_conditions_that_a_spreadsheet_rewrote(tmp_path):
    table, path = write_maps(tmp_path, 12, ("1", "2.5"), n_runs=3), tmp_path / "maps.tsv"
    expected = analysis_of(path)
    for run, subject, conditions in ((2, "{:.0f}", ["1.0", "2.50"]), (3, "{:.1f}", ["01", "2,5"])):
        rows = table["run"] == run
        table.loc[rows, "subject"] = table["subject"][rows].astype(float).map(subject.format)
        table.loc[rows, "condition"] = conditions * 12
    found = analysis_of(write_table(table, path), conditions=["1", "2.5"])
    assert (found.maps.files, list(found.maps.label)) == (
        expected.maps.files,
        list(expected.maps.label),
    )
    np.testing.assert_array_equal(found.design.people, expected.design.people)
    assert len(analysis_of(path).classes) == 2
    assert analysis_of(path, participant_label=[1, "002", "sub-3", "4.0"]).design.n_people == 4
    with pytest.raises(UserError, match="one person or several"):
        analysis_of(write_table(table.assign(run=1), path))


@pytest.mark.parametrize(
    ("content", "word"),
    [({"bolds": {"run": 1}}, "bolds"), ({"bold": {"rnu": None}}, "rnu"), ({"sesion": 1}, "sesion")],
)
def test_a_mistyped_key_in_a_filter_is_an_error(tmp_path, refused, content, word):
    write_maps(tmp_path, n_runs=2)
    (path := tmp_path / "filter.json").write_text(json.dumps(content))
    for source in (tmp_path / "maps.tsv", EXAMPLES / "lab"):
        assert f"'{word}'" in refused(64, source, "--bids-filter-file", path)
    path.write_text(json.dumps({"bold": {"run": 2, "acq": None}, "t1w": {"rec": "a"}, "fmap": {}}))
    for source in (tmp_path / "maps.tsv", EXAMPLES / "lab"):
        assert set(analysis_of(source, bids_filter_file=path).maps.run) == {"2"}


def test_file_labels_in_other_scripts_can_be_recognised():
    assert file_labels(["боль", "πόνος", "휴식", "répit"]) == {
        "боль": "bol",
        "πόνος": "ponos",
        "휴식": "HyuSig",
        "répit": "repit",
    }
