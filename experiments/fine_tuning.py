"""`lfcx` on 200 of LabelMe's images with a pretrained ResNet-18 as its `network`.

python -m experiments.fine_tuning --data DIR
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from experiments import datasets
from experiments.crowd_images import pixels, pretrained_resnet
from experiments.crowd_protocol import percent
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import CrowdClassifier
from pplcrowd.data import Annotations
from pplcrowd.data.features.matching import take
from pplcrowd.models import cnn

N_TRAIN, N_TEST, SIZE = 200, 500, 96
WAYS = {"tuned": "fine-tuned", "frozen": "wholly frozen"}


def fit_and_score(data: datasets.Dataset, network: nn.Module, way: str, size: int) -> dict[str, Any]:
    assert data.labels is not None
    rng = np.random.default_rng(0)
    train = rng.permutation(len(data.gold_train))[:N_TRAIN]
    test = rng.permutation(len(data.gold_test))[:N_TEST]
    given = data.labels.to_long()
    labels = Annotations.from_long(given[given["item"].isin(data.gold_train.index[train])])
    X, X_test = pixels(take(data.X_train, train), size), pixels(take(data.X_test, test), size)
    model = CrowdClassifier("lfcx", network=network.requires_grad_(way != "frozen"), random_state=0)
    start = time.process_time()
    model.fit(X, labels)
    seconds = time.process_time() - start
    return {"test": percent(model.predict(X_test), data.gold_test.iloc[test]), "fit_seconds": seconds}


def _stand_in() -> nn.Module:
    """Random filters, whose unequal gains make them count as pretrained."""
    torch.manual_seed(0)
    network = cnn(filters=(16,), hidden=())
    nn.init.normal_(network[2].weight, 1, 0.1)
    return network


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store, rows = Store(args.out, "fine_tuning"), []

    def run(way: str) -> dict[str, Any]:
        network = _stand_in() if args.quick else pretrained_resnet()
        return fit_and_score(datasets.get(args, "labelme:images"), network, way, 8 if args.quick else SIZE)

    for way, title in WAYS.items():
        found = store.run({"way": way}, run, way)
        rows.append(
            {"network": title, "test accuracy (%)": found["test"], "fit (CPU s)": round(found["fit_seconds"])}
        )
    publish(args, "fine_tuning.md", "fine-tuning", markdown(pd.DataFrame(rows), 1, index=False))


if __name__ == "__main__":
    main()
