"""The annotators and images of a run on boxes, judged for the report, and scores against gold."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.images import picture_at, plot_uri
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.notes import count
from pplcrowd.results.figures import Figures
from pplcrowd.tasks.boxes.labels import KIND
from pplcrowd.tasks.boxes.objects import candidate_table, n_paired, n_right, probable, with_gold
from pplcrowd.tasks.review import WRONG, Answer, Measure, Review, Section, Vote, Words
from pplcrowd.wording import percent, short

_SHOWN = 6  # images that are drawn
_NAMED = 10  # annotators with a colour and a name of their own
_CAPTIONS = 25  # in one image


class BoxReview(Review):
    words = Words(
        item="image",
        unit="image",
        label="object",
        labels="boxes",
        votes="Boxes drawn",
        doubt="an object under 80% confidence",
        doubtful="An image's confidence is that of its least certain object, whether that was kept or left out.",
        overruled="Here an object was kept that under half drew, or one was dropped or renamed against the vote.",
        no_sheet="Gold for boxes is whole images. Have an expert draw the boxes of some, and fit again with that file "
        "as --gold.",
    )
    measure = Measure(
        "f1",
        "F1",
        "F1 joins recall, the share of the real objects that an annotator draws, and precision, the share of their "
        "boxes that are on a real object. Mean IoU is how well those boxes overlap the true ones.",
        others=("precision", "recall", "mean_iou"),
        on_gold="gold_f1",
    )

    @staticmethod
    def questions(labels: Annotations, symmetric: bool = False) -> None:
        return None

    @cached_property
    def items(self) -> pd.DataFrame:
        table = candidate_table(self.result.extras["candidates"])
        overruled = np.bincount(table["item"], table["overruled"], self.labels.n_items) > 0
        table = self.flagged(self.result.items, overruled=overruled & ~self.gold.known)
        return table.assign(surprise=table["confidence"])

    def losses(self, against_gold: bool) -> np.ndarray:
        """Each box has the loss of its whole answer: 1 less the F1 on that image."""
        labels, boxes = self.labels, KIND.table(self.labels)
        true = with_gold(labels, self.result.extras["candidates"])
        true = true[probable(true) & (self.gold.known[true["item"]] | (not against_gold))]
        right = n_right(boxes, true, ["item", "annotator"])
        drawn = boxes.value_counts(["item", "annotator"]).to_dict()
        answers = list(zip(labels.item, labels.annotator, strict=True))
        n_boxes = np.bincount(true["item"], minlength=labels.n_items)[labels.item] + [
            drawn.get(key, 0) for key in answers
        ]
        return (n_boxes - 2 * np.array([right[key] for key in answers])) / n_boxes.clip(min=1)

    def about_labels(self, figures: Figures) -> Answer:
        assert figures.wrong is not None
        meaning = "objects are probably wrong or missing (one of the wrong class counts twice)"
        return Answer.of(WRONG, figures.wrong, meaning, text="{:,.0f}".format)

    def about_shares(self, figures: Figures) -> Answer:
        return replace(super().about_shares(figures), question="Objects in an image", text="{:,.2f}".format)

    def votes(self, place: int) -> list[Vote]:
        """How many boxes of each class were drawn."""
        first, end = np.searchsorted(self.labels.item, [place, place + 1])
        assert self.labels.label_table is not None
        drawn = self.labels.label[first:end][self.labels.label_table["x_min"][first:end].notna()]
        return [(self.answer_name(label), n, False) for label, n in pd.Series(drawn).value_counts().items()]

    def sections(self) -> list[Section]:
        if (content := self.labels.content) is None:
            return []
        boxes, objects = KIND.table(self.labels), with_gold(self.labels, self.result.extras["candidates"])
        doubt, pictures = self.items["doubt"].to_numpy(), []
        for place in np.argsort(-doubt, kind="stable")[:_SHOWN]:
            item = self.labels.item_ids[place]
            if (picture := picture_at(str(content.get(item)))) is not None:
                draw = partial(
                    self._draw, picture, boxes[boxes["item"] == place], objects[objects["item"] == place]
                )
                row: Mapping[str, Any] = self.items.iloc[place]
                caption = f"{short(item, 60)}: {short(row['label'], 80)}, from {count(row['n_labels'], 'annotator')}."
                pictures.append(
                    (plot_uri(draw, (5.5, 0.5 + 5.5 * min(1, picture.height / picture.width))), caption)
                )
        text = (
            "Thin boxes are the annotators'. Thick white ones are the result, with its confidence. Dashed white ones "
            "may be objects too, with the chance that they are, and were left out."
        )
        return [Section("images", "The most doubtful images", text, pictures)] if pictures else []

    def _draw(self, picture: Any, boxes: pd.DataFrame, objects: pd.DataFrame, ax: Any) -> None:
        from matplotlib.patheffects import withStroke

        def outline(row: Any, **style: Any) -> Any:
            x = row.x_min, row.x_max, row.x_max, row.x_min, row.x_min
            return ax.plot(x, (row.y_min, row.y_min, row.y_max, row.y_max, row.y_min), **style)[0]

        extent, edge = (0, picture.width, picture.height, 0), [withStroke(linewidth=3.5, foreground="black")]
        picture.thumbnail((640, 640))
        ax.imshow(picture, extent=extent, interpolation="none")
        people, lines = boxes["annotator"].unique().tolist(), {}
        for row in boxes.itertuples():
            number = people.index(row.annotator)
            lines[number] = outline(
                row, color=f"C{number}" if number < _NAMED else "grey", linewidth=1.1, zorder=3
            )
        shown = objects.assign(kept=probable(objects)).query("exists > 0.1")
        for rank, row in enumerate(shown.sort_values("confidence").itertuples()):
            outline(row, color="white", linewidth=2.2, linestyle="-" if row.kept else "--", path_effects=edge)
            if rank < _CAPTIONS:
                chance = row.confidence if row.kept else row.exists
                words = f"{short(self.answer_name(row.label), 20)} {percent(chance)}"
                ax.text(
                    row.x_min,
                    row.y_min - extent[2] / 100,
                    words,
                    parse_math=False,
                    size=8,
                    bbox={"fc": "white", "lw": 0, "pad": 1, "alpha": 0.8},
                )
        names = [short(self.labels.annotator_ids[who], 20).replace("$", r"\$") for who in people[:_NAMED]]
        ax.legend(
            list(lines.values())[:_NAMED],
            names,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=5,
            frameon=False,
        )
        ax.set_axis_off()


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    """A box is right if it has a gold box's class and overlaps it by an IoU of 0.5 or, for `_75`, of 0.75."""
    hits = {"": partial(n_paired, least=0.5), "_75": partial(n_paired, least=0.75)}
    return KIND.score(path, gold, encoding, hits)


REVIEW = BoxReview
