"""Batches, reviews, pooled files and the exports in which several answers or items share a row."""

import json
from contextlib import nullcontext

import pandas as pd
import pytest

from pplcrowd.data import read_annotations
from pplcrowd.errors import CrowdWarning, InputError
from tests.data.io.test_cases import FOLDER
from tests.data.io.test_platforms import EXPECTED, annotation, doccano, mturk, noted, prodigy, triples

pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")


def test_mturk_buttons_of_two_questions(save):
    def buttons(label):
        return {f"Answer.{name}.on": name in (label, "big") for name in ("big", "cat", "dog", "small")}

    path = save("batch.csv", mturk(buttons))
    with pytest.raises(InputError, match=r"multi-label.*--label-column A,B"):
        read_annotations(path)
    assert triples(read_annotations(path, label_column="cat,dog")) == EXPECTED
    assert list(read_annotations(path, label_column="Answer.cat.on").classes) == ["False", "True"]


SLOTS = "HITId,AssignmentId,WorkerId,Input.hit,Input.img1,Input.img2,Answer.pet1,Answer.pet2\n"
SLOTS += "H,A,ann,1,1,2,cat,dog\nG,B,bob,2,1,,dog,\n"


def test_mturk_pairs_each_answer_with_its_own_input(save):
    path = save("batch.csv", SLOTS)
    assert triples(read_annotations(path)) == EXPECTED
    assert triples(read_annotations(path, label_column="pet2")) == EXPECTED[2:]
    with pytest.raises(InputError, match="several items in one HIT"):
        read_annotations(save("batch.csv", SLOTS.replace("pet2", "pet0")))


def test_mturk_keeps_the_query_that_a_row_shares(save):
    text = "HITId,WorkerId,Input.query,Input.doc1,Input.doc2,Answer.q1,Answer.q2\n"
    labels = read_annotations(save("batch.csv", text + "H,ann,cats,a,b,yes,no\nG,ann,dogs,b,a,yes,yes\n"))
    assert list(labels.item_ids) == ["a | cats", "a | dogs", "b | cats", "b | dogs"]


def test_batches_are_matched_by_what_annotators_saw(save):
    header = "HITId,WorkerId,Input.n,Input.url,Answer.pet\n"
    first = save("first.csv", header + "H,ann,1,a.jpg,cat\nG,ann,2,b.jpg,dog\n")
    with pytest.warns(CrowdWarning, match="'n' does not name the same items"):
        labels = read_annotations(
            [first, save("again.csv", header + "F,bob,1,b.jpg,dog\nE,bob,2,a.jpg,cat\n")]
        )
    assert labels.to_wide().to_dict("index") == {
        "a.jpg": {"ann": "cat", "bob": "cat"},
        "b.jpg": {"ann": "dog", "bob": "dog"},
    }
    more = read_annotations([first, save("more.csv", header + "F,bob,3,c.jpg,dog\nE,bob,1,a.jpg,cat\n")])
    assert list(more.item_ids) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("inputs", "n_items"),
    [
        (lambda batch, n: {"n": n, "url": f"{batch}{min(n, 1)}.jpg"}, 6),
        (lambda batch, n: {"n": n, "query": f"{batch}{n % 2}", "doc": f"d{n // 2}"}, 6),
        (lambda batch, n: {"n": n, f"url_{batch}": f"{batch}{n}.jpg"}, 6),
        (lambda batch, n: {"doc": f"d{n}", "query": batch}, 6),
        (lambda batch, n: {"url": f"{n}.jpg", "batch": batch}, 3),
        (lambda batch, n: {"id": n, "url": f"{n}.jpg", "title": batch}, 3),
    ],
)
def test_two_batches_share_only_the_items_that_looked_the_same(save, inputs, n_items):
    def rows(batch):
        fields = [{f"Input.{name}": value for name, value in inputs(batch, n).items()} for n in range(3)]
        return [{"WorkerId": batch, "Answer.pet": "cat"} | row for row in fields]

    with pytest.warns(CrowdWarning, match="names them") if n_items == 6 else nullcontext():
        labels = read_annotations([save(f"{batch}.csv", rows(batch)) for batch in ("may", "june")])
    assert (labels.n_items, labels.n_repeats) == (n_items, 0)


@pytest.mark.parametrize(
    "text",
    [
        "WorkerId,Input.img_a,Input.img_b,Answer.pet_a,Answer.pet_b\nann,1,2,cat,dog\nbob,1,,dog,\n",
        "WorkerId,Input.img1,Input.img2,Answer.cat1.on,Answer.cat2.on,Answer.dog1.on,Answer.dog2.on\n"
        "ann,1,2,true,false,false,true\nbob,1,,false,false,true,false\n",
    ],
)
def test_mturk_pairs_letters_and_buttons_with_their_inputs(save, text):
    assert triples(read_annotations(save("batch.csv", text))) == EXPECTED


def test_label_studio_names_an_author_in_one_way(save):
    authors = [{"id": 7, "email": "ann@example.org"}, 7]
    tasks = [{"id": n, "data": {}, "annotations": [annotation(who, "cat")]} for n, who in enumerate(authors)]
    assert list(read_annotations(save("project.json", tasks)).annotator_ids) == ["ann@example.org"]


def test_label_studio_folder_for_each_person(save, tmp_path):
    for n, (item, person, label) in enumerate(EXPECTED):
        save(f"{person}/{n}", annotation(1, label, id=n, task={"id": item, "data": {"text": item}}))
    assert (
        triples(read_annotations([tmp_path / "ann", tmp_path / "bob"], annotator_per_file=True)) == EXPECTED
    )


def test_label_studio_marks_need_not_be_gold(save):
    def task(item, *marks):
        given = [row for row in EXPECTED if row[0] == item]
        annotations = [
            annotation(*row[1:], ground_truth=mark) for row, mark in zip(given, marks, strict=True)
        ]
        return {"id": item, "data": {}, "annotations": annotations}

    path = save("project.json", [task("1", True, True), task("2", False)])
    with pytest.raises(InputError, match=r"ground_truth.*--ignore-export-gold"):
        read_annotations(path)
    labels = read_annotations(path, ignore_export_gold=True)
    assert (triples(labels), labels.gold) == (EXPECTED, None)


def test_label_studio_files_of_one_annotation(save, tmp_path):
    files = [
        save(f"store/{n}", annotation(person, label, id=n, task={"id": item, "data": {"text": item}}))
        for n, (item, person, label) in enumerate(EXPECTED)
    ]
    files.append(
        save("store/9", {"id": 9, "task": 2, "completed_by": 3, "result": [], "was_cancelled": True})
    )
    save("store/notes.txt", "ask Bob")
    labels = read_annotations(tmp_path / "store")
    assert triples(labels) == triples(read_annotations(files)) == EXPECTED
    assert noted(labels, "1 skipped") and noted(labels, "'notes.txt'")
    with pytest.raises(InputError, match="is a folder"):
        read_annotations(save("tables/labels.csv", "item,label\n1,cat\n").parent)


def test_sagemaker_folder_with_two_iterations(save, tmp_path):
    for iteration, label in ((1, "cat"), (2, "dog")):
        answers = [{"workerId": "ann", "answerContent": {"crowd-classifier": {"label": label}}}]
        save(f"job/worker-response/iteration-{iteration}/0/10.json", {"answers": answers})
    assert triples(read_annotations(tmp_path / "job")) == [
        ("iteration-1/0", "ann", "cat"),
        ("iteration-2/0", "ann", "dog"),
    ]


def test_sagemaker_jobs_number_their_items_apart(save, tmp_path):
    for job in "ab":
        save(f"{job}/0/10.json", {"answers": [{"workerId": "ann", "answerContent": {"pet": "cat"}}]})
    assert list(read_annotations([tmp_path / "a", tmp_path / "b"]).item_ids) == ["a/0", "b/0"]


def comparisons(labels):
    return list(labels.to_long()[["left", "right", "label"]].itertuples(index=False, name=None))


def test_label_studio_pairwise(save):
    path = FOLDER / "label-studio-pairwise" / "export.json"
    labels = read_annotations(path, task="pairwise")
    assert labels.n_labels == 12
    assert comparisons(labels).count(("It purred on the sill", "It barked at the van", "left")) == 3

    renamed = save(
        "project.json", path.read_text().replace('"text1":', '"new":').replace('"text2":', '"old":')
    )
    with pytest.raises(InputError, match="--item-column A,B"):
        read_annotations(renamed, task="pairwise")
    assert comparisons(read_annotations(renamed, task="pairwise", item_column="new,old")) == comparisons(
        labels
    )


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "annotator": 1, "annotation_id": 1, "lead_time": 1, "text_a": "p", "text_b": "q"}
        | {"pw": '[{"selected": "right"}]'},
        {"HITId": "H", "WorkerId": "ann", "Input.image1": "p", "Input.image2": "q", "Answer.best": "right"},
        {
            "INPUT:image_right": "q",
            "INPUT:image_left": "p",
            "OUTPUT:result": "RIGHT",
            "ASSIGNMENT:worker_id": "w",
        },
    ],
)
def test_two_inputs_are_the_sides_of_a_comparison(save, row):
    assert comparisons(read_annotations(save("export.csv", [row]), task="pairwise")) == [("p", "q", "right")]


def test_prodigy_sessions_are_people_and_not_data_sets(save):
    sessions = ["pets-jan-mary-jo", "pets-jan-bob", "pets-feb-mary-jo", "pets-feb-amy-jo", "pets-may-bob"]
    records = [prodigy(n, session, "accept", accept=["cat"]) for n, session in enumerate(sessions)]
    assert list(read_annotations(save("db.jsonl", records)).annotator_ids) == ["amy-jo", "bob", "mary-jo"]
    assert list(read_annotations(save("db.jsonl", records[:2])).annotator_ids) == sorted(sessions[:2])
    files = [save("jan.jsonl", records[:2]), save("later.jsonl", records[2:])]
    assert list(read_annotations(files).annotator_ids) == ["amy-jo", "bob", "mary-jo"]


def test_prodigy_review_of_binary_decisions(save):
    versions = [
        prodigy(1, "set-ann", "accept", sessions=["set-ann", "set-bob"]),
        prodigy(1, "set-cy", "reject", sessions=["set-cy"]),
    ]
    records = [prodigy(1, "final-lead", "reject", versions=versions), prodigy(2, "final-lead", "accept")]
    labels = read_annotations(save("db.jsonl", records))
    assert triples(labels) == [("-1", "ann", "accept"), ("-1", "bob", "accept"), ("-1", "cy", "reject")]


def test_doccano_csv(save):
    files = [
        save("ann.csv", "id,text,label,Comments\n1,t,C#,\n2,u,Go,\n"),
        save("bob.csv", "id,text,label,Comments\n1,t,C,\n2,u,,\n"),
    ]
    assert triples(read_annotations(files)) == [("1", "ann", "C#"), ("1", "bob", "C"), ("2", "ann", "Go")]
    for joined in ("cat#dog", "cat#fish"):
        with pytest.raises(InputError, match="--task multi-label"):
            read_annotations(
                save("long.csv", f"item,annotator,label\n1,ann,cat\n1,bob,dog\n2,ann,{joined}\n")
            )


def test_doccano_intents(save):
    path = save("ann.jsonl", [{"id": 1, "text": "t", "cats": ["cat"], "entities": [], "Comments": []}])
    assert triples(read_annotations(path)) == EXPECTED[:1]


def test_a_column_that_describes_the_item_is_not_the_annotator(save):
    files = [
        save(f"{name}.csv", f"id,user,label\n1,poe,{label}\n2,eco,dog\n") for _, name, label in EXPECTED[:2]
    ]
    with pytest.raises(InputError, match=r"describe the item.*--annotator-per-file"):
        read_annotations(files)


def test_potato(save):
    forms = [
        (item, person, {"pet": {label: "true"}, "why": {"text_box": "fur"}})
        for item, person, label in EXPECTED
    ]
    pooled = [
        {"user_id": person, "instance_id": item, "label_annotations": form} for item, person, form in forms
    ]
    assert triples(read_annotations(save("annotated_instances.jsonl", pooled))) == EXPECTED
    own = [
        save(
            f"{name}/annotated_instances.jsonl",
            [
                {"id": item, "displayed_text": "t", "label_annotations": form}
                for item, who, form in forms
                if who == name
            ],
        )
        for name in ("ann", "bob")
    ]
    assert triples(read_annotations(own)) == EXPECTED
    likert = save("likert.csv", "user,instance_id,fun:::scale_1,fun:::scale_4\nann,1,,4\nbob,1,1,\n")
    assert triples(read_annotations(likert, task="regression")) == [("1", "ann", 4.0), ("1", "bob", 1.0)]
    grid = save("grid.csv", "user,instance_id,q:::fun,q:::clear\nann,1,4,2\nbob,1,1,3\n")
    with pytest.raises(InputError, match="'q:::fun', 'q:::clear'"):
        read_annotations(grid)
    assert triples(read_annotations(grid, label_column="q:::fun")) == [("1", "ann", "4"), ("1", "bob", "1")]


def zooniverse(item, person, tasks, **fields):
    subject = json.dumps({item: {"retired": None, "Filename": f"{item}.jpg"}})
    row = {"user_name": person, "user_id": "", "workflow_id": 1, "gold_standard": "", "subject_ids": item}
    return row | {"annotations": json.dumps(tasks), "subject_data": subject} | fields


def test_zooniverse(save):
    def tasks(label):
        return [
            {"task": "T0", "value": [{"choice": label, "answers": {}}]},
            {"task": "T1", "value": [{"x": 1}]},
        ]

    rows = [zooniverse(item, person, tasks(label)) for item, person, label in EXPECTED]
    rows.append(zooniverse("1", "expert", tasks("cat"), gold_standard="true"))
    labels = read_annotations(save("export.csv", rows))
    assert (triples(labels), labels.gold.to_dict()) == (EXPECTED, {"1": "cat"})
    assert list(read_annotations(save("export.csv", rows), item_column="Filename").item_ids) == [
        "1.jpg",
        "2.jpg",
    ]
    rows.append(zooniverse("1", "cy", [{"task": "T0", "value": "day"}], workflow_id=2))
    with pytest.raises(InputError, match="several questions: '1/T0', '2/T0'"):
        read_annotations(save("export.csv", rows))


def test_zooniverse_task_that_was_reworded(save):
    rows = [
        zooniverse("1", who, [{"task": "T0", "task_label": who, "value": "cat"}]) for who in ("Pet?", "Day?")
    ]
    with pytest.warns(CrowdWarning, match="worded in several ways"):
        read_annotations(save("export.csv", rows))


def test_nested_objects(save):
    words = save("answers.json", {"answer": {"ann": "noun"}, "value": {"ann": "verb"}})
    assert list(read_annotations(words).item_ids) == ["answer", "value"]
    frame = pd.DataFrame(EXPECTED, columns=["item", "annotator", "label"])
    assert triples(read_annotations(save("answers.json", frame.to_json()))) == EXPECTED
    by_item = save("votes.json", {"1": {"ann": "cat", "bob": "dog"}, "2": {"ann": "dog"}})
    assert triples(read_annotations(by_item, layout="wide")) == EXPECTED
    by_person = save("frame.json", {"ann": {"1": "cat", "2": "dog"}, "bob": {"1": "dog", "2": None}})
    with pytest.raises(InputError, match=r"--layout wide.*--layout survey"):
        read_annotations(by_person)
    assert triples(read_annotations(by_person, layout="survey")) == EXPECTED


TICKS = [["cat", "dog"], ["cat"], []]


def ticked(make):
    return [make(str(n + 1), tags) for n, tags in enumerate(TICKS)]


def boxes(tags, name="{}"):
    return {name.format(tag): tag in tags for tag in ("cat", "dog")}


def studio_task(item, tags):
    result = [{"from_name": "pet", "value": {"choices": tags}}] if tags else []
    return {"id": item, "data": {}, "annotations": [{"completed_by": "ann", "result": result}]}


def studio_row(item, tags):
    cell = json.dumps({"choices": tags}) if len(tags) > 1 else "".join(tags)
    return {"id": item, "annotator": "ann", "annotation_id": item, "lead_time": 1, "pet": cell}


EXPORTS = {
    "studio.json": ticked(studio_task),
    "studio.csv": ticked(studio_row),
    "prodigy.jsonl": ticked(lambda item, tags: prodigy(int(item), "ann", "accept", accept=tags)),
    "argilla.jsonl": ticked(
        lambda item, tags: {"id": item, "q.responses": [tags], "q.responses.users": ["ann"]}
    ),
    "mturk.csv": ticked(lambda item, tags: {"HITId": item, "WorkerId": "ann"} | boxes(tags, "Answer.pet.{}")),
    "toloka.csv": ticked(
        lambda item, tags: {
            "ASSIGNMENT:task_id": item,
            "ASSIGNMENT:worker_id": "ann",
            "OUTPUT:pet": json.dumps(boxes(tags)),
        }
    ),
    "potato.csv": ticked(lambda item, tags: {"instance_id": item, "user": "ann"} | boxes(tags, "pet:::{}")),
    "zooniverse.csv": ticked(lambda item, tags: zooniverse(item, "ann", [{"task": "T0", "value": tags}])),
    "ann.jsonl": doccano(*TICKS),
    "ann.csv": ticked(lambda item, tags: {"id": item, "text": "t", "label": "#".join(tags), "Comments": ""}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_ticked_answers_are_sets_of_tags_or_name_that_task(save, name):
    path = save(name, EXPORTS[name])
    with pytest.raises(InputError, match="--task multi-label"):
        read_annotations(path)
    plain = [{"item": n + 1, "annotator": "ann", "label": json.dumps(tags)} for n, tags in enumerate(TICKS)]
    seen = plain[:2] if name.startswith("ann") else plain  # doccano's empty list is an item that was not seen
    expected = read_annotations(save("plain.csv", seen), task="multi-label")
    assert triples(read_annotations(path, task="multi-label")) == triples(expected)
