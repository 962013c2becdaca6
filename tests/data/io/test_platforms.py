import contextlib
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pplcrowd.data import read_annotations
from pplcrowd.errors import InputError

EXPECTED = [("1", "ann", "cat"), ("1", "bob", "dog"), ("2", "ann", "dog")]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")

    def write(name, content):
        if name.endswith(".jsonl"):
            content = "\n".join(map(json.dumps, content))
        elif not isinstance(content, str):
            content = (
                json.dumps(content) if name.endswith(".json") else pd.DataFrame(content).to_csv(index=False)
            )
        (folder / name).write_text(content, encoding="utf-8")
        return folder / name

    return write


def triples(labels):
    return list(labels.to_long().itertuples(index=False, name=None))


def noted(labels, text):
    return any(text in note for note in labels.notes)


def mturk(answer):
    rows = [(*row, "Approved") for row in EXPECTED] + [("2", "bob", "cat", "Rejected")]
    return [
        {"HITId": f"H{item}", "AssignmentId": f"A{n}", "WorkerId": worker, "AssignmentStatus": status}
        | {"Input.id": item, "Input.url": f"https://example.org/{item}.jpg"}
        | answer(label)
        for n, (item, worker, label, status) in enumerate(rows)
    ]


@pytest.mark.parametrize(
    "answer",
    [
        lambda label: {"Answer.pet.label": label},
        lambda label: {"Answer.pet": label, "Answer.comments": "fine"},
        lambda label: {"Answer.pet.cat": label == "cat", "Answer.pet.dog": label == "dog"},
        lambda label: {"Answer.taskAnswers": json.dumps([{"pet": {"label": label}}])},
        lambda label: {
            "Answer.taskAnswers": json.dumps([{"pet": {"cat": label == "cat", "dog": label == "dog"}}])
        },
    ],
)
def test_mturk(write, answer):
    path = write("batch.csv", mturk(answer))
    labels = read_annotations(path)
    assert triples(labels) == triples(read_annotations(path, label_column="Answer.pet")) == EXPECTED
    assert noted(labels, "1 rejected")
    assert labels.content["2"] == "https://example.org/2.jpg"
    assert list(read_annotations(path, item_column="HITId").item_ids) == ["H1", "H2"]


def test_overlapping_downloads_count_once(write):
    rows = mturk(lambda label: {"Answer.pet": label})
    assert triples(read_annotations([write("early.csv", rows[:2]), write("late.csv", rows)])) == EXPECTED


def test_mturk_with_several_questions_or_ticks(write):
    path = write("batch.csv", mturk(lambda label: {"Answer.pet": label, "Answer.size": "big"}))
    with pytest.raises(InputError, match=r"'pet', 'size'.*--label-column"):
        read_annotations(path)
    assert triples(read_annotations(path, label_column="pet")) == EXPECTED
    with pytest.raises(InputError, match=r"row 2.*multi-label"):
        read_annotations(
            write("batch.csv", mturk(lambda label: {"Answer.pet.cat": True, "Answer.pet.dog": True}))
        )


def test_mturk_with_several_items_per_row(write):
    text = "HITId,WorkerId,Input.img1,Input.img2,Input.img3,Answer.pick,Approve,Reject\n"
    text += "H,ann,a,b,c,img3|img1\nH,bob,a,b,c,{}\n"
    wide = read_annotations(write("batch.csv", text)).to_wide()
    assert (wide == "selected").to_dict("list") == {"ann": [True, False, True], "bob": [False] * 3}
    assert wide.notna().all().all()


def test_toloka(write):
    text = (
        "INPUT:text\tOUTPUT:pet\tGOLDEN:pet\tASSIGNMENT:task_id\tASSIGNMENT:assignment_id\tASSIGNMENT:worker_id\t"
        "ASSIGNMENT:status\n"
        '"two\nlines"\tcat\tcat\t1\tp1\tann\tAPPROVED\nother\tdog\t\t2\tp1\tann\tAPPROVED\n\t\t\t\t\t\t\n'
        '"two\nlines"\tdog\tcat\t1\tp2\tbob\tSUBMITTED\nother\tcat\t\t2\tp3\tcy\tREJECTED\nother\t\t\t2\tp4\tdi\tEXPIRED\n'
    )
    labels = read_annotations(write("results.tsv", text))
    assert triples(labels) == EXPECTED
    assert labels.gold.to_dict() == {"1": "cat"}
    assert labels.content["1"] == "two\nlines"
    assert noted(labels, "1 expired, 1 rejected")


def prodigy(item, person, answer, **fields):
    return {
        "text": "t",
        "_input_hash": item,
        "_task_hash": -item,
        "_annotator_id": person,
        "answer": answer,
    } | fields


def test_prodigy_binary(write):
    records = [prodigy(1, "ann", "accept"), prodigy(1, "bob", "reject"), prodigy(2, "ann", "ignore")]
    labels = read_annotations(write("db.jsonl", records))
    assert triples(labels) == [("-1", "ann", "accept"), ("-1", "bob", "reject")]
    assert noted(labels, "1 skipped")
    with pytest.raises(InputError, match="ner_manual"):
        read_annotations(write("db.jsonl", [record | {"_view_id": "ner_manual"} for record in records]))


PRODIGY = [prodigy(int(item), person, "accept", accept=[label]) for item, person, label in EXPECTED]


def test_prodigy_choice(write):
    records = [*PRODIGY, prodigy(2, "bob", "reject", accept=["cat"]), prodigy(2, "cy", "ignore", accept=[])]
    assert triples(read_annotations(write("db.jsonl", records))) == EXPECTED
    with pytest.raises(InputError, match=r"row 4.*multi-label"):
        read_annotations(write("db.jsonl", [*PRODIGY, prodigy(3, "ann", "accept", accept=["cat", "dog"])]))


def annotation(person, label, **fields):
    result = [
        {"from_name": "pet", "type": "choices", "value": {"choices": [label]}},
        {"from_name": "why", "type": "textarea", "value": {"text": ["fur"]}},
    ]
    return {"completed_by": person, "result": result} | fields


TASKS = [
    {
        "id": 1,
        "data": {"text": "one"},
        "annotations": [
            annotation({"id": 5, "email": "ann"}, "cat", was_cancelled=False),
            annotation("bob", "dog"),
            annotation(9, "dog", was_cancelled=True),
            annotation(8, "cat", ground_truth=True),
        ],
        "predictions": [annotation(7, "eel")],
        "drafts": [annotation(7, "eel")],
    },
    {"id": 2, "data": {"text": "two"}, "annotations": [annotation({"id": 5, "email": "ann"}, "dog")]},
    {"id": 3, "data": {"text": "three"}, "annotations": []},
]


def test_label_studio_json(write):
    path = write("project.json", TASKS)
    labels = read_annotations(path)
    assert triples(labels) == EXPECTED
    assert labels.gold.to_dict() == {"1": "cat"}
    assert noted(labels, "1 skipped") and noted(labels, "'why'") and noted(labels, "1 task")
    assert list(read_annotations(path, item_column="text").item_ids) == ["one", "two"]
    with pytest.raises(InputError, match=r"no question 'size'.*'pet', 'why' \(textarea\)"):
        read_annotations(path, label_column="size")


def test_label_studio_ratings(write):
    result = [{"from_name": "stars", "type": "rating", "value": {"rating": 4}}]
    tasks = [{"id": 1, "data": {}, "annotations": [{"completed_by": 3, "result": result}]}]
    flat = [{"id": 1, "annotator": 3, "annotation_id": 1, "lead_time": 2, "stars": '[{"rating": 4}]'}]
    for path in (write("project.json", tasks), write("project.csv", flat)):
        assert triples(read_annotations(path, task="regression")) == [("1", "3", 4.0)]


def studio_rows(rows, project=1):
    return [
        {
            "annotation_id": person and n + 1,
            "annotator": person,
            "pet": label,
            "id": int(item) + 10 * (project - 1),
        }
        | {"image": f"/data/upload/{project}/0000abc{project}-{item}.jpg", "lead_time": 1.5}
        for n, (item, person, label) in enumerate(rows)
    ]


@pytest.mark.parametrize("name", ["project.csv", "project-min.json"])
def test_label_studio_rows(write, name):
    rows = studio_rows([*EXPECTED, ("3", "", "")])
    labels = read_annotations(write(name, rows))
    assert triples(labels) == EXPECTED
    assert noted(labels, "1 task")
    with pytest.raises(InputError, match=r"'pet', 'size'.*--label-column"):
        read_annotations(write(name, [row | {"size": row["pet"] and "big"} for row in rows]))


def test_label_studio_projects_are_matched_by_file_name(write):
    ann = write("ann.csv", studio_rows([("1", "1", "cat"), ("2", "1", "dog")], project=1))
    bob = write("bob.csv", studio_rows([("1", "1", "dog")], project=2))
    with pytest.raises(InputError, match="--annotator-per-file"):
        read_annotations([ann, bob])
    labels = read_annotations([ann, bob], annotator_per_file=True)
    assert triples(labels) == [(f"{item}.jpg", *rest) for item, *rest in EXPECTED]


def argilla(item, values, users, statuses):
    lists = {"pet.responses": values, "pet.responses.users": users, "pet.responses.status": statuses}
    return {"id": item, "text": "t", "status": "completed", "pet.suggestion": "eel"} | lists


ARGILLA = [
    argilla("1", ["cat", "dog"], ["ann", "bob"], ["submitted", "submitted"]),
    argilla("2", ["cat", "dog", "cat"], ["bob", "ann", "cy"], ["draft", "submitted", "discarded"]),
    argilla("3", None, None, None),
]


def test_argilla(write, tmp_path):
    pd.DataFrame(ARGILLA).to_parquet(tmp_path / "records.parquet")
    numpy_lists = pd.read_parquet(tmp_path / "records.parquet").to_csv(index=False)
    paths = [
        write("a.jsonl", ARGILLA),
        write("a.csv", ARGILLA),
        write("b.csv", numpy_lists),
        tmp_path / "records.parquet",
    ]
    for path in paths:
        labels = read_annotations(path)
        assert triples(labels) == EXPECTED
        assert noted(labels, "1 discarded, 1 draft")
    with pytest.raises(InputError, match="differ in length"):
        read_annotations(write("a.jsonl", [argilla("1", ["cat"], ["ann", "bob"], ["submitted"])]))


def doccano(*labels):
    return [{"id": n, "text": "t", "label": label, "Comments": []} for n, label in enumerate(labels, 1)]


def test_doccano(write):
    files = [write("ann.jsonl", doccano(["cat"], ["dog"])), write("bob.jsonl", doccano(["dog"], []))]
    assert triples(read_annotations([*files, write("admin.jsonl", doccano([], []))])) == EXPECTED
    with pytest.raises(InputError, match="who gave which label"):
        read_annotations(write("all.jsonl", doccano(["cat"])))
    with pytest.raises(InputError, match="multi-label"):
        read_annotations(write("ann.jsonl", doccano(["cat", "dog"])))
    with pytest.raises(InputError, match="spans"):
        read_annotations(write("ann.jsonl", doccano([[0, 1, "PET"]])))


def damage(value, data):
    """The value with one part of it, at any depth, replaced or removed."""
    if not isinstance(value, list | dict) or not value or data.draw(st.integers(0, 5)) == 0:
        return data.draw(
            st.sampled_from([None, "", "x", 3, True, [], [[]], [None], ["x"], {}, {"x": []}, [{}], "["])
        )
    copy = value.copy()
    key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if data.draw(st.integers(0, 5)) == 0:
        del copy[key]
    else:
        copy[key] = damage(copy[key], data)
    return copy


@pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
@settings(max_examples=150)
@given(
    st.sampled_from(
        [
            TASKS,
            ARGILLA,
            PRODIGY,
            doccano(["cat"], []),
            studio_rows(EXPECTED),
            mturk(lambda x: {"Answer.taskAnswers": [{"q": x}]}),
        ]
    ),
    st.data(),
)
def test_a_damaged_export_gives_a_result_or_our_error(write, records, data):
    damaged = write("damaged.json", damage(damage(records, data), data))
    with contextlib.suppress(InputError):
        assert (
            read_annotations([damaged, write("whole.json", records)][: data.draw(st.integers(1, 2))]).n_labels
            > 0
        )


def sizes(labels):
    return labels.n_labels, labels.n_items, labels.n_annotators, labels.n_classes


def test_real_exports(shared_data):
    folder = shared_data / "exports"
    assert sizes(read_annotations(folder / "mturk_batch_results.csv")) == (51, 17, 11, 3)

    toloka = read_annotations(folder / "toloka_assignments.tsv")
    assert (*sizes(toloka), len(toloka.gold)) == (6409, 1729, 282, 4, 20)
    assert noted(toloka, "445 expired")

    binary = read_annotations(folder / "prodigy_classification.jsonl")
    assert (binary.n_labels, binary.n_items, binary.n_repeats) == (3093, 117, 46)
    assert noted(binary, "279 skipped")

    with pytest.raises(InputError, match=r"'Category' \(taxonomy\), 'label' \(labels\)"):
        read_annotations(folder / "label_studio_enterprise.json")

    people = sorted(folder.glob("label_studio_choices_*.csv"))
    with pytest.raises(InputError, match="--annotator-per-file"):
        read_annotations(people)
    assert sizes(read_annotations(people, annotator_per_file=True)) == (60, 20, 3, 2)


def test_real_export_with_twelve_images_per_row(shared_data):
    path = shared_data / "exports" / "mturk_batch_results_multi_item.csv"
    expected = [
        (row[f"Input.image{n}"], row["WorkerId"], f"image{n}" in row["Answer.selected"].split("|"))
        for _, row in pd.read_csv(path).query("AssignmentStatus != 'Rejected'").iterrows()
        for n in range(1, 13)
        if pd.notna(row[f"Input.image{n}"])
    ]
    found = [(item, worker, label == "selected") for item, worker, label in triples(read_annotations(path))]
    assert sorted(found) == sorted(expected)
