"""What a run inferred, as files that annotation tools import."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pplcrowd.data.features.containers import IMAGE_SUFFIXES
from pplcrowd.data.ids import as_text, match_ids
from pplcrowd.data.io.platforms.label_studio import TASK_COLUMN
from pplcrowd.errors import InputError
from pplcrowd.registry import label_kind
from pplcrowd.results.result import Result


class Exporter:
    """For a label of the whole item. A task whose labels are of another kind has a subclass."""

    shown = ""
    """The field of a Label Studio task that holds the item, where that is known from the kind of label."""

    def __init__(self, result: Result) -> None:
        self.result, self.labels = result, result.annotations

    @cached_property
    def items(self) -> pd.DataFrame:
        """By item: what is known of it, its `content`, and the `confidence` in all that was inferred of it."""
        labels, ids = self.labels, self.labels.item_ids

        def by_item(known: Any) -> Any:
            return known.reset_index(drop=True).reindex(match_ids(ids, known.index)).set_axis(ids)

        table = pd.DataFrame(index=ids) if labels.item_table is None else by_item(labels.item_table)
        content = None if labels.content is None else by_item(labels.content)
        return table.assign(content=content, confidence=self.result.items.get("confidence"))

    def results(self, control: str) -> Iterable[tuple[Any, dict[str, Any]]]:
        """Each item's id with a result in Label Studio's form. `control` is the type of the project's, if known."""
        kind, table = label_kind(self.result.task), self.result.items
        if kind.further_columns:
            raise InputError(
                f"A {self.result.task} run infers scores of items, not answers that a tool can show."
            )
        for item, label in table["label"].items():
            if control in ("rating", "number") or self.labels.classes is None:
                value: dict[str, Any] = (
                    {"rating": round(float(label))} if control == "rating" else {"number": float(label)}
                )
            else:
                value = {"choices": self.choices(item, label)}
            yield item, {"type": next(iter(value)), "value": value}

    def choices(self, item: Any, label: Any) -> list[str]:
        if not label_kind(self.result.task).several_answers:
            return [as_text(label)]
        return self._present[item]

    @cached_property
    def _present(self) -> dict[Any, list[str]]:
        likely = self.result.probabilities > 0.5
        return {
            item: [as_text(tag) for tag in likely.columns[row]]
            for item, row in zip(likely.index, likely.to_numpy(), strict=True)
        }

    def label_studio(self, from_name: str | None = None, to_name: str | None = None) -> list[dict[str, Any]]:
        """A task for each item, with one prediction. Labels from Label Studio keep their project's data and names."""
        origins: list[Any] = [
            json.loads(text) if isinstance(text, str) and text else {}
            for text in self.items.get(TASK_COLUMN, [None] * len(self.items))
        ]
        project: Any = next((origin for origin in origins if origin.get("from_name")), {})
        is_image = Path(str(self.items["content"].iloc[0])).suffix.lower() in IMAGE_SUFFIXES
        shown = self.shown or ("image" if is_image else "text")
        names = {
            "from_name": from_name or project.get("from_name", "label"),
            "to_name": to_name or project.get("to_name", shown),
        }
        found = defaultdict(list)
        for number, (item, result) in enumerate(self.results(project.get("type", ""))):
            found[item].append({"id": f"r{number}", **names, **result})
        tasks = []
        for (item, content, score), origin in zip(
            self.items[["content", "confidence"]].itertuples(), origins, strict=True
        ):
            prediction = {"model_version": f"pplcrowd {self.result.method}", "result": found[item]}
            task: Any = {
                "data": {"item": as_text(item), shown: as_text(item) if pd.isna(content) else content}
            }
            if origin:
                task = {
                    "id": int(item) if as_text(item).isdecimal() else as_text(item),
                    "data": origin["data"],
                }
            tasks.append(
                task | {"predictions": [prediction | ({} if pd.isna(score) else {"score": float(score)})]}
            )
        return tasks

    def coco(self) -> dict[str, Any]:
        raise InputError(
            f"COCO holds boxes, and this is a {self.result.task} run. Use --format label-studio."
        )
