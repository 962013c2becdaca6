"""Do the 90% intervals of an annotator's accuracy hold what they claim?

    python -m experiments.coverage --data DIR

simulated      coverage of the true accuracy, for crowds on and off the model's prior
anaesthetists  NUTS's diagnostics, and SVI against NUTS, on Dawid and Skene's table
real           coverage of each annotator's accuracy against the true labels of Music and LabelMe
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from experiments import datasets
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.data import Annotations
from pplcrowd.data.simulate import simulate_confusions
from pplcrowd.inference import simulate_crowd
from pplcrowd.models import ConfusionMatrix

PAGE = "coverage.md"
PARTS = ("simulated", "anaesthetists", "real")
CROWDS = ("prior", "uniform", "spammers")
FITS = {"dawid-skene svi": 5, "dawid-skene nuts": 5, "auto svi": 5, "auto svi (3 labels an item)": 3}
"""Each with the labels an item of its crowds."""
REAL_FITS = ("dawid-skene", "auto", "lfc0 + features", "auto + features")


def crowd(
    kind: str, n_annotators: int, labels_each: int, seed: int, per_item: int = 5
) -> tuple[Annotations, np.ndarray]:
    """Simulated labels, and each annotator's true accuracy."""
    n_items, rng = n_annotators * labels_each // per_item, np.random.default_rng(seed)
    if kind == "prior":
        made = simulate_crowd(
            ConfusionMatrix(),
            n_items=n_items,
            n_annotators=n_annotators,
            labels_per_item=per_item,
            latents={"crowd": 0.0},
            random_state=seed,
        )
        return made.labels, made.accuracy.to_numpy()
    if kind == "uniform":
        shares = np.array([0.4, 0.3, 0.2, 0.1])
        recall = rng.uniform(0.45, 0.9, (n_annotators, 1)) + rng.uniform(-0.1, 0.1, (n_annotators, 4))
        wrong = rng.dirichlet(np.ones(4), (n_annotators, 4)) * (1 - np.eye(4))
        wrong *= (1 - recall[..., None]) / wrong.sum(-1, keepdims=True)
        confusions = wrong + recall[..., None] * np.eye(4)
    else:  # a fifth ignore the item, and toss a coin of their own
        shares = np.array([0.6, 0.4])
        recall = rng.beta(17, 3, (n_annotators, 2))
        coin = rng.uniform(0.2, 0.8, (n_annotators, 1))
        recall = np.where(rng.random((n_annotators, 1)) < 0.2, np.hstack([coin, 1 - coin]), recall)
        confusions = np.where(np.eye(2), recall[..., None], 1 - recall[..., None])
    truth = rng.choice(len(shares), n_items, p=shares)
    labels = simulate_confusions(truth, confusions, per_item, random_state=rng)
    return labels, (recall @ shares)[labels.annotator_ids]


def covered(annotators: pd.DataFrame, truth: np.ndarray) -> dict[str, float]:
    low, high = annotators["accuracy_low"].to_numpy(), annotators["accuracy_high"].to_numpy()
    return {"coverage": np.mean((low <= truth) & (truth <= high)), "width": np.mean(high - low)}


def predictive_coverage(draws: np.ndarray, n: np.ndarray, n_right: np.ndarray) -> float:
    """The share of annotators whose count of right labels is in the middle 90% of what draws (S, R) of a rate predict.

    A bare fraction of a few labels would miss even a correct interval for the rate. A count is discrete, so its
    quantile is uniform between those of the count below and its own. This is the mean over that randomisation.
    """
    rates = draws.astype(float).clip(0, 1)
    below, up_to = (stats.binom.cdf(count, n, rates).mean(0) for count in (n_right - 1, n_right))
    up_to = np.maximum(up_to, below + 1e-12)
    return float(np.mean((np.minimum(up_to, 0.95) - np.maximum(below, 0.05)).clip(min=0) / (up_to - below)))


def on_simulated(kind: str, fit: str, labels_each: int, seed: int, quick: bool) -> dict[str, Any]:
    labels, truth = crowd(kind, 10 if quick else 300, labels_each, seed, FITS[fit])
    method, inference = fit.split()[:2]
    options = {"chains": 1, "draws": 200} if inference == "nuts" else {}
    options |= {"epochs": 20, "draws": 6} if quick else {}
    return covered(
        Aggregator(method, inference=inference, random_state=seed, **options).fit(labels).annotators_, truth
    )


def simulated(args: Any) -> None:
    store = Store(args.out, "coverage_simulated")
    for fit in [fit for fit in FITS if fit.split()[0] in args.methods]:
        for kind in CROWDS[1:2] if args.quick else CROWDS:
            for labels_each in (15,) if args.quick else (15, 60):
                for seed in range(1 if args.quick or "nuts" in fit else 2):
                    if "nuts" not in fit or not args.no_nuts:
                        cell = {"crowd": kind, "fit": fit, "labels each": labels_each, "seed": seed}
                        store.run(cell, on_simulated, *cell.values(), args.quick)
    means = store.frame().groupby(["crowd", "labels each", "fit"], sort=False)[["coverage", "width"]].mean()
    cells = means.apply(lambda row: f"{row['coverage']:.1%} ({row['width']:.2f})", axis=1).unstack("fit")
    publish(args, PAGE, "simulated", markdown(cells[[fit for fit in FITS if fit in cells]]))


def on_anaesthetists(labels: Annotations, inference: str, quick: bool) -> dict[str, Any]:
    import arviz as az

    options = {"epochs": 20, "chains": 2, "draws": 6} if quick else {}
    data = Aggregator("dawid-skene", inference=inference, random_state=0, **options).fit(labels).to_arviz()
    posterior, sample = data["posterior"], ("chain", "draw")
    found = {
        "mean": posterior["confusion"].mean(sample).to_numpy().ravel(),
        "sd": posterior["confusion"].std(sample).to_numpy().ravel(),
        "accuracy_sd": posterior["accuracy"].std(sample).to_numpy(),
    }
    if inference == "nuts":
        table = az.summary(data, kind="diagnostics", round_to="none")
        found |= {"r_hat": table["r_hat"].max(), "ess": table[["ess_bulk", "ess_tail"]].min().min()}
        found["divergences"] = int(data["sample_stats"]["diverging"].sum())
    return found


def anaesthetists(args: Any) -> None:
    store = Store(args.out, "coverage_anaesthetists")
    labels = crowd("uniform", 5, 30, 0)[0] if args.quick else datasets.load(args.data, "anaesthetists").labels
    svi, nuts = (
        store.run({"inference": kind}, on_anaesthetists, labels, kind, args.quick) for kind in ("svi", "nuts")
    )
    gap = np.abs(np.subtract(svi["mean"], nuts["mean"]))

    def ratios(name: str) -> str:
        low, middle, high = np.quantile(np.divide(svi[name], nuts[name]), (0, 0.5, 1))
        return f"{middle:.2f} (from {low:.2f} to {high:.2f})"

    rows = {
        "NUTS: largest R-hat of any variable": f"{nuts['r_hat']:.3f}",
        "NUTS: smallest ESS, bulk or tail": f"{nuts['ess']:.0f}",
        "NUTS: divergences": nuts["divergences"],
        "SVI's mean less NUTS's, per confusion cell: largest gap": f"{gap.max():.3f}",
        "the same: mean gap": f"{gap.mean():.3f}",
        "SVI's sd over NUTS's, per confusion cell: median": ratios("sd"),
        "the same for `accuracy`": ratios("accuracy_sd"),
        "CPU seconds, SVI / NUTS": f"{svi['cpu_seconds']:.0f} / {nuts['cpu_seconds']:.0f}",
    }
    publish(args, PAGE, "anaesthetists", markdown(pd.DataFrame({"measured": rows})))


def on_real(data: datasets.Dataset, fit: str, quick: bool) -> dict[str, Any]:
    method, labels = fit.split()[0], data.labels
    options = {"inference": "svi", "random_state": 0} | ({"epochs": 4, "draws": 6} if quick else {})
    if "features" in fit:
        fitted = CrowdClassifier(method, **options).fit(data.X_train, labels)
    else:
        fitted = Aggregator(method, **options).fit(labels)
    long = labels.to_long()
    right = long["label"].to_numpy() == data.gold_train.loc[long["item"]].to_numpy()
    n, n_right = np.bincount(labels.annotator), np.bincount(labels.annotator, right)
    table = fitted.annotators_
    draws = fitted.result_.posterior["posterior"]["accuracy"].to_numpy().reshape(-1, len(n))
    return {
        "coverage": predictive_coverage(draws, n, n_right),
        "width": np.mean(table["accuracy_high"] - table["accuracy_low"]),
        "bias": np.average(table["accuracy"] - n_right / n, weights=n),
        "correlation": np.corrcoef(table["accuracy"], n_right / n)[0, 1],
    }


def real(args: Any) -> None:
    store = Store(args.out, "coverage_real")
    for name in ("music",) if args.quick else ("music", "labelme"):
        data = datasets.get(args, name)
        for fit in [fit for fit in REAL_FITS if fit.split()[0] in args.methods]:
            store.run({"set": name, "fit": fit}, on_real, data, fit, args.quick)
    frame = store.frame().sort_values("fit", key=lambda fits: fits.map(REAL_FITS.index), kind="stable")
    frame = frame.sort_values("set", kind="stable").set_index(["set", "fit"])
    table = frame[["coverage"]].map("{:.0%}".format).join(frame[["width", "bias", "correlation"]])
    publish(args, PAGE, "real", markdown(table, digits=2))


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--methods", nargs="+", default=["dawid-skene", "lfc0", "auto"])
    parser.add_argument("--no-nuts", action="store_true", help="leave NUTS out of the simulated part")
    args = parse(parser, argv)
    with warnings.catch_warnings():
        if args.quick:
            warnings.simplefilter("ignore")  # a few draws of a short fit do not converge
        for part in (simulated, anaesthetists, real):
            if part.__name__ in args.parts:
                part(args)


if __name__ == "__main__":
    main()
