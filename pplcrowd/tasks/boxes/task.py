"""The task `boxes`, and its files."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.images import picture_at
from pplcrowd.data.ids import as_text
from pplcrowd.data.io.platforms.label_studio import without_upload
from pplcrowd.data.io.tables import read_table
from pplcrowd.errors import InputError
from pplcrowd.results.result import Result
from pplcrowd.tasks.boxes.labels import CORNERS, SIZE
from pplcrowd.tasks.boxes.objects import object_table
from pplcrowd.tasks.classification.regions import ITEMS_FILE
from pplcrowd.tasks.export import Exporter
from pplcrowd.tasks.task import Task


class BoxExporter(Exporter):
    shown = "image"

    @cached_property
    def sizes(self) -> pd.DataFrame:
        """Each image's width and height, from the labels' source or from the image itself; else NaN."""
        sizes = self.items.reindex(columns=SIZE).apply(pd.to_numeric, errors="coerce").astype(float)
        for item, content in self.items["content"][~(sizes > 0).all(axis=1)].items():
            picture = picture_at(str(content))
            sizes.loc[item] = np.nan if picture is None else picture.size
        return sizes

    def _boxes(self) -> Iterable[tuple[Any, str, np.ndarray, float]]:
        """Each object's image, class, (x, y, width, height) and confidence."""
        table = object_table(self.labels, self.result.extras["candidates"])
        corners = table[CORNERS].to_numpy()
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        return zip(table.index, map(as_text, table["label"]), boxes, table["confidence"], strict=True)

    def results(self, control: str) -> Iterable[tuple[Any, dict[str, Any]]]:
        sizes = dict(zip(self.sizes.index, self.sizes.to_numpy(), strict=True))
        for item, label, box, confidence in self._boxes():
            if np.isnan(size := sizes[item]).any():
                raise InputError(
                    f"Label Studio measures boxes in percent, and the size of the image {as_text(item)!r} is not "
                    f"known. Fit again with --images, or with the columns {' and '.join(SIZE)} in the labels or in "
                    "--item-table."
                )
            value = dict(
                zip(("x", "y", "width", "height"), (100 * box / np.tile(size, 2)).tolist(), strict=True)
            )
            image = {"original_width": int(size[0]), "original_height": int(size[1]), "image_rotation": 0}
            value |= {"rotation": 0, "rectanglelabels": [label]}
            yield item, {"type": "rectanglelabels", **image, "value": value, "score": confidence}

    def coco(self) -> dict[str, Any]:
        """An image whose size is not known has a width and a height of 0."""
        classes = {as_text(name): number for number, name in enumerate(np.asarray(self.labels.classes), 1)}
        numbers = {item: number for number, item in enumerate(self.items.index, 1)}
        images = [
            {
                "id": numbers[item],
                "file_name": self._file_name(item),
                "width": int(width),
                "height": int(height),
            }
            for item, width, height in self.sizes.fillna(0).itertuples()
        ]
        annotations = [
            {
                "id": number,
                "image_id": numbers[item],
                "category_id": classes[label],
                "bbox": box.round(6).tolist(),
                "area": box[2] * box[3],
                "segmentation": [],
                "iscrowd": 0,
                "score": confidence,
            }
            for number, (item, label, box, confidence) in enumerate(self._boxes(), 1)
        ]
        categories = [{"id": number, "name": name, "supercategory": ""} for name, number in classes.items()]
        return {
            "info": {},
            "licenses": [],
            "images": images,
            "categories": categories,
            "annotations": annotations,
        }

    def _file_name(self, item: Any) -> str:
        """The item's id where that is a file's name, and else the name of the file that it shows."""
        name, content = as_text(item), self.items["content"][item]
        return (
            name
            if Path(name).suffix or pd.isna(content)
            else without_upload(pd.Series([content]))[0].rsplit("/")[-1]
        )


class BoxTask(Task):
    name, exporter = "boxes", BoxExporter

    def inferred(self, result: Result) -> pd.DataFrame:
        return object_table(result.annotations, result.extras["candidates"])

    def files(self, result: Result) -> dict[str, pd.DataFrame | str]:
        return super().files(result) | {ITEMS_FILE: result.items}

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        return path.suffix == ".csv" and set(CORNERS) <= set(read_table(path, encoding).columns)


TASK = BoxTask()
