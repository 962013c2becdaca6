import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pplcrowd import Aggregator, Annotations, CrowdWarning, InputError, read_annotations
from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.tasks.multi_label.review import set_scores
from pplcrowd.tasks.multi_label.tag_sets import set_name, set_names, split_tags, tags_of

TASK = "multi-label"


def long(labels):
    rows = np.arange(len(labels))
    return pd.DataFrame({"item": rows // 2, "annotator": rows % 2, "label": pd.Series(labels, dtype=object)})


def from_file(labels, folder, **options):
    long(labels).to_csv(folder / "a.csv", index=False)
    return read_annotations(folder / "a.csv", task=TASK, **options)


def vote(labels, gold=None, **options):
    return Aggregator("majority-vote", task=TASK).fit(labels, gold, **options)


@pytest.mark.parametrize(
    "cells",
    [
        ["cat|dog", "dog", "[]", ""],
        [" dog | cat |cat", "dog|", "[ ]", "nan"],
        ['["dog", "cat"]', '["dog"]', "[]", ""],
        ["['dog', 'cat']", "{'dog'}", "[]", ""],
        [["dog", "cat"], ("dog",), [], None],
        [{"cat", "dog"}, np.array(["dog"]), frozenset(), np.nan],
    ],
)
def test_every_way_to_write_a_set_reads_alike_and_none_differs_from_not_seen(cells, tmp_path):
    read = [Annotations.from_long(long(cells), task=TASK)]
    if isinstance(cells[0], str):
        read.append(from_file(cells, tmp_path))
    for labels in read:
        assert labels.to_long()["label"].tolist() == ["cat|dog", "dog", "[]"]
        assert labels.describe().endswith("3 labels, 2 tags ('cat', 'dog')")


def test_lists_in_parquet_json_lines_and_a_wide_table(tmp_path):
    table = long([["b", "a"], ["b"], [], None])
    table.to_parquet(tmp_path / "a.parquet")
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    (tmp_path / "wide.csv").write_text("item,ann,bob\n0,b|a,b\n1,[],\n")
    for name in ("a.parquet", "a.jsonl", "wide.csv"):
        assert read_annotations(tmp_path / name, task=TASK).to_long()["label"].tolist() == ["a|b", "b", "[]"]


def test_a_label_studio_export_with_several_choices(tmp_path):
    def annotation(who, choices):
        result = [{"type": "choices", "from_name": "topic", "to_name": "text", "value": {"choices": choices}}]
        return {"id": 10 + who, "completed_by": who, "result": result if choices else []}

    answers = [annotation(1, ["sport", "news"]), annotation(2, ["sport"]), annotation(3, [])]
    (tmp_path / "a.json").write_text(
        json.dumps([{"id": 1, "data": {"text": "Goal!"}, "annotations": answers}])
    )
    labels = read_annotations(tmp_path / "a.json", task=TASK)
    assert labels.to_long()["label"].tolist() == ["news|sport", "sport", "[]"]


def prodigy(ticks):
    task = {"text": "Goal!", "_input_hash": 1, "_task_hash": 2, "_view_id": "choice", "answer": "accept"}
    return {"all.jsonl": [task | {"accept": each, "_annotator_id": who} for who, each in ticks.items()]}


def argilla(ticks):
    record = {"id": 1, "topic.responses": list(ticks.values()), "topic.responses.users": list(ticks)}
    return {"records.jsonl": [record]}


def doccano(ticks):
    return {f"{who}.jsonl": [{"id": 1, "text": "Goal!", "label": each}] for who, each in ticks.items()}


@pytest.mark.parametrize("export", [prodigy, argilla, doccano])
def test_the_multiple_choice_exports_of_other_platforms(export, tmp_path):
    ticks = {"ann": ["sport", "news"], "bob": ["sport"]} | ({} if export is doccano else {"cy": []})
    for name, records in export(ticks).items():
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
    found = read_annotations(sorted(tmp_path.iterdir()), task=TASK).to_long()
    assert found.set_index("annotator")["label"].map(split_tags).to_dict() == {
        who: sorted(each) for who, each in ticks.items()
    }


@given(st.lists(st.text(min_size=1).filter(lambda tag: tag == tag.strip()), max_size=4))
def test_any_tags_read_back_from_their_sets_name(tags):
    assert split_tags(set_name(tags)) == tags


def test_classes_gives_the_tags_their_order_and_may_add_one(tmp_path):
    labels = from_file(["a|B", "b", '["x|y"]', "[]"], tmp_path, classes=["x|y", "unused", "B", "a"])
    items = vote(labels).items_
    assert list(items) == ["label", "n_labels", "p_x|y", "p_unused", "p_B", "p_a"]
    assert items["label"].tolist() == ["B", "[]"] and items.iloc[0, 2:].tolist() == [0, 0, 1, 0.5]


def test_spellings_are_merged_and_a_word_for_none_is_pointed_out(tmp_path):
    with pytest.warns(CrowdWarning, match="read 'Cat' as 'cat'"):
        assert tags_of(from_file(["cat|dog", "Cat", "cat", "[]"], tmp_path).classes).tolist() == [
            "cat",
            "dog",
        ]
    assert len(tags_of(from_file(["cat|dog", "Cat"], tmp_path, exact_labels=True).classes)) == 3
    with pytest.warns(CrowdWarning, match=r"Kept 'none' as a tag.*write \[\]"):
        from_file(["cat|dog", "none"], tmp_path)
    assert from_file(["cat|dog", "skip"], tmp_path, missing="skip").n_labels == 1


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (
            ["a", '["a", "b"'],
            {},
            r"row 3, column 'label': .* is not a list of tags, which --task multi-label",
        ),
        (["a", '[["a"], "b"]'], {}, r"row 3, .*not a list of tags"),
        (["a", "b", "c;d"], {}, r"row 4, .*one tag or several.*--exact-labels"),
        (["0.25", "3.5", "1"], {}, r"row 2, .*--task regression"),
        (["0", "1", "1"], {}, r"row 2, .*not a column or a row for each tag"),
        ([f"some words {n}" for n in range(30)], {}, r"row 2, .*free text.*--label-column"),
        (["a", "a|c"], {"classes": ["a", "b"]}, r"row 3, .*the tag 'c' is not among.*--classes"),
        (["a", "#REF!"], {}, r"row 3, .*failed calculation"),
    ],
)
def test_labels_of_another_kind_are_refused_by_row_and_flag(cells, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        from_file(cells, tmp_path, **options)


def test_without_the_task_sets_are_refused_or_pointed_out():
    with pytest.raises(InputError, match="--task multi-label"):
        Aggregator().fit(long(["a", "b", "a|b", "a"]))
    fit = Aggregator("majority-vote").fit(long(["a|b", "a|b", "b|c", "b|c"]))
    assert fit.classes_.tolist() == ["a|b", "b|c"] and "--task multi-label" in " ".join(fit.result_.notes)
    with pytest.raises(InputError, match="no tag"):
        vote(long(["[]", "[]"]))


def test_gold_may_bring_a_set_or_a_tag_that_nobody_gave():
    labels = long(["b", "d", "b", "b", "d", "d"])
    fit = vote(labels, {0: ["D", "b"], 1: "[]", 2: "c|b"})
    assert fit.classes_.tolist() == ["b", "c", "d"] and fit.items_["label"].tolist() == ["b|d", "[]", "b|c"]
    assert fit.result_.annotations.to_long()["label"].tolist() == labels["label"].tolist()
    with pytest.raises(InputError, match="None of the gold's tags"):
        vote(labels, {0: "x|y"})
    with pytest.raises(InputError, match="two true labels"):
        vote(labels, pd.DataFrame({"item": [0, 0], "label": ["b", "d"]}))


def test_a_later_batch_may_have_new_sets_and_when_appended_new_tags():
    first = vote(long(["b", "d", "b|d", "[]"]), {1: "b"})
    batch = pd.DataFrame({"item": [0, 7, 7], "annotator": [1, 0, 5], "label": ["b", "d|a", "a"]})
    both = vote(batch, start_from=first, append=True)
    assert both.result_.annotations.to_long()["label"].tolist() == ["b", "b", "b|d", "[]", "a|d", "a"]
    assert both.items_["label"].tolist() == ["b", "b", "a"]
    with pytest.raises(InputError, match="nothing of the tag 'a'"):
        first.predict_from_labels(batch)
    new = both.predict_from_labels(pd.DataFrame({"item": [9], "annotator": [0], "label": ["d|b|a"]}))
    assert new["label"].tolist() == ["a|b|d"]


def test_alpha_counts_the_tags_that_two_answers_differ_in():
    ticks = np.random.default_rng(0).random((40, 1, 3)) + np.random.default_rng(1).random((40, 2, 3)) > 1
    labels = Annotations.from_long(long(set_names(ticks.reshape(80, 3), np.array([*"abc"]))), task=TASK)
    overall = np.mean([(a != b).sum() for a, b in itertools.combinations(ticks.reshape(80, 3), 2)])
    assert krippendorff_alpha(labels) == pytest.approx(
        1 - (ticks[:, 0] != ticks[:, 1]).sum(1).mean() / overall
    )


def test_scores_are_scikit_learns():
    rng, tags = np.random.default_rng(0), np.array([*"abcd"])
    chance, true = rng.random((50, 4)) * [1, 1, 1, 0], rng.random((50, 4)) < 0.4  # the result lacks the tag d
    label, gold = (pd.Series(set_names(each, tags)) for each in (chance > 0.5, true))
    found = set_scores(label, pd.DataFrame(chance[:, :3], columns=tags[:3]), gold)
    expected = {
        "micro_f1": metrics.f1_score(true, chance > 0.5, average="micro"),
        "macro_f1": metrics.f1_score(true, chance > 0.5, average="macro"),
        "precision": metrics.precision_score(true, chance > 0.5, average="micro"),
        "recall": metrics.recall_score(true, chance > 0.5, average="micro"),
        "exact_match": metrics.accuracy_score(true, chance > 0.5),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
