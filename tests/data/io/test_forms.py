"""Any table is read by saying what its columns are, and the advice of a refusal leads to the right result."""

import json
import re
import shlex
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from pplcrowd import read_annotations
from pplcrowd.errors import InputError
from tests.data.io.test_cases import FOLDER

FORMS = FOLDER / "forms"
CASES = json.loads((FORMS / "cases.json").read_text(encoding="utf-8"))
pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")


def read(path, flags=""):
    words, options = shlex.split(flags), {}
    for word, after in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--"):
            options[word[2:].replace("-", "_")] = True if after.startswith("--") else after
    return read_annotations(path, **options)


def advice(refusal):
    """The flags of each way to read the file that a refusal offers."""
    return re.findall(r", pass (--.*?)\.(?: |$)", str(refusal).splitlines()[0])


def followed(path, flags=""):
    """The labels, after taking the first advice of up to two refusals."""
    for _ in range(2):
        try:
            return read(path, flags)
        except InputError as refusal:
            assert "first rows" in str(refusal) or "--no-header" in str(refusal)
            flags += " " + advice(refusal)[0]
    return read(path, flags)


def rows(labels, *columns):
    return sorted(" ".join(map(str, row)) for row in labels.to_long()[list(columns)].to_numpy())


def duels(labels):
    """Such as "ann a>b"."""
    table = labels.to_long()
    said = {"left": "{1}>{2}", "right": "{2}>{1}", "tie": "{3}={4}"}
    return sorted(
        ("{0} " + said[label]).format(who, a, b, *sorted([a, b]))
        for a, b, who, label in table[["left", "right", "annotator", "label"]].to_numpy()
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_each_public_form_gives_its_right_result(case):
    path, flags = FORMS / case["files"][0], shlex.join(case["flags"])
    results = [read(path, flags) if case["expect"] == "read" else followed(path, flags)]
    results += [read(path, f"{flags} {shlex.join(case['new_flags'])}")] if "new_flags" in case else []
    for labels in results:
        assert (labels.n_items, labels.n_labels) == (case["items"], case["labels"])
        assert case["annotators"] in (None, labels.n_annotators)
        votes = labels.to_long()
        if "majority" in case:
            winners = votes.groupby("item")["label"].agg(lambda given: given.mode()[0])
            assert Counter(winners) == case["majority"]
        elif "tags" in case:
            shares = votes["label"].str.get_dummies().groupby(votes["item"]).mean()
            assert (shares[list(case["tags"])] > 0.5).sum().to_dict() == case["tags"]
        else:
            pairs = [duel.split(" ")[-1].split(">") for duel in duels(labels) if ">" in duel]
            wins, games = Counter(pair[0] for pair in pairs), Counter(np.ravel(pairs))
            assert max(games, key=lambda item: wins[item] / games[item]) == case["best"]


PETS = ["a ann cat", "a bob cat", "b ann dog", "b bob cat", "c ann dog", "c bob dog"]
LONG = [row.split() for row in PETS]
WIDE = [("a", "cat", "cat"), ("b", "dog", "cat"), ("c", "dog", "dog")]


def csv(header, lines):
    return "\n".join([header] * bool(header) + [",".join(map(str, line)) for line in lines]) + "\n"


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("f.jsonl", [{"id": i, "labels": [x, y], "workers": ["ann", "bob"]} for i, x, y in WIDE], ""),
        (
            "f.jsonl",
            [{"id": i, "label": x, "votes": [x, y], "raters": ["ann", "bob"]} for i, x, y in WIDE],
            "",
        ),
        (
            "f.jsonl",
            [{"id": i, "text": "t", "label": [x, y], "annotator": ["ann", "bob"]} for i, x, y in WIDE],
            "",
        ),
        ("f.jsonl", [{"id": i, "annotations": {"ann": x, "bob": y}} for i, x, y in WIDE], ""),
        (
            "f.jsonl",
            [
                {
                    "id": i,
                    "label": "cat",
                    "annotations": [{"worker": "ann", "label": x}, {"worker": "bob", "label": y}],
                }
                for i, x, y in WIDE
            ],
            "",
        ),
        ("f.jsonl", [{"id": i, "meta": {"rater": w, "answer": x}} for i, w, x in LONG], ""),
        (
            "f.jsonl",
            [{"doc": {"key": i}, "r": {"by": ["ann", "bob"], "pet": [x, y]}} for i, x, y in WIDE],
            "--item-column doc.key --annotator-column r.by --label-column r.pet",
        ),
        ("f.json", {i: {"text": "t", "annotations": {"ann": x, "bob": y}} for i, x, y in WIDE}, ""),
        (
            "f.json",
            {i: [{"annotator": "ann", "label": x}, {"annotator": "bob", "label": y}] for i, x, y in WIDE},
            "",
        ),
        (
            "f.json",
            {i: {"pets": [x, y], "by": ["ann", "bob"]} for i, x, y in WIDE},
            "--annotator-column by --label-column pets",
        ),
        ("f.csv", csv("id,annotators,annotations", [(i, "ann;bob", f"{x};{y}") for i, x, y in WIDE]), ""),
        (
            "f.csv",
            csv("id,annotators,labels", [(i, "['ann' 'bob']", f"['{x}' '{y}']") for i, x, y in WIDE]),
            "",
        ),
        (
            "f.csv",
            csv("id,who1,said1,who2,said2", [(i, "ann", x, "bob", y) for i, x, y in WIDE]),
            "--annotator-column 'who*' --label-column 'said*'",
        ),
        ("f.csv", csv("item,ann,ann conf,bob,bob conf", [(i, x, 3, y, 5) for i, x, y in WIDE]), ""),
        ("f.csv", csv("item,ann,bob,mine", [(i, x, y, x) for i, x, y in WIDE]), "--label-column ann,bob"),
        ("f.csv", csv("", LONG), "--no-header --item-column 1 --annotator-column 2 --label-column 3"),
        (
            "f.csv",
            csv("item,rater,is_cat,is_dog", [(i, w, int(x == "cat"), int(x == "dog")) for i, w, x in LONG]),
            "--label-column 'is_*'",
        ),
    ],
)
def test_other_files_of_the_same_kinds(save, name, content, flags):
    assert rows(read(save(name, content), flags), "item", "annotator", "label") == PETS


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (csv("", LONG), "item annotator label"),
        (csv("what,who,said", LONG), "item annotator label"),
        (csv("item,who,label", LONG), "item annotator label"),
        (csv("item,worker,rater,label", [(i, w, "x", x) for i, w, x in LONG]), "item annotator label"),
        (csv("item,rater,pet,text", [(*row, "t") for row in LONG]), "item annotator label"),
        (csv("name,rater,label,text", [(*row, "some text") for row in LONG]), "item annotator label"),
        (csv("id,image,rater,label", [(n, *row) for n, row in enumerate(LONG)]), "item annotator label"),
        (
            csv("item,rater,cat,dog", [(i, w, int(x == "cat"), int(x == "dog")) for i, w, x in LONG]),
            "item annotator label",
        ),
        (csv("item,ann,bob,site", [(*row, f"s{n}") for n, row in enumerate(WIDE)]), "item annotator label"),
        (csv("id,ann_pet,bob_pet,ann_toy,bob_toy", [(*row, "cat", "cat") for row in WIDE]), "item label"),
        (csv("item,label,bob", WIDE), "item label"),
        (csv("", WIDE), "item label"),
        (
            csv("id,Pet rater1,Pet rater2,Own rater1,Own rater2", [(*row, *row[1:]) for row in WIDE]),
            "item label",
        ),
        (csv("item,cat,dog,n", [("a", 2, 0, 2), ("b", 1, 1, 2), ("c", 0, 2, 2)]), "item label"),
        (
            csv(
                "item,cat,dog,votes,label",
                [("a", 2, 0, 2, "cat"), ("b", 1, 1, 2, "cat"), ("c", 0, 2, 2, "dog")],
            ),
            "item label",
        ),
        (
            csv("item,labels", [("a", "['cat' 'cat']"), ("b", "['dog' 'cat']"), ("c", "['dog' 'dog']")]),
            "item label",
        ),
        (
            csv("rater,a,b,c", [("ann", "cat", "dog", "dog"), ("bob", "cat", "cat", "dog")]),
            "item annotator label",
        ),
    ],
)
def test_the_first_advice_of_a_refusal_gives_the_right_labels(save, content, columns):
    places = [["item", "annotator", "label"].index(name) for name in columns.split()]
    expected = sorted(" ".join(row[at] for at in places) for row in LONG)
    assert rows(followed(save("f.csv", content)), *columns.split()) == expected


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("f.csv", "item,label,cat,dog\na,cat,2,0\nb,cat,1,1\nc,dog,0,2\n", "--layout counts"),
        ("f.csv", "item,cat,dog,winner,text\na,2,0,cat,x\nb,1,1,cat,y\nc,0,2,dog,z\n", "--layout counts"),
        ("f.csv", "item,l1,l2\na,cat,cat\nb,dog,cat\nc,dog,dog\n", "--no-annotator --label-column 'l*'"),
        ("f.csv", csv("item,label", [(i, x) for i, _, x in LONG]), "--no-annotator"),
        ("f.csv", 'item,label\na,"cat,cat"\nb,"dog,cat"\nc,"dog,dog"\n', "--no-annotator"),
        (
            "f.jsonl",
            [{"id": i, "n": Counter([x, y])} for i, x, y in WIDE],
            "--layout counts --label-column n",
        ),
    ],
)
def test_votes_by_unnamed_people_are_not_repeats(save, name, content, flags):
    labels = followed(save(name, content), flags)
    assert rows(labels, "item", "label") == sorted(f"{item} {label}" for item, _, label in LONG)
    assert labels.n_repeats == 0


def test_a_list_that_could_be_votes_or_tags_is_refused_with_both_flags(save):
    path = save("f.jsonl", [{"item": "a", "label": ["cat", "dog"]}, {"item": "b", "label": ["dog"]}])
    with pytest.raises(InputError) as refusal:
        read(path)
    votes, tags = (read(path, flags) for flags in advice(refusal.value))
    assert rows(votes, "item", "label") == ["a cat", "a dog", "b dog"]
    assert rows(tags, "item", "label") == ["a cat|dog", "b dog"]


def test_lists_of_different_lengths_are_refused_by_row(save):
    records = [
        {"id": 1, "labels": ["x", "y"], "workers": [1, 2]},
        {"id": 2, "labels": ["x"], "workers": [1, 2]},
    ]
    with pytest.raises(InputError, match=r"row 2.*differ in length"):
        read(save("f.jsonl", records))


def test_an_item_of_two_columns_in_a_wide_table(save):
    labels = followed(save("f.csv", "id,system,ann,bob\n1,p,x,y\n1,q,y,y\n2,p,x,x\n"))
    assert list(labels.item_ids) == ["1 | p", "1 | q", "2 | p"]
    assert labels.item_table["system"].tolist() == ["p", "q", "p"]


def test_a_second_round_is_a_repeat_and_not_another_item(save):
    lines = [(*row, round_) for row in LONG for round_ in (1, 2)]
    assert read(save("f.csv", csv("item,annotator,label,round", lines))).n_repeats == 6


RANKED = ["ann p>q", "ann p>r", "ann q>r", "bob q>p", "bob r>p", "bob r>q"]


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("f.csv", "judge,ranking\nann,p > q > r\nbob,r>q>p\n", ""),
        ("f.csv", 'judge,ranking\nann,"p,q,r"\nbob,"r,q,p"\n', ""),
        ("f.csv", "judge,first,second,third\nann,p,q,r\nbob,r,q,p\n", ""),
        ("f.csv", "judge,gold,silver,bronze\nann,p,q,r\nbob,r,q,p\n", "--label-column gold,silver,bronze"),
        ("f.csv", "judge,p,q,r\nann,1,2,3\nbob,3,2,1\n", "--label-column p,q,r"),
        ("f.csv", "judge,item,rank\nann,p,1\nann,q,2\nann,r,3\nbob,p,3\nbob,q,2\nbob,r,1\n", ""),
        ("f.csv", "judge,best,worst,item1,item2,item3\nann,p,r,q,p,r\nbob,r,p,p,q,r\n", ""),
        ("f.csv", "judge,most,least,u,v,w\nann,p,r,q,p,r\nbob,r,p,p,q,r\n", "--item-column u,v,w"),
        ("f.jsonl", [{"user": "ann", "order": list("pqr")}, {"user": "bob", "order": list("rqp")}], ""),
        ("f.jsonl", [{"id": 1, "rankings": [list("pqr"), list("rqp")], "users": ["ann", "bob"]}], ""),
        (
            "f.jsonl",
            [
                {"user": w, "best": b, "worst": z, "options": list("pqr")}
                for w, b, z in (("ann", *"pr"), ("bob", *"rp"))
            ],
            "",
        ),
    ],
)
def test_a_ranking_gives_pairs_that_share_a_number(save, name, content, flags):
    labels = read(save(name, content), f"--task pairwise {flags}")
    assert duels(labels) == RANKED
    assert labels.label_table.groupby(labels.annotator)["ranking"].nunique().tolist() == [1, 1]
    assert labels.label_table["ranking"].nunique() == 2


def test_ties_in_a_ranking_are_ties_and_the_middle_of_a_trial_is_unknown(save):
    tied = read(save("f.csv", "judge,ranking\nann,p > q = r\n"), "--task pairwise")
    assert duels(tied) == ["ann p>q", "ann p>r", "ann q=r"]
    trial = read(
        save("f.csv", "judge,best,worst,option1,option2,option3,option4\nann,p,s,s,r,q,p\n"),
        "--task pairwise",
    )
    assert duels(trial) == ["ann p>q", "ann p>r", "ann p>s", "ann q>s", "ann r>s"]


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("judge,winner,loser", ""),
        ("annotator,chosen,rejected", ""),
        ("judge,Winner ID,Loser ID", ""),
        ("judge,chosen_model,rejected_model", ""),
        ("judge,winner,loser", "--item-column winner,loser --label-column winner"),
        ("judge,good,bad", "--item-column bad,good --label-column good"),
    ],
)
def test_winners_stand_on_either_side(save, header, flags):
    lines = [(f"w{n % 7}", f"i{n % 20}", f"i{20 + n % 13}") for n in range(400)]
    labels = read(save("f.csv", csv(header, lines)), f"--task pairwise {flags}")
    assert duels(labels) == sorted(f"{who} {a}>{b}" for who, a, b in lines)
    assert 0.4 < (labels.to_long()["label"] == "left").mean() < 0.6
    assert labels.to_long().equals(
        read(save("g.csv", csv(header, lines[::-1])), f"--task pairwise {flags}").to_long()
    )


def test_a_column_for_each_judge_of_a_comparison(save):
    path = save("f.csv", "question_id,left,right,ann,bob\n1,p,q,left,right\n2,q,r,tie,\n")
    labels = read(path, "--task pairwise --label-column ann,bob")
    assert duels(labels) == ["ann p>q", "ann q=r", "bob q>p"]
    assert labels.label_table["prompt"].tolist() == ["1", "1", "2"]


@pytest.mark.parametrize(
    ("name", "classes", "n_annotators", "n_labels"),
    [
        ("potato.csv", "negative neutral positive", 3, 18),
        ("potato.jsonl", "negative neutral positive", 3, 18),
        ("prodigy-review.jsonl", "accept reject", 3, 120),
        ("mturk-radio-group.csv", "negative neutral positive", 3, 18),
        ("zooniverse-dropdown.csv", "negative neutral positive", 3, 18),
        ("zooniverse-unknown-label.csv", "negative neutral positive", 3, 16),
        ("zooniverse-typed.csv", "negative neutral other positive", 3, 18),
        ("qualtrics-unanswered.csv", "1 2 3 4 5", 15, 173),
    ],
)
def test_what_platforms_write(name, classes, n_annotators, n_labels):
    labels = read(FORMS / "platforms" / name)
    assert (list(labels.classes), labels.n_annotators, labels.n_labels) == (
        classes.split(),
        n_annotators,
        n_labels,
    )


def answers(save, cells, **options):
    table = pd.DataFrame({"item": range(len(cells)), "annotator": "ann", "label": cells})
    return read_annotations(save("f.csv", table.to_csv(index=False)), **options).to_long()["label"].tolist()


@pytest.mark.parametrize("code", ["99", "-99", "999", "-9", "98", "-999.0"])
@pytest.mark.parametrize("task", ["ordinal", "regression"])
def test_a_code_for_no_answer_is_not_on_the_scale(save, task, code):
    cells = ["1", "2", code, "4", "5"]
    assert list(map(float, answers(save, cells, task=task))) == [1, 2, 4, 5]
    assert len(answers(save, cells, task=task, missing="")) == 5


def test_such_numbers_stay_on_a_scale_that_reaches_them(save):
    for cells in ([0, 35, 99, 80], [-100, -99, 20, 100], [3, 9, 1, 7]):
        assert answers(save, cells, task="regression") == cells
    with pytest.raises(InputError, match="--missing 9"):
        answers(save, [1, 2, 3, 5, 9], task="ordinal")


def test_levels_are_one_by_value():
    labels = read(FORMS / "spellings" / "levels.csv", "--task ordinal")
    assert list(labels.classes) == ["1", "1.5", "2", "2.5", "3"]
    assert labels.label.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_row_for_each_tag():
    labels = read(FORMS / "spellings" / "row-per-tag.csv", "--task multi-label")
    assert labels.to_wide()["ann"].tolist() == ["cat|dog", "bird", "bird|dog"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["dog, cat", "dog", "bird"], ["cat|dog", "dog", "bird"]),
        (["dog;cat", "bird;dog"], ["cat|dog", "bird|dog"]),
        (["dog, cat", "cat|bird", "dog"], ["cat|dog", "bird|cat", "dog"]),
        (["food, drink|sport", "sport", "food, drink"], ["food, drink|sport", "sport", "food, drink"]),
        (["food, drink\nsport", "food, drink"], ["food, drink|sport", "food, drink"]),
        (["C#", "C#, Go"], ["C#", "C#|Go"]),
    ],
)
def test_tags_joined_as_people_join_them(save, cells, expected):
    assert answers(save, cells, task="multi-label") == expected


def test_a_copy_or_an_earlier_download_counts_once_and_a_second_round_does_not(save):
    whole, header = save("whole.csv", csv("item,annotator,label", LONG)), "item,annotator,label"
    for lines in (LONG, LONG[:4]):
        for order in (1, -1):
            assert (
                rows(read([whole, save("other.csv", csv(header, lines))][::order]), *header.split(","))
                == PETS
            )
    assert read([whole, save("again.csv", csv(header, [*LONG[:5], ("c", "bob", "cat")]))]).n_labels == 12


@pytest.mark.parametrize(
    "other",
    [
        {"scores": "[1, 2]"},
        {"answers": '["p", "q"]', "users": "x,y"},
        {"count": 3},
        {"meta": '{"user": "u", "score": 1}'},
    ],
)
def test_other_columns_do_not_change_a_plain_table(save, other):
    table = pd.DataFrame(LONG, columns=["item", "annotator", "label"]).replace(
        {"ann": "Ng, A", "bob": "Li, B"}
    )
    plain = read(save("f.csv", table)).to_long()
    assert read(save("f.csv", table.assign(**other))).to_long().equals(plain)


def test_sides_go_before_a_winner_and_a_loser_and_models_before_their_texts(save):
    arena = save("f.csv", "judge,model_a,model_b,winner,loser\nann,p,q,model_b,model_a\nann,p,r,tie,tie\n")
    assert duels(read(arena, "--task pairwise")) == ["ann p=r", "ann q>p"]
    turn = [{"role": "assistant", "content": "Hello"}]
    record = {"judge": "ann", "chosen_model": "p", "rejected_model": "q", "chosen": turn, "rejected": turn}
    assert duels(read(save("f.jsonl", [record]), "--task pairwise")) == ["ann p>q"]
