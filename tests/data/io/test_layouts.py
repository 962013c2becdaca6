"""Surveys, counts of votes, tables with no header, rows of totals, and files with several faults."""

import pandas as pd
import pytest

from pplcrowd import Aggregator
from pplcrowd.data import read_annotations, read_gold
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


@pytest.mark.parametrize("layout", [None, "wide"])
def test_a_table_with_no_header_keeps_its_first_row_and_its_line_numbers(save, layout):
    labels = read_annotations(save("mace.csv", "N,,,N\nV,V,,V\n\n,V,N,N\n"), layout=layout)
    assert labels.to_wide().fillna("").agg("".join, axis=1).to_dict() == {"0": "NN", "1": "VVV", "3": "VNN"}


@pytest.mark.parametrize(
    "text",
    [
        "img1,cat,cat\nimg2,dog,cat\nimg3,dog,dog\n",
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
