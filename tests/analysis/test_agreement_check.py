import pandas as pd
import pytest

from pplcrowd import Aggregator, InputError
from pplcrowd.analysis.agreement import check_agreement
from pplcrowd.inference import simulate_crowd
from pplcrowd.models import OneCoin


@pytest.fixture(scope="module")
def labels():
    crowd = simulate_crowd(
        OneCoin(), n_items=300, n_annotators=8, latents={"crowd": 0.0, "ability": 0.0}, random_state=0
    )
    return crowd.labels.to_long()


def fitted(labels):
    return Aggregator("one-coin", epochs=80, draws=200, random_state=0).fit(labels)


def test_an_independent_crowd_passes_and_the_counts_are_right(labels):
    fit = fitted(labels)
    table = check_agreement(fit)
    both = labels.merge(labels, on="item").query("annotator_x < annotator_y")
    same = (both["label_x"] == both["label_y"]).groupby([both["annotator_x"], both["annotator_y"]])
    assert table["n_shared"].to_dict() == same.size().to_dict()
    assert table["observed"].to_dict() == pytest.approx(same.mean().to_dict())
    assert table.attrs["overall"]["observed"] == pytest.approx((both["label_x"] == both["label_y"]).mean())
    assert table.attrs["overall"]["predicted"] == pytest.approx(0.7**2 + 0.3**2 / 2, abs=0.04)
    assert table["observed"].between(table["predicted_low"], table["predicted_high"]).mean() > 0.85
    assert check_agreement(fit.result_, most_pairs=3).equals(table[:3])
    assert check_agreement(fit, min_shared=1000).empty


def test_a_copier_is_caught(labels):
    copied = labels[labels["annotator"] == 0].head(40).assign(annotator=99)
    table = check_agreement(fitted(pd.concat([labels, copied])))
    assert table["p_value"].idxmin() == (0, 99)
    assert table["p_value"].min() < 0.02


def test_a_point_estimate_is_told_what_to_do(labels):
    with pytest.raises(InputError, match="svi or nuts"):
        check_agreement(Aggregator("dawid-skene").fit(labels))
