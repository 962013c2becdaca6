from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd import Aggregator, Annotations, CrowdWarning, InputError, read_annotations
from pplcrowd.tasks.pairwise.pairs import Pairs

CASES = Path(__file__).parents[2] / "fixtures" / "cases"
CLEAN = "annotator,left,right,label\nann,p,q,q\nbob,q,r,q\nbob,p,r,tie\nann,s,t,s\n"
ROWS = [
    ["p", "q", "ann", "right"],
    ["p", "r", "bob", "tie"],
    ["q", "r", "bob", "left"],
    ["s", "t", "ann", "left"],
]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "labels.csv").write_text(text)
        return read_annotations(tmp_path / "labels.csv", task="pairwise", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "worker,left,right,label\nann,s,t,Left\nann,p,q, RIGHT\nbob,q,r,left\nbob,p,r,Tie\n",
        "model_a,model_b,winner,judge\np,q,model_b,ann\nq,r,model_a,bob\np,r,tie (bothbad),bob\ns,t,model_a,ann\n",
        "Rater;Item A;Item B;Choice\nann;p;q;B\nbob;q;r;A\nbob;p;r;draw\nann;s;t;A\ncy;s;u;\ncy;;;NA\n",
    ],
)
def test_a_file_as_people_write_it_reads_as_the_clean_one(read, text):
    labels = read(text)
    assert labels.to_long().to_numpy().tolist() == ROWS
    assert list(labels.item_ids) == list("pqrst") and list(labels.annotator_ids) == ["ann", "bob"]


def test_to_long_can_be_read_again(read):
    long = read(CLEAN).to_long()
    assert list(long) == ["left", "right", "annotator", "label"]
    assert Annotations.from_long(long, task="pairwise").to_long().to_numpy().tolist() == ROWS


def test_an_id_goes_before_a_word_and_numbers_are_ids(read):
    clothes = read("annotator,left,right,label\nx,hat,tie,tie\nx,hat,sock,tie\n")
    assert clothes.to_long()["label"].tolist() == ["tie", "right"]
    table = pd.DataFrame({"annotator": 1, "left": [1, 0], "right": [0, 1], "label": [0.0, 0.0]})
    assert Annotations.from_long(table, task="pairwise").to_long()["label"].tolist() == ["left", "right"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cy,p,q,r", r"row 6.*winner 'r' is not in the pair 'p' and 'q'.*--task pairwise.*--missing"),
        ("cy,p,q,1", "row 6.*winner '1' is not in the pair"),
        ("cy,p,q,A\ncy,A,p,p", "row 6.*winner 'A' is not in the pair"),
        ("cy,p,,p", "row 6: this comparison has no right item.*--task pairwise"),
        ("cy,p,p,p\n,p,q,p", "row 7.*no annotator id"),
    ],
)
@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_a_bad_row_is_named(read, row, message):
    with pytest.raises(InputError, match=message):
        read(f"{CLEAN}{row}\n")


def test_what_is_left_out_is_said(read):
    with pytest.warns(CrowdWarning, match="1 comparison of an item with itself.*row 6"):
        labels = read(CLEAN + "cy,z,z,z\ncy,p,q,skip\n", missing="skip")
    assert labels.to_long().to_numpy().tolist() == ROWS and labels.n_items == 5
    assert any("'skip' (1 cell) as missing" in note for note in labels.notes)


def test_pairs_that_are_compared_on_many_prompts_bring_no_warning_and_are_all_kept_when_appended():
    winners = np.random.default_rng(0).choice(["left", "right"], 60)
    table = pd.DataFrame({"annotator": "judge", "left": ["p", "q"] * 30, "right": "r", "label": winners})
    first = Aggregator("win-rate", task="pairwise").fit(table[:40])
    assert not any("repeat" in warning for warning in first.result_.warnings)
    both = Aggregator("win-rate", task="pairwise").fit(table[40:], start_from=first, append=True)
    pd.testing.assert_frame_equal(both.items_, Aggregator("win-rate", task="pairwise").fit(table).items_)
    with pytest.warns(CrowdWarning, match="count twice"):
        Aggregator("win-rate", task="pairwise").fit(table, start_from=first, append=True)


def test_where_each_pair_is_answered_once_an_appended_answer_is_a_revision(read):
    with pytest.warns(CrowdWarning, match="groups"):
        first = Aggregator("win-rate", task="pairwise").fit(read(CLEAN))
        later = Aggregator("win-rate", task="pairwise").fit(
            read(CLEAN.replace("s,t,s", "s,t,t")), start_from=first, append=True
        )
    assert later.result_.annotations.to_long()["label"].tolist() == ["right", "tie", "left", "right"]


def test_a_label_studio_export_names_its_items_by_their_fields():
    labels = read_annotations(CASES / "label-studio-pairwise" / "export.json", task="pairwise")
    table = labels.to_long().query("left == 'It purred on the sill'")
    assert table[["right", "label"]].to_numpy().tolist() == [["It barked at the van", "left"]] * 3


def test_sides_that_are_fitted_as_classes_bring_a_hint():
    sides = pd.DataFrame(
        {"item": [1, 1, 2, 2], "annotator": list("xyxy"), "label": ["left", "left", "right", "tie"]}
    )
    for labels, hinted in ((sides, True), (sides.replace("tie", "centre"), False)):
        assert (
            "--task pairwise" in " ".join(Aggregator("majority-vote").fit(labels).result_.notes)
        ) == hinted


def test_other_kinds_of_label_are_refused(read):
    with pytest.raises(InputError, match="left"):
        read("item,annotator,label\n1,a,cat\n")
    with pytest.raises(InputError, match="left"):
        Aggregator(task="pairwise").fit(np.eye(3))
    with pytest.raises(InputError, match="read for the task pairwise"):
        Aggregator().fit(read(CLEAN))
    with pytest.raises(InputError, match="read for the task classification"):
        Aggregator(task="pairwise").fit(Annotations.from_wide(np.eye(3, dtype=int)))
    with pytest.raises(InputError, match=r"item 'p': 'left' is not a number.*gold is a true score"):
        Aggregator(task="pairwise").fit(read(CLEAN), gold={"p": "left"})
    with pytest.raises(InputError, match="Every comparison is a tie"):
        Aggregator(task="pairwise").fit(read("annotator,left,right,label\nx,p,q,tie\n"))


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 7), st.integers(1, 7), st.integers(0, 2)), min_size=1
    )
)
@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_records_and_groups_are_those_counted_by_hand(drawn):
    rows = [(who, a, (a + step) % 8, ("left", "tie", "right")[label]) for who, a, step, label in drawn]
    table = pd.DataFrame(rows, columns=["annotator", "left", "right", "label"])
    labels = Annotations.from_long(table, task="pairwise")
    pairs, ids = Pairs.of(labels), list(labels.item_ids)
    record, linked = np.zeros((len(ids), 3), int), {item: {item} for item in ids}
    for (_, a, b, _), (*_, label) in zip(rows, drawn, strict=True):
        record[ids.index(a), label] += 1
        record[ids.index(b), 2 - label] += 1
        both = linked[a] | linked[b]
        linked |= dict.fromkeys(both, both)
    np.testing.assert_array_equal(pairs.record, record)
    assert [set(labels.item_ids[pairs.group == group]) for group in pairs.group] == [
        linked[item] for item in ids
    ]
    assert labels.n_repeats == table.duplicated(["annotator", "left", "right"]).sum()
    if rows[0][0] in set(table["annotator"]) and table["annotator"].nunique() > 1:
        rest = Annotations.from_long(table[table["annotator"] != rows[0][0]], task="pairwise")
        pd.testing.assert_frame_equal(labels.without_annotators(rows[0][0]).to_long(), rest.to_long())


@pytest.mark.filterwarnings("ignore:The items fall into")
def test_gold_scores_may_be_on_any_scale(read):
    fit = Aggregator("win-rate", task="pairwise").fit(read(CLEAN), gold={"p": 1200, "q": 1650})
    assert fit.items_.loc[["p", "q"], "score"].tolist() == [1200, 1650]
    assert not [note for note in fit.result_.notes if "far outside" in note]
