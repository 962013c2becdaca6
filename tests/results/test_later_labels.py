"""What carries over to a later batch in Python, and how it joins the earlier labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd import (
    Aggregator,
    Annotations,
    CrowdClassifier,
    CrowdTagger,
    CrowdWarning,
    InputError,
    load,
    read_annotations,
)
from pplcrowd.data import Texts
from pplcrowd.results.gold import Gold
from tests.every_method import CASES, abridge, crowd, make

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
ROWS = st.dictionaries(
    st.tuples(st.integers(8, 12), st.sampled_from("pqr")), st.sampled_from("abc"), min_size=1
)


def long(rows):
    return pd.DataFrame(
        [(*pair, label) for pair, label in rows.items()], columns=["item", "annotator", "label"]
    )


def vote(y, gold=None, **arguments):
    return Aggregator("majority-vote").fit(y, gold, **arguments)


@given(ROWS, ROWS)
def test_appending_is_reading_both_with_the_later_answer_winning(first, second):
    first = {(1, "p"): "b", (2, "p"): "c"} | first
    joined = vote(long(second), start_from=vote(long(first)), append=True).result_.annotations
    direct = Annotations.from_long(long(first | second))
    pd.testing.assert_frame_equal(joined.to_long(), direct.to_long())
    assert set(joined.classes) >= set(direct.classes) and list(joined.classes) == sorted(joined.classes)


def test_numbers_meet_the_same_ids_and_classes_read_as_text(tmp_path):
    (tmp_path / "first.csv").write_text("item,annotator,label\n1,7,0\n2,7,1\n2,8,1\n")
    first = vote(read_annotations(tmp_path / "first.csv"), {"1": "1"})
    joined = vote(long({(1, 8): 0, (10, 7): 1}), start_from=first, append=True).result_.annotations
    assert (list(joined.item_ids), list(joined.annotator_ids), list(joined.classes)) == (
        ["1", "2", "10"],
        ["7", "8"],
        ["0", "1"],
    )
    assert joined.gold.to_dict() == {"1": "1"}


@pytest.mark.parametrize("is_read", [False, True])
def test_everything_carries_over_in_memory(is_read, tmp_path):
    table = long({(n, who): "ab"[n % 2] for n in range(6) for who in "pqr"} | {(0, "q"): "dunno"})
    table = table.rename(columns={"label": "verdict"})
    labels = Annotations.from_long(table, label="verdict", missing="dunno", classes=["b", "a"])
    gold = pd.DataFrame({"item": [0, 1], "label": ["b", "b"], "selection": ["targeted", "random"]})
    vote(labels.without_annotators("r"), gold).save(tmp_path / "run")
    again = Annotations.from_long(table, label="verdict") if is_read else table
    later = vote(again, start_from=tmp_path / "run").result_.annotations
    pd.testing.assert_frame_equal(later.to_long(), load(tmp_path / "run").result_.annotations.to_long())
    assert list(later.classes) == ["b", "a"] and later.gold.to_dict() == {0: "b", 1: "b"}
    assert Gold.of(later).random[:2].tolist() == [False, True]
    assert vote(again, start_from=tmp_path / "run", forget="gold").result_.annotations.gold is None


def test_annotator_groups_carry_over():
    votes = pd.DataFrame(np.random.default_rng(0).integers(2, size=(30, 4)), columns=list("pqrs"))
    first = Aggregator(inference="map", annotator_groups=[["p", "q"]]).fit(votes)
    for forget, groups in (((), [["p", "q"]]), ("groups", [])):
        later = Aggregator(inference="map").fit(votes, start_from=first, forget=forget)
        assert later.details_.get("annotator_groups", []) == groups


def test_rows_that_are_numbered_anew_are_not_taken_for_the_earlier_items():
    today, tomorrow = np.random.default_rng(0).integers(2, size=(2, 20, 3))
    first = vote(today, {0: 1 - tomorrow[0].sum() // 2})
    assert vote(today, start_from=first).result_.annotations.gold is not None
    with pytest.warns(CrowdWarning, match="gold was not carried over"):
        assert vote(tomorrow, start_from=first).result_.annotations.gold is None
    with pytest.raises(InputError, match="known only by their row numbers"):
        vote(tomorrow, start_from=first, append=True)
    assert first.predict_from_labels(tomorrow)["label"].tolist() == (tomorrow.sum(1) // 2).tolist()


def test_a_counter_that_starts_again_in_a_later_batch_is_not_appended():
    def batch(annotator, link):
        rows = [(n, annotator, n % 2, link.format(n)) for n in range(4)]
        return pd.DataFrame(rows, columns=["item", "annotator", "label", "url"])

    first = vote(batch("ann", "old/{}.jpg"))
    assert (
        vote(batch("bob", "new/{}.jpg?key=1"), start_from=first, append=True).result_.annotations.n_labels
        == 8
    )
    with pytest.raises(InputError, match="other answers or texts under those numbers"):
        vote(batch("bob", "old/1{}.jpg"), start_from=first, append=True)


def numbered(seed, who, words="text"):
    """300 items that are numbered from 0, each with a text and three labels of which most are right."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=300)
    rows = {(f"i{n}", f"{who}{r}"): truth[n] ^ (rng.random() < 0.1) for n in range(300) for r in range(3)}
    table = long(rows)
    return table.assign(**{words: [f"this is the text {item} of {seed}" for item in table["item"]]}), truth


@pytest.mark.parametrize("column", ["text", "utterance_as_shown", "--texts"])
def test_other_texts_under_old_ids_are_not_appended_and_get_no_gold(column):
    def given(table):
        if column != "--texts":
            return (table,)
        return Texts(table.groupby("item")[column].first()), table.drop(columns=column)

    def estimator():
        return (
            CrowdClassifier("majority-vote", epochs=1) if column == "--texts" else Aggregator("majority-vote")
        )

    today, tomorrow = (numbered(0, who, column)[0] for who in "pq")
    voted = today["label"][:3].sum() // 2
    first = estimator().fit(*given(today), gold={"i0": 1 - voted})
    assert len(estimator().fit(*given(tomorrow), start_from=first, append=True).items_) == 300
    assert first.predict_from_labels(*given(tomorrow)[::-1]).loc["i0", "label"] == 1 - voted
    tomorrow[column] += " again"
    with pytest.raises(InputError, match="other answers or texts under those numbers"):
        estimator().fit(*given(tomorrow), start_from=first, append=True)
    with pytest.raises(InputError, match="cannot be told from the run's gold items"):
        first.predict_from_labels(*given(tomorrow)[::-1])
    without_gold = estimator().fit(*given(today))
    assert without_gold.predict_from_labels(*given(tomorrow)[::-1]).loc["i0", "label"] == voted


def test_where_only_the_answers_can_tell_the_shared_ids_are_counted():
    (today, truth), again, other = numbered(0, "p"), numbered(0, "q")[0], numbered(1, "q")[0]
    today, again, other = (each.drop(columns="text") for each in (today, again, other))
    first = vote(today, {f"i{n}": truth[n] for n in range(50)})
    same = vote(again, start_from=first, append=True).result_
    assert "share 300 item ids" in " ".join(same.notes) and not same.warnings
    with pytest.warns(CrowdWarning, match="share 300 item ids.*no better than by chance"):
        vote(other, start_from=first, append=True)
    assert first.predict_from_labels(other)["label"].tolist() == vote(other).items_["label"].tolist()


def test_each_label_keeps_its_batch_and_its_columns_and_each_item_its_own():
    first = long({(1, "p"): "a", (1, "q"): "b", (2, "p"): "b"}).assign(
        seconds=[1, 2, 3], source=["x", "x", "y"]
    )
    second = long({(0, "p"): "a", (0, "q"): "a", (1, "q"): "a", (2, "q"): "b"})
    second = second.assign(seconds=[4, 5, 6, 7], source=["z", "z", "x", "y"])
    joined = vote(second, start_from=vote(first), append=True).result_.annotations
    assert joined.label_table["batch"].tolist() == [1, 1, 0, 0, 0, 1]
    assert joined.label_table["seconds"].astype(int).tolist() == [4, 5, 1, 6, 3, 7]
    assert joined.item_table["source"].to_dict() == {0: "z", 1: "x", 2: "y"}


def test_appending_needs_the_earlier_features_but_not_the_earlier_texts():
    first, second = (
        long({(f"i{n}", who): "ab"[n % 2] for n in part for who in "pq"}) for part in (range(8), (8, 9))
    )
    texts = pd.Series({f"i{n}": ["an apple", "a banana"][n % 2] for n in range(10)})
    estimator = CrowdClassifier("majority-vote", epochs=1)
    earlier = CrowdClassifier("majority-vote", epochs=1).fit(Texts(texts[:8]), first)
    estimator.fit(Texts(texts[8:]), second, start_from=earlier, append=True)
    assert estimator.result_.annotations.content.to_dict() == texts.to_dict()
    X = pd.DataFrame({"size": range(10)}, texts.index)
    earlier.fit(X, first)
    with pytest.raises(InputError, match="does not store its features"):
        estimator.fit(X[8:], second, start_from=earlier, append=True)
    assert len(estimator.fit(X, second, start_from=earlier, append=True).items_) == 10


def test_sentences_are_known_by_their_tokens():
    ann, rome, now = ["Ann", "saw"], ["in", "Rome"], ["now"]
    tagger = CrowdTagger("majority-vote", epochs=1, hidden=(2,))
    first = CrowdTagger("majority-vote", epochs=1, hidden=(2,))
    first.fit([ann, rome], [{"p": ["O", "O"]}, {"p": ["O", "B-LOC"]}], gold={0: ["B-PER", "O"]})
    batch = [now, ann], [{"q": ["B-TIME"]}, {"q": ["O", "O"]}]
    assert tagger.fit(*batch, start_from=first).tags_ == [["B-TIME"], ["B-PER", "O"]]
    tagger.fit(*batch, start_from=first, append=True)
    assert tagger.tags_ == [["B-PER", "O"], ["O", "B-LOC"], ["B-TIME"]]
    assert tagger.items_["token"].tolist() == ann + rome + now and tagger.items_["n_labels"].tolist() == [
        2,
        2,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("case", {case.split("/")[0]: case for case in CASES if "/auto/" in case}.values())
def test_every_task_keeps_its_gold_and_counts_nothing_twice(case, tmp_path, monkeypatch):
    abridge(monkeypatch)
    estimator, arguments = make(case)
    before = estimator.fit(*arguments, gold=crowd(case.split("/")[0])[2]).result_.annotations
    estimator.save(tmp_path / "run")
    after = estimator.fit(*arguments, start_from=tmp_path / "run", append=True).result_.annotations
    pd.testing.assert_frame_equal(after.to_long(), before.to_long())
    assert after.gold.to_dict() == before.gold.to_dict() and after.task == before.task


def test_a_run_knows_its_files_and_reads_a_later_file_as_it_read_them(tmp_path):
    for name, rows in (("first", "1,p,a\n2,p,b\n2,q,dunno\n"), ("second", "3,p,b\n3,q,dunno\n")):
        (tmp_path / f"{name}.csv").write_text("item,annotator,verdict\n" + rows)
    first = vote(read_annotations(tmp_path.glob("first*"), label_column="verdict", missing="dunno"))
    joined = vote(tmp_path / "second.csv", start_from=first, append=True).result_.annotations
    assert joined.to_long()["label"].tolist() == ["a", "b", "b"]
    assert [file.path for file in joined.origin.files] == [
        str(tmp_path / f"{n}.csv") for n in ("first", "second")
    ]
