"""Boxes, as they are read from a table, from Label Studio and from COCO files."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import as_text
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions, header_key
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.regions import pack
from pplcrowd.data.notes import source_of
from pplcrowd.errors import InputError
from pplcrowd.tasks.classification.regions import Regions

CORNERS = ["x_min", "y_min", "x_max", "y_max"]
SIZE = ["image_width", "image_height"]
"""The columns of the item table that hold an image's size, where the source has it."""
MOST_BOXES = 5_000
"""In one image, by all its annotators together. Matching compares every pair."""
_MOST_ANSWERS = 50_000_000  # everyone who saw an image answers about each of its candidates
_OTHER_SHAPES = {
    "polygon": "a polygon",
    "brush": "a mask",
    "bitmask": "a mask",
    "ellipse": "an ellipse",
    "keypoint": "a key point",
    "videorectangle": "a box in a video",
}


def _refuse(shape: str, place: str) -> InputError:
    return InputError(f"{place}: this is {shape}, and --task boxes reads only upright rectangles in images.")


def _numbers(record: Any, names: Any, place: str) -> np.ndarray:
    try:
        return np.array([float(record[name]) for name in names])
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{place}: {str(record)[:60]!r} lacks a number for a box's place or an image's size."
        ) from None


def _check_upright(record: dict[str, Any], place: str) -> None:
    if record.get("rotation") and _numbers(record, ["rotation"], place)[0] % 360:
        raise _refuse(f"a rotated box ({record['rotation']} degrees)", place)


class Boxes(Regions):
    name, noun = "boxes", "box"
    fields: ClassVar = {
        "x_min": ("xmin", "x1", "left", "xtl"),
        "y_min": ("ymin", "y1", "top", "ytl"),
        "x_max": ("xmax", "x2", "right", "xbr"),
        "y_max": ("ymax", "y2", "bottom", "ybr"),
    }

    def facts(self, table: pd.DataFrame, numbers: np.ndarray) -> dict[str, list[str]]:
        for name in table.columns:
            if (
                header_key(name) in ("rotation", "angle")
                and (turned := to_numbers(name, table) % 360 > 0).any()
            ):
                raise _refuse("a rotated box", f"{source_of(table)}, row {table.index[turned.argmax()]}")
        return {}

    def from_label_studio(self, results: list[dict[str, Any]], data: dict[str, Any], place: str) -> str:
        """Its x, y, width and height are percentages of the image as it is stored, however it was turned on screen.

        A plain Rectangle has its class in a second result with the same id.
        """
        values: list[Any] = [each["value"] if isinstance(each.get("value"), dict) else {} for each in results]
        names = {
            each.get("id"): value["labels"]
            for each, value in zip(results, values, strict=True)
            if "labels" in value
        }
        boxes, size = [], {}
        for result, value in zip(results, values, strict=True):
            if (kind := str(result.get("type")).removesuffix("labels")) in _OTHER_SHAPES:
                raise _refuse(_OTHER_SHAPES[kind], place)
            if kind == "rectangle":
                _check_upright(value, place)
                whole = _numbers(result, ("original_width", "original_height"), place)
                box = _numbers(value, ("x", "y", "width", "height"), place) * np.tile(whole, 2) / 100
                label = value.get("rectanglelabels") or names.get(result.get("id")) or ["object"]
                if not isinstance(label, list) or len(label) > 1:
                    raise InputError(
                        f"{place}: a box has the labels {str(label)[:60]}, and can have only one."
                    )
                boxes.append(self._placed(label[0], box, place))
                size = dict(zip(SIZE, whole.tolist(), strict=True))
        return pack(boxes, **size)

    def _placed(self, label: Any, box: np.ndarray, place: str) -> tuple[Any, ...]:
        """From x, y, width and height."""
        return self.region(label, np.append(box[:2], box[:2] + box[2:]).round(6).tolist(), place)

    def from_tool(self, table: pd.DataFrame, choices: ReadOptions) -> Answers | None:
        """A COCO file is one person's work. Its ids hold only inside it, so images and classes go by their names."""
        export = Export(table, choices, "COCO")
        if not export.has("images", "annotations"):
            return None
        images, drawn, categories = (
            export.lists(name, dict)[0] for name in ("images", "annotations", "categories")
        )
        names = {str(each.get("id")): each.get("name") for each in categories}
        boxes: dict[str, list[Any]] = {str(image.get("id")): [] for image in images}
        for each in drawn:
            place, image = f"{export.source}, annotation {each.get('id')}", str(each.get("image_id"))
            if image not in boxes:
                raise InputError(f"{place}: the file lists no image with the id {image}.")
            box = _numbers(each.get("bbox"), range(4), place)
            if isinstance(outline := each.get("segmentation"), dict):
                raise _refuse("a mask", place)
            if each.get("keypoints") or (outline and not _traces(outline, box, place)):
                raise _refuse("a skeleton of key points" if each.get("keypoints") else "a polygon", place)
            if isinstance(each.get("attributes"), dict):
                _check_upright(each["attributes"], place)
            boxes[image].append(self._placed(names.get(str(each.get("category_id"))), box, place))
        files = [image.get("file_name") or image.get("id") for image in images]
        packed = [pack(boxes[str(image.get("id"))], **_size_of(image, export.source)) for image in images]
        answers = export.answers(
            "annotations", [0] * len(images), files, None, packed, inputs={"image": files}
        )
        answers.named_by_file = True
        return answers

    def with_facts(self, labels: Annotations, facts: pd.DataFrame) -> Annotations:
        known = labels.item_table
        return (
            labels
            if facts.empty
            else replace(labels, item_table=facts if known is None else facts.combine_first(known))
        )

    def check(self, labels: Annotations) -> None:
        n_boxes = np.bincount(self.table(labels)["item"], minlength=labels.n_items)
        if not n_boxes.any():
            raise InputError("Nobody drew a box, so there is nothing to learn.")
        if n_boxes.max() > MOST_BOXES:
            raise InputError(
                f"The image {as_text(labels.item_ids[n_boxes.argmax()])!r} has {n_boxes.max():,} boxes, and the limit "
                f"is {MOST_BOXES:,}. Check the item column, or cut large images into tiles."
            )
        if n_boxes @ pd.Series(labels.annotator).groupby(labels.item).nunique() > _MOST_ANSWERS:
            raise InputError(
                f"Each image's boxes times its annotators add up to more than {_MOST_ANSWERS:,}, which is the "
                "limit. Split the labels by image."
            )
        limits.check_confusions(labels.n_annotators, labels.n_classes)


def _size_of(image: dict[str, Any], source: str) -> dict[str, float]:
    known = image.get("width") not in (None, "0")
    return (
        dict(zip(SIZE, _numbers(image, ("width", "height"), source).tolist(), strict=True)) if known else {}
    )


def _traces(outline: Any, box: np.ndarray, place: str) -> bool:
    """Whether a segmentation is only the box's own four corners, as some tools write for a rectangle."""
    if not (
        isinstance(outline, list)
        and len(outline) == 1
        and isinstance(outline[0], list)
        and len(outline[0]) == 8
    ):
        return False
    points = _numbers(outline[0], range(8), place).reshape(4, 2) - box[:2]
    return bool((np.minimum(abs(points), abs(points - box[2:])) <= 1).all())


KIND = Boxes()
