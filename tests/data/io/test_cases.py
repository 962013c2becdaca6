"""Files of the field's tools that are easy to misread, with what each one holds."""

import json
from pathlib import Path

import numpy as np
import pytest

from pplcrowd.data import krippendorff_alpha, read_annotations
from pplcrowd.errors import InputError

FOLDER = Path(__file__).parents[2] / "fixtures" / "cases"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))
pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_each_case_gives_its_right_result(case):
    files = [FOLDER / name for name in case["files"]]
    options = {case["flags"][0][2:].replace("-", "_"): [*case["flags"], True][1]} if case["flags"] else {}
    if "cause" in case:
        with pytest.raises(InputError, match=case["cause"]):
            read_annotations(files, **options)
        return
    labels = read_annotations(files, **options)
    assert (labels.n_items, labels.n_labels, labels.gold) == (case["items"], case["labels"], None)
    assert case["annotators"] in (None, labels.n_annotators)
    votes = np.zeros((labels.n_items, labels.n_classes))
    np.add.at(votes, (labels.item, labels.label), 1)
    assert dict(zip(labels.classes, np.bincount(votes.argmax(1)), strict=True)) == case["majority"]
    if "annotator_ids" in case:
        assert list(labels.annotator_ids) == case["annotator_ids"]
    if "alpha" in case:
        assert krippendorff_alpha(labels) == pytest.approx(case["alpha"], abs=1e-3)


def test_another_code_page_is_read_and_named():
    path = FOLDER / "cyrillic" / "labels.csv"
    labels = read_annotations(path)
    assert labels.to_long().equals(read_annotations(path, encoding="cp1251").to_long())
    assert "Windows-1251" in labels.notes[0] and "--encoding" in labels.notes[0]
