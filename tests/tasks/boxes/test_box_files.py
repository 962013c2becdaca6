"""Boxes from tables, Label Studio and COCO files, and back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pplcrowd
from pplcrowd.cli import main

CORNERS = ["x_min", "y_min", "x_max", "y_max"]
TABLE = """item,annotator,label,x_min,y_min,x_max,y_max
a.jpg,ann,cat,20,10,120,60
a.jpg,ann,dog,100,50,180,90
a.jpg,bob,cat,24,12,124,62
b.jpg,ann,,,,,
b.jpg,bob,,,,,
"""
OBJECTS = [["a.jpg", "cat", 22, 11, 122, 61], ["a.jpg", "dog", 100, 50, 180, 90]]
VOTE = ["--task", "boxes", "--method", "majority-vote", "--quiet"]
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels.csv").write_text(TABLE)


def call(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    return stop.value.code


def objects(run):
    return pd.read_csv(f"{run}/labels.csv").round(4)[["item", "label", *CORNERS]].to_numpy().tolist()


def write(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def rectangle(label, x, y, width, height, kind="rectanglelabels", **more):
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0, kind: [label], **more}
    image = {"original_width": 200, "original_height": 100, "image_rotation": 0}
    return {"id": label, "from_name": "animals", "to_name": "photo", "type": kind, **image, "value": value}


def label_studio(first=None):
    ann = first or [rectangle("cat", 10, 10, 50, 50), rectangle("dog", 50, 50, 40, 40)]
    answers = {"a.jpg": [ann, [rectangle("cat", 12, 12, 50, 50)]], "b.jpg": [[], []]}
    skipped = {"id": 99, "completed_by": 3, "result": [], "was_cancelled": True}
    tasks = [
        {
            "id": number,
            "data": {"photo": f"/data/upload/1/0a1b2c3d-{name}"},
            "annotations": [
                *(
                    {"id": 10 * number + who, "completed_by": who, "result": result}
                    for who, result in enumerate(both, 1)
                ),
                skipped,
            ],
        }
        for number, (name, both) in enumerate(answers.items(), 1)
    ]
    return write("export.json", tasks)


def coco(name, boxes, classes=("cat", "dog"), files=("a.jpg", "b.jpg"), **more):
    images = [{"id": at, "width": 200, "height": 100, "file_name": file} for at, file in enumerate(files, 1)]
    usual = {
        "image_id": files.index("a.jpg") + 1,
        "segmentation": [],
        "attributes": {"rotation": 0.0},
        **more,
    }
    annotations = [
        {"id": at, "category_id": classes.index(label) + 1, "bbox": box, **usual}
        for at, (label, box) in enumerate(boxes, 1)
    ]
    categories = [{"id": at, "name": label} for at, label in enumerate(classes, 1)]
    return write(
        name,
        {
            "licenses": [{"id": 0}],
            "info": {},
            "categories": categories,
            "images": images,
            "annotations": annotations,
        },
    )


def test_the_three_formats_give_the_same_objects():
    ann = coco("ann.json", [("cat", [20, 10, 100, 50]), ("dog", [100, 50, 80, 40])])
    bob = coco("bob.json", [("cat", [24, 12, 100, 50])], classes=("dog", "cat"), files=("b.jpg", "a.jpg"))
    for run, files in {
        "table": ["labels.csv"],
        "coco": [ann, bob],
        "studio": [label_studio(), "--item-column", "photo"],
    }.items():
        assert call("fit", *files, *VOTE, "--out", run) == 0
        assert objects(run) == OBJECTS
        assert pd.read_csv(f"{run}/annotators.csv")["n_images"].tolist() == [2, 2]


def test_a_plain_rectangle_takes_the_label_with_its_id():
    shape = rectangle("cat", 10, 10, 50, 50) | {"type": "rectangle"}
    del shape["value"]["rectanglelabels"]
    labels = pplcrowd.read_annotations(
        label_studio([shape, rectangle("cat", 10, 10, 50, 50, "labels")]), task="boxes"
    )
    assert labels.classes.tolist() == ["cat"] and labels.n_labels == 4


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: label_studio([rectangle("cat", 10, 10, 5, 5, rotation=30)]), "row 1.*rotated box"),
        (lambda: label_studio([rectangle("cat", 0, 0, 5, 5, "polygonlabels")]), "a polygon"),
        (lambda: label_studio([rectangle("cat", 0, 0, 5, 5, "brushlabels")]), "a mask"),
        (lambda: label_studio([rectangle("cat", 10, 10, 0, 5)]), "no area"),
        (
            lambda: coco("c.json", [("cat", [0, 0, 9, 9])], attributes={"rotation": 12.5}),
            "annotation 1.*rotated",
        ),
        (lambda: coco("c.json", [("cat", [0, 0, 9, 9])], segmentation=[[0, 0, 9, 0, 5, 9]]), "a polygon"),
        (
            lambda: coco("c.json", [("cat", [0, 0, 9, 9])], segmentation={"counts": [1], "size": [1, 1]}),
            "a mask",
        ),
        (lambda: coco("c.json", [("cat", [0, 0])]), "lacks a number"),
    ],
)
def test_other_shapes_are_refused_by_name(make, words):
    with pytest.raises(pplcrowd.InputError, match=words):
        pplcrowd.read_annotations(make(), task="boxes")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("cat,5,5,5,9", "row 7: this box has no area"),
        ("cat,5,,9,9", "row 7: a box needs"),
        (",1,1,2,2", "row 7.*no label"),
    ],
)
def test_a_bad_row_is_named(row, words):
    Path("labels.csv").write_text(f"{TABLE}c.jpg,ann,{row}\n")
    with pytest.raises(pplcrowd.InputError, match=words):
        pplcrowd.read_annotations("labels.csv", task="boxes")


def test_an_image_past_the_limit_is_refused():
    many = pd.DataFrame(
        {"item": 1, "annotator": 1, "x_min": np.arange(5001), "y_min": 0, "x_max": 6000, "y_max": 1}
    )
    with pytest.raises(pplcrowd.InputError, match="5,001 boxes, and the limit"):
        pplcrowd.Aggregator(task="boxes").fit(many)


@pytest.mark.parametrize("format", ["label-studio", "coco"])
def test_an_export_reads_back(format):
    assert call("fit", label_studio(), "--item-column", "photo", *VOTE, "--out", "run") == 0
    assert call("export", "run", "--format", format, "--out", "back.json") == 0
    assert call("fit", "back.json", *VOTE, "--out", "again") == 0
    assert objects("again") == OBJECTS and len(pd.read_csv("again/items.csv")) == 2


def test_predictions_fit_the_project_that_the_labels_came_from():
    assert call("fit", label_studio(), *VOTE, "--out", "run") == 0
    assert call("export", "run", "--format", "label-studio", "--out", "back.json") == 0
    task = json.loads(Path("back.json").read_text())[0]
    assert task["data"] == {"photo": "/data/upload/1/0a1b2c3d-a.jpg"}
    assert task["predictions"][0]["result"][1] == rectangle("dog", 50, 50, 40, 40) | {
        "id": "r1",
        "score": 0.5,
    }


def test_images_give_the_report_its_pictures_and_label_studio_its_percentages(capsys):
    assert call("fit", "labels.csv", *VOTE, "--out", "run") == 0
    assert call("export", "run", "--format", "label-studio", "--out", "back.json") == 2
    assert "size of the image 'a.jpg' is not known" in capsys.readouterr().err
    Path("images").mkdir()
    for name in "ab":
        Image.new("RGB", (200, 100)).save(f"images/{name}.jpg")
    assert call("fit", "labels.csv", *VOTE, "--images", "images", "--out", "run", "--overwrite") == 0
    assert "a.jpg: 1 cat, 1 dog, from 2 annotators" in Path("run/report.html").read_text()
    assert call("export", "run", "--format", "label-studio", "--out", "back.json") == 0
    value = json.loads(Path("back.json").read_text())[0]["predictions"][0]["result"][0]["value"]
    assert [value[key] for key in ("x", "y", "width", "height")] == [11, 11, 50, 50]


def test_score_counts_each_gold_box_once_on_the_runs_images(capsys):
    """The cat is right at an IoU of 0.6, the dog is of the wrong class, b.jpg's is missed, and z.jpg was never seen."""
    rows = ["a.jpg,Cat,22,11,82,61", "a.jpg,cat,100,50,180,90", "b.jpg,cat,0,0,9,9", "z.jpg,cat,0,0,9,9"]
    Path("gold.csv").write_text("\n".join([",".join(["item", "label", *CORNERS]), *rows]))
    assert call("fit", "labels.csv", *VOTE, "--out", "run") == 0
    capsys.readouterr()
    assert call("score", "run", "--gold", "gold.csv") == 0
    scores = {name: float(value) for name, value in map(str.split, capsys.readouterr().out.splitlines())}
    assert [scores[name] for name in ("n_items", "precision", "recall", "f1", "f1_75")] == [
        2,
        0.5,
        0.3333,
        0.4,
        0,
    ]


@pytest.mark.parametrize(
    ("task", "labels"),
    [("classification", ["cat", "dog"]), ("multi-label", ["cat;dog", "dog"]), ("regression", [1.5, 2.25])],
)
def test_labels_of_whole_items_read_back_from_label_studio(task, labels):
    table = pd.DataFrame({"item": ["x", "y"], "text": ["Purr", "Woof"], "label": labels})
    pd.concat([table.assign(annotator=who) for who in ("ann", "bob")]).to_csv("whole.csv", index=False)
    flags = ["--task", task, "--method", "mean" if task == "regression" else "majority-vote", "--quiet"]
    assert call("fit", "whole.csv", *flags, "--out", "run") == 0
    assert call("export", "run", "--format", "label-studio", "--out", "back.json") == 0
    assert json.loads(Path("back.json").read_text())[0]["data"] == {"item": "x", "text": "Purr"}
    back, run = pplcrowd.read_annotations("back.json", task=task).to_long(), pplcrowd.load("run").items_
    assert back.set_index("item")["label"].to_dict() == run["label"].to_dict()
    assert call("export", "run", "--format", "coco", "--out", "coco.json") == 2
