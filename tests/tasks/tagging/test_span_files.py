"""Character spans from tables and tools, through a fit, and back."""

import json
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pplcrowd
from pplcrowd.cli import main
from pplcrowd.tasks import find_task
from pplcrowd.tasks.tagging.tokens import as_span_rows, places_of, tokenize

TEXTS = {1: " 😀 Anne flew to Rome", 2: "Nothing here.", 3: "An antiBerlin mood,\r\nsaid Bo Li"}
SPANS = [
    [1, "PER", 3, 7, "Anne"],
    [1, "LOC", 16, 20, "Rome"],
    [3, "LOC", 7, 13, "Berlin"],
    [3, "PER", 26, 31, "Bo Li"],
]
COLUMNS = ["item", "label", "start", "end", "text"]
VOTE = ["--task", "tagging", "--method", "majority-vote", "--epochs", "1", "--quiet"]
PEOPLE = ["ann", "bob"]
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    return stop.value.code


def marked(item, utf16=False):
    shift = utf16 and item == 1  # the emoji takes two units
    return [
        (label, start + shift, end + shift, words) for at, label, start, end, words in SPANS if at == item
    ]


def rows():
    spans = pd.DataFrame([*SPANS, [2, *[None] * 4]], columns=COLUMNS).drop(columns="text")
    return pd.concat([spans.assign(annotator=who) for who in PEOPLE], ignore_index=True)


def lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def table():
    rows().assign(text=lambda table: table["item"].map(TEXTS)).to_csv("spans.csv", index=False)
    return ["spans.csv"]


def table_and_texts():
    rows().to_csv("spans.csv", index=False)
    pd.Series(TEXTS, name="text").to_csv("texts.csv", index_label="item")
    return ["spans.csv", "--texts", "texts.csv"]


def label_studio(utf16=False):
    def results(item):
        values = [
            {"start": a, "end": b, "text": words, "labels": [label]}
            for label, a, b, words in marked(item, utf16)
        ]
        return [
            {"from_name": "names", "to_name": "text", "type": "labels", "value": value} for value in values
        ]

    tasks = [
        {
            "id": item,
            "data": {"text": text},
            "annotations": [{"completed_by": who, "result": results(item)} for who in (1, 2)],
        }
        for item, text in TEXTS.items()
    ]
    Path("export.json").write_text(json.dumps(tasks))
    return ["export.json"]


def doccano(extra=(4, 5)):
    """With `extra`, each file has a text that the other lacks, as where only approved texts are exported."""
    records = [
        {"id": item, "text": text, "label": [[a, b, label] for label, a, b, _ in marked(item, True)]}
        for item, text in TEXTS.items()
    ]
    more = [[{"id": item, "text": "Hm", "label": []}] for item in extra]
    return [lines(f"{who}.jsonl", records + own) for who, own in zip(PEOPLE, more, strict=True)]


def label_studio_csv():
    tasks = json.loads(Path(label_studio()[0]).read_text())
    table = pd.DataFrame(
        {"id": task["id"], "annotator": one["completed_by"], "lead_time": 1.5, **task["data"]}
        | {"names": json.dumps([each["value"] for each in one["result"]]) if one["result"] else ""}
        for task in tasks
        for one in task["annotations"]
    )
    table.to_csv("export.csv", index_label="annotation_id")
    return ["export.csv"]


def prodigy():
    records = [
        {
            "text": text,
            "_input_hash": item,
            "_task_hash": -item,
            "_annotator_id": who,
            "answer": answer,
            "_view_id": "ner_manual",
        }
        | {"spans": [{"start": a, "end": b, "label": label} for label, a, b, _ in marked(item)]}
        for item, text in TEXTS.items()
        for who, answer in (("ann", "accept"), ("bob", "accept"), ("cy", "ignore"))
    ]
    return [lines("prodigy.jsonl", records)]


def found(path):
    return pd.read_csv(path)[COLUMNS].to_numpy().tolist()


@pytest.mark.parametrize(
    "files",
    [table, table_and_texts, label_studio, lambda: label_studio(True), label_studio_csv, doccano, prodigy],
)
def test_every_source_gives_the_same_spans(files):
    assert call("fit", *files(), *VOTE, "--out", "run") == 0
    assert found("run/labels.csv") == SPANS
    run = pplcrowd.load("run")
    assert run.spans_["confidence"].between(0.5, 1).all()
    assert set(run.items_.query("token != 'Hm'")["n_labels"]) == {2}, (
        "both saw every text, also the one with no span"
    )


def test_gold_score_predict_append_and_export(capsys):
    gold = [[1, "PER", 3, 6, "Ann"], [2, "LOC", 8, 12, "here"]]
    pd.DataFrame(gold, columns=COLUMNS).to_csv("gold.csv", index=False)
    assert call("fit", *table_and_texts(), *VOTE, "--out", "plain") == 0
    capsys.readouterr()
    assert call("score", "plain", "--gold", "gold.csv") == 0
    assert "recall 0.0000" in capsys.readouterr().out
    assert call("fit", *label_studio(), *VOTE, "--gold", "gold.csv", "--out", "run") == 0
    assert found("run/labels.csv") == gold + SPANS[2:]
    assert call("score", "run", "--gold", "gold.csv") == 0
    assert "f1 1.0000" in capsys.readouterr().out

    batch = pd.DataFrame({"item": [3, 3, 4], "annotator": [1, 2, 1], "label": "LOC", "start": 3, "end": 5})
    batch.assign(text=[TEXTS[3], TEXTS[3], "In NY"]).to_csv("batch.csv", index=False)
    later = [[3, "LOC", 3, 5, "an"], [4, "LOC", 3, 5, "NY"]]
    assert call("predict", "run", "--labels", "batch.csv", "--out", "later.csv") == 0
    assert found("later.csv") == later
    assert call("fit", "batch.csv", *VOTE, "--start-from", "run", "--append", "--out", "more") == 0
    assert found("more/labels.csv") == gold + later

    assert call("export", "run", "--format", "label-studio", "--out", "back.json") == 0
    assert json.loads(Path("back.json").read_text())[0]["predictions"][0]["result"][0]["from_name"] == "names"
    assert call("fit", "back.json", *VOTE, "--out", "again") == 0
    assert found("again/labels.csv") == found("run/labels.csv")


def test_new_texts_get_character_spans():
    texts = pd.Series([f"{'so ' * (n % 4)}we met Anne there" for n in range(40)])
    spans = pd.DataFrame({"item": texts.index, "label": "PER", "start": texts.str.find("Anne")})
    spans = pd.concat([spans.assign(end=spans["start"] + 4, annotator=who) for who in PEOPLE])
    pplcrowd.CrowdTagger("majority-vote", epochs=40, random_state=0).fit(texts, spans).save("run")
    Path("new.csv").write_text('item,text\n7," 😀 we met Anne there"\n')
    assert call("predict", "run", "--texts", "new.csv", "--out", "out.csv") == 0
    assert found("out.csv") == [[7, "PER", 10, 14, "Anne"]]


def test_someone_who_marked_nothing_votes_against_and_someone_who_never_looked_does_not():
    spans = [
        ["a", "ann", "X", 0, 2],
        ["b", "ann", "X", 0, 2],
        *(["b", who, None, None, None] for who in ("bob", "cy")),
    ]
    labels = pd.DataFrame(spans, columns=["item", "annotator", "label", "start", "end"])
    tagger = pplcrowd.CrowdTagger("majority-vote", epochs=1).fit({"a": "ab cd", "b": "ab ef"}, labels)
    assert tagger.spans_.index.tolist() == ["a"]


def test_an_empty_list_is_no_answer_where_doccano_lists_every_text_for_everyone():
    labels = pplcrowd.read_annotations(doccano(extra=(4, 4)), task="tagging")
    assert labels.item_ids.tolist() == ["1", "3"] and any("4 answers" in note for note in labels.notes)


@pytest.mark.parametrize("source", ["spans", "conll"])
def test_a_review_sheet_corrects_tokens_and_its_gold_outlives_a_later_batch(source):
    Path("tags.conll").write_text("Anne B-PER B-PER\nflew O O\nto O O\nRome B-LOC B-LOC\n\nNo O O\n")
    Path("later.conll").write_text("Hm O O\n")
    pd.DataFrame(
        {"item": [4], "annotator": "ann", "label": "LOC", "start": 0, "end": 2, "text": "NY"}
    ).to_csv("later.csv")
    files, later = (table(), "later.csv") if source == "spans" else (["tags.conll"], "later.conll")
    assert call("fit", *files, *VOTE, "--out", "run") == 0
    assert call("review", "run", "--budget", "99", "--out", "sheet.csv") == 0
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet.loc[sheet["content"].str.contains("[flew]", regex=False), "label"] = "B-LOC"
    sheet.to_csv("sheet.csv", index=False)
    assert call("fit", *files, *VOTE, "--gold", "sheet.csv", "--out", "fixed") == 0
    assert call("fit", later, *VOTE, "--start-from", "fixed", "--append", "--out", "more") == 0
    for run in ("fixed", "more"):
        assert pplcrowd.load(run).spans_["text"].tolist()[:3] == ["Anne", "flew", "Rome"]
        assert pplcrowd.load(run).result_.annotations.origin.marks["selection"].eq("random").any()


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        (5, 12, r"'1', annotator 'ann': the spans 'Anne' \(PER, 3 to 7\) and .* overlap"),
        (18, 21, "has 20 characters"),
        (9, 9, "row 10"),
    ],
)
def test_a_span_that_cannot_be_is_named(start, end, words):
    labels = rows()
    labels.loc[10] = [1, "LOC", start, end, "ann"]
    with pytest.raises(pplcrowd.InputError, match=words):
        pplcrowd.CrowdTagger().fit(TEXTS, labels)


def test_spans_need_their_texts():
    with pytest.raises(pplcrowd.InputError, match="no text for 3 items"):
        pplcrowd.CrowdTagger().fit(rows())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.text("ab-😀漢é", min_size=2, max_size=12), st.data())
def test_no_span_moves_on_its_way_through_the_tokens(text, data):
    offsets = st.lists(st.integers(0, len(text)), min_size=2, max_size=6, unique=True).map(sorted)
    spans = [
        (who, start, end) for who in PEOPLE for cuts in [data.draw(offsets)] for start, end in pairwise(cuts)
    ]
    labels = pd.DataFrame(spans, columns=["annotator", "start", "end"]).assign(
        item="t", label="X", text=text + " ."
    )
    tags = tokenize(find_task("tagging").labels.convert(labels))[0].annotations
    back = as_span_rows(tags, places_of(tags)).dropna()
    assert list(back[["annotator", "start", "end"]].itertuples(index=False, name=None)) == spans


def test_a_table_of_spans_may_have_a_title_and_a_blank_line():
    Path("spans.csv").write_text(
        "Names\n\nitem,annotator,label,start,end,text\nt1,ann,PER,0,4,Anne flew\n  \nt1,bob,PER,0,4,Anne flew\n"
    )
    assert call("fit", "spans.csv", *VOTE, "--out", "run") == 0
    assert pplcrowd.load("run").spans_["text"].tolist() == ["Anne"]
