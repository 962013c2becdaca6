"""Surveys, counts of votes, tables with no header, rows of totals, and files with several faults."""

import re

import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator
from pplcrowd.data import read_annotations, read_gold
from pplcrowd.data.annotations import as_annotations
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.io.tables import write_csv
from pplcrowd.errors import CrowdWarning, InputError
from tests.data.io.test_platforms import noted, triples

pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")
SURVEY = [("Q1", "ann", "cat"), ("Q1", "bob", "dog"), ("Q2", "ann", "dog")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("annotator,Q1,Q2\nann,cat,dog\nbob,dog,\n", {}),
        ("who,Q1,Q2\nann,cat,dog\nbob,dog,\n", {}),
        ("Timestamp,Email Address,Q1,Q2,Comments\n1 May,ann,cat,dog,fun\n2 May,bob,dog,,\n", {}),
        ("Respondent ID,Collector ID,Q1,Q2\n,,Response,Response\nann,9,cat,dog\nbob,9,dog,\n", {}),
        (
            "id,code,Q1,Q2,pet\n1,ann,cat,dog,cat\n2,bob,dog,,dog\n",
            {"annotator_column": "code", "label_column": "Q*"},
        ),
    ],
)
def test_a_row_per_person(save, text, options):
    assert triples(read_annotations(save("form.csv", text), layout="survey", **options)) == SURVEY


def test_a_survey_leaves_out_questions_about_the_person(save):
    path = save("form.csv", "name,country,Q1,Q2\nann,Peru,cat,dog\nbob,Chad,dog,\n")
    with pytest.warns(CrowdWarning, match="'country'.*--label-column"):
        assert triples(read_annotations(path, layout="survey")) == SURVEY
    ratings = save("form.csv", "Timestamp,Q1,Q2\n1 May,0.5,1.5\n2 May,2.5,\n")
    assert triples(read_annotations(ratings, layout="survey", task="regression")) == [
        ("Q1", "2", 0.5),
        ("Q1", "3", 2.5),
        ("Q2", "2", 1.5),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "rater,img1,img2\nann,cat,dog\nbob,dog,cat\n",
        "respondent,Q1,Q2\nann,cat,dog\nbob,dog,cat\n",
        "name,a.jpg,b.jpg\nann,cat,dog\nbob,dog,cat\n",
        "subject,stim_1,stim_2\nann,cat,dog\nbob,dog,cat\n",
        "Timestamp,Is it a cat?,And this?\n1 May,yes,no\n2 May,no,no\n",
    ],
)
def test_a_survey_is_not_read_the_wrong_way_round(save, text):
    with pytest.raises(InputError, match="--layout survey"):
        read_annotations(save("form.csv", text))


def test_rows_that_may_be_people_or_items_get_a_warning(save):
    with pytest.warns(CrowdWarning, match="--layout survey"):
        labels = read_annotations(save("codes.csv", "participant,ann,bob\np1,cat,dog\np2,dog,cat\n"))
    assert list(labels.annotator_ids) == ["ann", "bob"]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("Timestamp,name,Pet?,Pet?\n1 May,ann,cat,dog\n2 May,bob,dog,\n", ["Pet? (1)", "Pet? (2)"]),
        ("Respondent ID,Pet?,\n,one,two\nann,cat,dog\nbob,dog,\n", ["Pet? one", "Pet? two"]),
        ("ID,Email,Name,Q1,Q2\nann,anonymous,,cat,dog\nbob,anonymous,,dog,\n", ["Q1", "Q2"]),
        ("who,Q1,Q2\n,Response,Response\nann,cat,dog\nbob,dog,\n", ["Q1", "Q2"]),
        ("ResponseId,Q1,Q2\nResponse ID,It purrs,It barks\nann,cat,dog\nbob,dog,\n", ["Q1", "Q2"]),
    ],
    ids=["Google Forms", "SurveyMonkey", "Microsoft Forms", "second header", "Qualtrics as xlsx"],
)
def test_the_headers_of_survey_tools(save, text, items):
    expected = [(items[item == "Q2"], person, label) for item, person, label in SURVEY]
    assert triples(read_annotations(save("form.csv", text), layout="survey")) == expected


def test_two_questions_about_the_person_may_share_their_answers(save):
    path = save("form.csv", "name,Adult,Owner,Q1,Q2,Q3\nann,yes,no,cat,dog,cat\nbob,yes,yes,dog,,dog\n")
    with pytest.warns(CrowdWarning, match="'Adult', 'Owner'"):
        assert list(read_annotations(path, layout="survey").item_ids) == ["Q1", "Q2", "Q3"]


def test_nameless_rows_of_two_surveys_are_different_people(save):
    files = [save(name, "Q1,Q2\ncat,dog\ndog,dog\n") for name in ("may.csv", "june.csv")]
    assert read_annotations(files, layout="survey").n_annotators == 4


def test_a_survey_in_memory_reads_as_its_file_does():
    table = pd.DataFrame({"Q1": ["cat", "dog"], "Q2": ["dog", None]}, index=["ann", "bob"])
    assert triples(as_annotations(table, reading={"layout": "survey"})) == SURVEY


@pytest.mark.parametrize("layout", ["wide", "survey", "counts"])
def test_a_long_table_is_not_forced_into_another_layout(save, layout):
    with pytest.raises(InputError, match="leave out --layout"):
        read_annotations(save("labels.csv", "item,annotator,label\na,ann,1\nb,bob,2\n"), layout=layout)


def test_qualtrics(save):
    ids = ["status", "_recordId", "QID1", "QID2", "QID3_TEXT", "QID4_PAGE_SUBMIT"]
    rows = [
        ["Response Type", "Response ID", "It purrs", "It barks", "Why?", "Timing"],
        [f'{{"ImportId":"{name}"}}' for name in ids],
        ["Survey Preview", "me", "dog", "dog", "", "3"],
        ["IP Address", "ann", "cat", "dog", "cat", "4"],
        ["IP Address", "bob", "dog", "", "dog", "5"],
    ]
    path = save("survey.csv", pd.DataFrame(rows, columns=["Status", "ResponseId", "Q1", "Q2", "Q3", "Q4"]))
    labels = read_annotations(path)
    assert triples(labels) == triples(read_annotations(path, layout="survey")) == SURVEY
    assert labels.content["Q2"] == "It barks" and noted(labels, "1 preview")


COUNTS = {"a": (3, 0), "b": (1, 2), "c": (2, 1), "d": (0, 3), "e": (3, 0)}


def test_counts_of_votes(save):
    rows = [
        f"{item},{name},{n}\n"
        for item, ns in COUNTS.items()
        for name, n in zip(("cat", "dog"), ns, strict=True)
    ]
    labels = read_annotations(save("long.csv", "item,label,votes\n" + "".join(rows)))
    votes = pd.crosstab(labels.to_long()["item"], labels.to_long()["label"])
    assert {item: tuple(row) for item, row in votes.iterrows()} == COUNTS
    assert labels.n_repeats == 0 and noted(labels, "not real people")
    assert triples(read_annotations(save("back.csv", "item,label,n\n" + "".join(rows[::-1])))) == triples(
        labels
    )

    wide = save(
        "wide.csv", "item,cat,dog\n" + "".join(f"{item},{a},{b}\n" for item, (a, b) in COUNTS.items())
    )
    with pytest.raises(InputError, match="--layout counts"):
        read_annotations(wide)
    assert triples(read_annotations(wide, layout="counts")) == triples(labels)
    with pytest.raises(InputError, match=r"row 3.*'-1' is not a count"):
        read_annotations(save("long.csv", "item,label,n\na,cat,2\na,dog,-1\n"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("votes.csv", "item,cat,dog\na,3,\nb,1,2\nc,,3\nd,2,1\n"),
        ("votes.csv", "item,n_cat,n_dog\na,3,0\nb,1,2\nc,0,3\nd,2,1\n"),
        ("votes.csv", "item,label,k\na,cat,3\nb,cat,1\nb,dog,2\nc,dog,3\nd,cat,2\nd,dog,1\n"),
        ("votes.json", {i: {"cat": n, "dog": 3 - n} for i, n in zip("abcd", (3, 1, 0, 2), strict=True)}),
    ],
)
def test_counts_in_other_forms_are_read_with_the_flag(save, name, content):
    with pytest.raises(InputError, match="--layout counts"):
        read_annotations(save(name, content))
    labels = read_annotations(save(name, content), layout="counts")
    assert labels.n_labels == 12 and list(np.bincount(labels.item, labels.label == 0)) == [3, 1, 0, 2]


def test_uneven_counts_get_a_warning_and_ratings_do_not(save):
    rng = np.random.default_rng(0)
    counts = [rng.multinomial(rng.integers(3, 6), rng.dirichlet([0.3] * 3)) for _ in range(20)]
    ratings = rng.integers(0, 4, (20, 1)) + rng.integers(0, 2, (20, 3))
    one, other = (
        save(name, pd.DataFrame(cells, columns=list("pqr")).reset_index(names="item"))
        for name, cells in (("counts.csv", counts), ("ratings.csv", ratings))
    )
    with pytest.warns(CrowdWarning, match="--layout counts"):
        read_annotations(one)
    assert read_annotations(other).n_labels == 60


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ("N,,,N,PRON\nV,V,,V,\nADJ,,ADJ,,ADV\n,V,,V,ADV\nN,,,N,PRON\n", "classification"),
        ("bird,,cat\ncat,cat,dog\ndog,dog,\ncat,,cat\n", "classification"),
        (
            "question,answer,\nanswer,answer,answer\nquestion,,question\nanswer,question,answer\n",
            "classification",
        ),
        ("1.5,2.5,\n3.1,,2.2\n4.4,4.1,3.9\n", "regression"),
    ],
)
def test_a_first_row_of_labels_is_no_header(save, text, task):
    cells = [cell for cell in re.split("[,\n]", text) if cell]
    assert [str(label) for *_, label in triples(read_annotations(save("mace.csv", text), task=task))] == cells


@pytest.mark.parametrize(("first", "n_items"), [("0,1,2", 4), ("2,0,1", 5)])
def test_a_first_row_that_could_be_names_or_labels_gets_a_warning(save, first, n_items):
    with pytest.warns(CrowdWarning, match="labels"):
        assert read_annotations(save("mace.csv", f"{first}\n0,0,1\n2,2,2\n1,1,\n0,0,0\n")).n_items == n_items


@pytest.mark.parametrize("layout", [None, "wide"])
def test_a_table_with_no_header_keeps_its_first_row_and_its_line_numbers(save, layout):
    labels = read_annotations(save("mace.csv", "N,,,N\nV,V,,V\n\n,V,N,N\n"), layout=layout)
    assert labels.to_wide().fillna("").agg("".join, axis=1).to_dict() == {"0": "NN", "1": "VVV", "3": "VNN"}


@pytest.mark.parametrize(
    "text",
    [
        "img1,cat,cat\nimg2,dog,cat\nimg3,dog,dog\n",
        "A,B,C\nB,A,C\nB,B,B\nB,C,B\n",
        "1,1,0\n1,2,1\n2,1,0\n2,2,0\n",
        "1,1,0,1\n2,0,0,1\n3,1,1,1\n4,0,1,0\n",
    ],
)
def test_ids_with_no_header_are_not_taken_for_labels(save, text):
    with pytest.raises(InputError, match="header row"):
        read_annotations(save("labels.csv", text))


@pytest.mark.parametrize(
    ("last", "is_item"),
    [
        ("total,2,1", True),
        ("Total,1,1", True),
        ("total,x,", True),
        ("Total,c3,c2", True),
        ("Total,1.5,2", True),
        ("total,4,4", True),
        ("total,5,6", False),
        ("total,3,3", False),
        ("Total,1.67,2", False),
        ("Grand total,,", False),
    ],
)
def test_only_a_row_that_sums_up_is_a_total(save, last, is_item):
    labels = read_annotations(
        save("words.csv", f"item,ann,bob\na,1,2\nb,2,2\nc,2,2\n{last}\n"), layout="wide"
    )
    assert labels.n_items == 3 + is_item


@pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
def test_an_apostrophe_is_taken_off_only_in_our_own_tables(save, tmp_path):
    with pytest.warns(CrowdWarning, match="Kept apart"):
        labels = read_annotations(save("labels.csv", "item,ann,bob\n'=a,x,x\n=a,y,y\n=b,=z,=z\n"))
    assert list(labels.item_ids) == ["'=a", "=a", "=b"]
    write_csv(Aggregator("majority-vote").fit(labels).items_, tmp_path / "out.csv")
    assert read_gold(tmp_path / "out.csv").to_dict() == {"'=a": "x", "=a": "y", "=b": "=z"}
    copied = read_gold(save("gold.csv", "item,label\n'=a,x\n'=b,'=z\n"))  # from our table, by hand
    assert list(match_ids(copied.index, labels.item_ids)) == [0, 2]
    assert list(labels.classes[match_classes(copied, labels.classes)]) == ["x", "=z"]


def test_faults_are_reported_together(save):
    rows = [
        "a,ann,x",
        "a,bob,x,y",
        ",cy,y",
        "1.23457E+17,ann,x",
        "b,,y",
        "b,ann,#REF!",
        "c,ann,x|y",
        "c,bob,x,,z",
    ]
    files = [save("one.csv", "\n".join(["item,annotator,label", *rows])), save("two.csv", "")]
    with pytest.raises(InputError) as error:
        read_annotations(files)
    first, *lines = str(error.value).splitlines()
    causes = ["row 3: 4 cells", "row 9: 5 cells", "two.csv is empty", "failed calculation", "multi-label"]
    causes += ["rounded", "no item id", "no annotator id"]
    assert first == "The input has 8 faults:"
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 8


def test_comparisons_name_their_task_and_take_other_headers(save):
    with pytest.raises(InputError, match="--task pairwise"):
        read_annotations(save("pairs.csv", "annotator,left,right,label\nann,p,q,p\n"))
    path = save("pairs.csv", "annotator,new,old,label\nann,p,q,q\n")
    labels = read_annotations(path, task="pairwise", item_column="old,new")
    assert labels.to_long().to_dict("records") == [
        {"annotator": "ann", "left": "q", "right": "p", "label": "left"}
    ]
