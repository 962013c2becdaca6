"""What is known of annotators and of labels reaches a model, lined up by id."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample
from scipy.special import expit

import pplcrowd
from pplcrowd.inference import check_annotator_model
from pplcrowd.models import AnnotatorModel

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


class Experience(AnnotatorModel):
    def build(self, sizes):
        self.crowd = PyroSample(dist.Normal(torch.tensor(1.0), torch.tensor(1.0)))
        self.effect = PyroSample(dist.Normal(torch.zeros(self.width(sizes)), torch.tensor(1.0)).to_event(1))

    def width(self, sizes):
        return sizes.n_annotator_features

    def features(self, context):
        return context.annotator_features

    def log_prob(self, label, context):
        right = torch.sigmoid(self.crowd + self.features(context) @ self.effect)[:, None]
        n = self.sizes.n_classes
        return torch.where(
            label[:, None] == torch.arange(n, device=label.device), right, (1 - right) / (n - 1)
        ).log()


class Haste(Experience):
    def width(self, sizes):
        return sizes.n_label_features

    def features(self, context):
        return context.label_features


class TwoColumns(Experience):
    def width(self, sizes):
        return 2


def crowd(by_label=False):
    """The ids sort as w0, w1, w10, ..., which is not the order of the table's rows."""
    rng = np.random.default_rng(0)
    years = rng.normal(size=40)
    years = (years - years.mean()) / years.std()
    item, who = np.repeat(np.arange(600), 5), np.concatenate([rng.permutation(40)[:5] for _ in range(600)])
    seconds, truth = rng.normal(size=len(who)), rng.integers(3, size=600)
    right = rng.random(len(who)) < expit(1 + 0.8 * (seconds if by_label else years[who]))
    label = np.where(right, truth[item], (truth[item] + rng.integers(1, 3, len(who))) % 3)
    labels = pd.DataFrame({"item": item, "annotator": [f"w{n}" for n in who], "label": label})
    people = pd.DataFrame({"years": 5 + 2 * years}, index=[f"w{n}" for n in range(40)])
    return labels.assign(seconds=30 + 10 * seconds).sample(frac=1, random_state=0), people


def test_the_effect_of_an_annotators_feature_is_recovered_whatever_the_order_of_the_rows(tmp_path):
    labels, people = crowd()
    fit = pplcrowd.Aggregator(Experience(), annotator_features=people, inference="map", random_state=0).fit(
        labels
    )
    assert fit.latents_["effect"].item() == pytest.approx(0.8, abs=0.15)
    fit.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run", method=Experience()).predict_from_labels(labels)
    np.testing.assert_allclose(again["confidence"], fit.items_["confidence"], atol=1e-4)


def test_so_is_that_of_a_labels_own_column(tmp_path):
    labels, _ = crowd(by_label=True)
    fit = pplcrowd.Aggregator(Haste(), label_features=["seconds"], inference="map", random_state=0).fit(
        labels
    )
    assert fit.latents_["effect"].item() == pytest.approx(0.8, abs=0.15)
    fit.save(tmp_path / "run")
    some = labels[labels["item"] < 5]  # they are standardised as the fit's were, and not among themselves
    again = pplcrowd.load(tmp_path / "run", method=Haste()).predict_from_labels(some)
    np.testing.assert_allclose(again["confidence"], fit.items_["confidence"][:5], atol=1e-4)


def test_numbers_are_standardised_and_categories_one_hot():
    labels = pplcrowd.Annotations.from_wide(pd.DataFrame({"b": [0, 1], "a": [0, 1], "c": [1, 1]}))
    people = pd.DataFrame({"age": [30, 20, None, 99], "team": ["x", "y", "x", "z"]}, index=list("bacd"))
    seen = []

    class Spy(Experience):
        def features(self, context):
            seen.append(context.annotator_features[:3])
            return context.annotator_features

    pplcrowd.Aggregator(Spy(), annotator_features=people, inference="map", epochs=1).fit(labels)
    np.testing.assert_allclose(seen[0], [[-1, 0, 1], [1, 1, 0], [0, 1, 0]])


@pytest.mark.parametrize("method", ["hierarchical", Experience()], ids=["built in", "own"])
def test_a_newcomer_starts_from_people_like_them(method):
    labels, people = crowd()
    people = pd.concat([people, pd.DataFrame({"years": [9.0, 1.0]}, index=["old hand", "novice"])])
    fit = pplcrowd.Aggregator(method, annotator_features=people, inference="map", random_state=0).fit(labels)
    new = pd.DataFrame({"item": ["a", "b"], "annotator": ["old hand", "novice"], "label": 0})
    confidence = fit.predict_from_labels(new)["p_0"]
    assert confidence["a"] == pytest.approx(expit(2.6), abs=0.07)
    assert confidence["b"] == pytest.approx(expit(-0.6), abs=0.1)
    with pytest.raises(pplcrowd.InputError, match=r"no row for 1 annotator: 'stranger'"):
        fit.predict_from_labels(new.assign(annotator=["old hand", "stranger"]))


def test_an_annotator_with_no_row_is_named():
    labels, people = crowd()
    with pytest.raises(pplcrowd.InputError, match=r"no row for 1 annotator: 'w7'"):
        pplcrowd.Aggregator("hierarchical", annotator_features=people.drop("w7")).fit(labels)


@pytest.mark.parametrize("model", [Experience, Haste, TwoColumns])
def test_the_check_passes_a_model_that_reads_features(model):
    check = check_annotator_model(model())
    assert check, check
