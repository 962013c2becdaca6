"""Any guide or sampler gives the estimators' ArviZ output, and every ArviZ function in the manual reads that."""

import re
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, Predictive
from pyro.infer.autoguide import AutoDelta, AutoNormal, init_to_mean
from pyro.nn import PyroModule, PyroSample
from scipy import special, stats

from pplcrowd import Aggregator, Annotations, CrowdWarning, InputError
from pplcrowd.analysis import to_arviz
from pplcrowd.data import CrowdData
from pplcrowd.inference import simulate_crowd
from pplcrowd.models import GLAD, Classifier, CrowdModel, OneCoin, Predictor, Prevalence

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter", r"ignore:\s*ArviZ is undergoing")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def own_state():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def data():
    labels = simulate_crowd(
        OneCoin(), n_items=30, n_annotators=4, labels_per_item=3, random_state=0
    ).labels.to_long()
    return CrowdData(Annotations.from_long(labels.assign(annotator="p" + labels["annotator"].astype(str))))


def built(data, annotators=OneCoin, collapsed=True):
    return CrowdModel(Prevalence(3), annotators(), collapsed=collapsed).build(data.sizes)


def check(found, data, shape):
    """Accuracy and the log likelihood are what the one-coin model's formulas give for the same draw."""
    posterior, labels = found["posterior"], data.annotations
    assert posterior["accuracy"].shape == (*shape, 4)
    assert posterior["annotator"].to_numpy().tolist() == ["p0", "p1", "p2", "p3"]
    one = {
        name: posterior[name].to_numpy()[-1, -1] for name in ("crowd", "ability", "prevalence", "accuracy")
    }
    right = special.expit(special.logit(0.7) + one["crowd"] + one["ability"])
    np.testing.assert_allclose(one["accuracy"], right, atol=1e-5)
    joint, right = np.tile(one["prevalence"].astype(float), (30, 1)), right[labels.annotator, None]
    np.multiply.at(
        joint, labels.item, np.where(labels.label[:, None] == np.arange(3), right, (1 - right) / 2)
    )
    np.testing.assert_allclose(found["log_likelihood"]["labels"][-1, -1], np.log(joint.sum(1)), atol=1e-4)


def by_hand(batch):
    pyro.sample("annotators.crowd", dist.Normal(pyro.param("crowd", torch.tensor(2.0)), 0.01))
    pyro.sample("annotators.ability", dist.Normal(torch.zeros(4), 0.1).to_event(1))
    pyro.sample("predictor.prevalence", dist.Dirichlet(torch.full((3,), 20.0)))


def test_an_autoguide_of_the_enumerated_model(data):
    model = built(data, collapsed=False)
    guide = AutoNormal(poutine.block(model, hide=["true_label"]), init_loc_fn=init_to_mean)
    check(to_arviz(model, data, guide, draws=6), data, (1, 6))


def test_a_guide_written_by_hand_reads_the_param_store(data):
    pyro.param("crowd", torch.tensor(-1.0))
    found = to_arviz(built(data), data, by_hand, draws=6)
    check(found, data, (1, 6))
    assert float(found["posterior"]["crowd"].mean()) == pytest.approx(-1, abs=0.05)


def test_stock_mcmc_and_its_samples(data):
    model = built(data)
    mcmc = MCMC(
        NUTS(model, init_strategy=init_to_mean, max_tree_depth=2), 4, warmup_steps=2, disable_progbar=True
    )
    with pytest.raises(InputError, match="no samples yet"):
        to_arviz(model, data, mcmc)
    mcmc.run(data.full())
    found = to_arviz(model, data, mcmc)
    check(found, data, (1, 4))
    diverged = np.flatnonzero(found["sample_stats"]["diverging"][0]).tolist()
    assert diverged == mcmc.diagnostics()["divergences"]["chain 0"]
    check(to_arviz(model, data, mcmc.get_samples()), data, (1, 4))
    two = {name: value.unflatten(0, (2, 2)).numpy() for name, value in mcmc.get_samples().items()}
    check(to_arviz(model, data, two), data, (2, 2))


def test_an_items_own_latents_get_the_items_ids(data):
    model = built(data, GLAD)
    samples = Predictive(AutoNormal(model, create_plates=model.create_plates), num_samples=4)(data.full())
    difficulty = to_arviz(model, data, samples)["posterior"]["difficulty"]
    assert difficulty.dims == ("chain", "draw", "item")
    np.testing.assert_array_equal(difficulty[0], samples["difficulty"].detach().reshape(4, 30))


class Logistic(Predictor):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, batch):
        return (batch.x @ self.weight).log_softmax(-1), None


@pytest.mark.parametrize("kind", ["weights", "latents", "a Classifier with latents"])
def test_your_own_classifier_reads_the_features_with_the_weights_of_each_draw(kind, data):
    X, weights = torch.randn(30, 2), torch.randn(6, 2, 3)
    prior = PyroSample(dist.Normal(0.0, 1.0).expand([2, 3]).to_event(2))
    samples = {"annotators.crowd": torch.zeros(6), "annotators.ability": torch.zeros(6, 4)}
    if kind == "weights":
        predictor = Logistic(torch.nn.Parameter(weights[-1]))
    elif kind == "latents":
        predictor, samples["predictor.weight"] = Logistic(prior), weights
    else:
        predictor = Classifier(torch.nn.Identity(), 2, 3)
        predictor.head = PyroModule[torch.nn.Linear](2, 3, bias=False)
        predictor.head.weight = PyroSample(dist.Normal(0.0, 1.0).expand([3, 2]).to_event(2))
        samples["predictor.head.weight"] = weights.mT
    labels = data.annotations
    data = CrowdData(labels, X)
    found = to_arviz(CrowdModel(predictor, OneCoin(), collapsed=True).build(data.sizes), data, samples)
    joint = (X @ weights[-1]).softmax(1).numpy()
    np.multiply.at(joint, labels.item, np.where(labels.label[:, None] == np.arange(3), 0.7, 0.15))
    np.testing.assert_allclose(found["log_likelihood"]["labels"][0, -1], np.log(joint.sum(1)), atol=1e-4)


def test_a_point_says_that_it_is_one(data):
    model = built(data)
    with pytest.warns(CrowdWarning, match="single point"):
        check(to_arviz(model, data, AutoDelta(model)), data, (1, 1))


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ({"annotators.crowd": torch.zeros(5)}, "no draws of the model's latents"),
        (
            {
                "annotators.crowd": torch.zeros(5),
                "annotators.ability": torch.zeros(5, 7),
                "predictor.prevalence": torch.ones(5, 3),
            },
            r"'annotators.ability' has the shape \(7,\)",
        ),
        (AutoNormal, "not AutoNormal"),
    ],
)
def test_a_posterior_of_something_else_is_refused(data, posterior, message):
    with pytest.raises(InputError, match=message):
        to_arviz(built(data), data, posterior)


@pytest.fixture(scope="module")
def fits():
    """The one-coin model on a crowd of its own, and on one whose items differ in difficulty."""
    spread = {"difficulty": torch.tensor([-3.0, 3.0]).repeat(150)}
    crowds = (
        simulate_crowd(OneCoin(), n_items=300, n_annotators=8, random_state=0),
        simulate_crowd(GLAD(), n_items=300, n_annotators=8, latents=spread, random_state=0),
    )
    return [
        Aggregator("one-coin", epochs=60, draws=100, random_state=0).fit(crowd.labels) for crowd in crowds
    ]


def test_every_arviz_function_that_the_manual_names(fits, tmp_path):
    fit = fits[0]
    own, other = (each.to_arviz() for each in fits)
    import arviz as az
    import matplotlib.pyplot as plt

    def from_netcdf():
        fit.save(tmp_path / "run")
        np.testing.assert_allclose(
            az.from_netcdf(tmp_path / "run" / "posterior.nc")["posterior"]["accuracy"],
            own["posterior"]["accuracy"],
        )

    def summary():
        table = az.summary(own, var_names=["accuracy"], kind="stats", round_to="none")
        np.testing.assert_allclose(table["mean"].astype(float), fit.annotators_["accuracy"], atol=1e-5)

    def plot_forest():
        az.plot_forest(own, var_names=["accuracy"], combined=True)
        axes = plt.gcf().axes[0]  # ArviZ 0.23 names the rows by ticks, and 1.x by texts
        rows = [text.get_text() for text in (*axes.get_yticklabels(), *axes.texts)]
        assert {row.split("[")[-1].rstrip("]") for row in rows} >= set(map(str, fit.annotators_.index))
        plt.close("all")

    def loo():
        within = float(own["log_likelihood"]["labels"].mean(("chain", "draw")).sum())
        found = az.loo(own)
        assert within - 20 < (found.elpd if hasattr(found, "elpd") else found.elpd_loo) < within

    def compare():
        stubborn = Aggregator(
            "one-coin", prior_accuracy=0.4, prior_strength=1e4, epochs=20, draws=100, random_state=0
        )
        table = az.compare({"stubborn": stubborn.fit(fit.result_.annotations).to_arviz(), "own": own})
        assert table.index.tolist() == ["own", "stubborn"]

    def loo_pit():
        name = "y" if az.__version__.startswith("0.") else "var_names"
        right, wrong = (az.loo_pit(each, **{name: "labels"}) for each in (own, other))
        right, wrong = (
            stats.kstest(np.asarray(pit if name == "y" else pit["labels"]), "uniform").pvalue
            for pit in (right, wrong)
        )
        assert right > 0.05 and wrong < 0.001

    tests = {test.__name__: test for test in (from_netcdf, summary, plot_forest, loo, compare, loo_pit)}
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    named = {
        name
        for page in pages
        for name in re.findall(r"\b(?:az|arviz)\.([a-z_]+)[`(]", page.read_text(encoding="utf-8"))
    }
    assert named == set(tests)
    for test in tests.values():
        test()


def test_loo_pit_of_ratings():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=(200, 1)) + 0.5 * rng.normal(size=(200, 4))
    found = Aggregator(task="regression", epochs=20, draws=100, random_state=0).fit(ratings).to_arviz()
    import arviz as az

    pit = (
        az.loo_pit(found, y="labels")
        if az.__version__.startswith("0.")
        else az.loo_pit(found, var_names="labels")["labels"]
    )
    assert stats.kstest(np.asarray(pit), "uniform").pvalue > 0.05
    assert stats.spearmanr(np.asarray(pit), ratings.mean(1)).statistic > 0.95
