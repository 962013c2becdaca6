"""The model of Fig. 1 in Li, Sun and Li (2022), trained in two stages with stock Pyro.

python examples/lfcx_by_hand.py [DEVICE]
"""

import sys

import arviz as az
import numpy as np
import pyro
import torch
from pyro.infer import SVI, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_mean, init_to_value
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from pplcrowd import Annotations
from pplcrowd.analysis import to_arviz
from pplcrowd.data import CrowdData, simulate_uniform
from pplcrowd.models import LFCX, Classifier, CrowdModel, mlp


def train(data: CrowdData, epochs: int = 50) -> tuple[CrowdModel, AutoNormal]:
    """The model and the guide over its confusion matrices, after `epochs` of each stage."""
    # Fig. 1: x → t is the classifier, and (x, t) → y_r is LFC-x. Eq. 6 sums t out once for each label.
    classifier = Classifier(mlp(data.x.shape[0], hidden=(128,)), 128, data.sizes.n_classes)
    model = CrowdModel(classifier, LFCX(), likelihood="per-label").build(data.sizes, data.device)

    # Eq. 10: every π_r starts with a heavy diagonal, which tells the fit which class is which. V starts at 0.
    start = {
        f"annotators.{name}": torch.tensor(value, device=data.device)
        for name, value in model.annotators.latents_at(0.54).items()
    }
    # The true label is enumerated, so the guide must not see it.
    guide = AutoNormal(
        pyro.poutine.block(model, hide=["true_label"]),
        init_loc_fn=init_to_value(values=start, fallback=init_to_mean),
    )
    rng = np.random.default_rng(0)

    def stage(frozen: str) -> None:
        def settings(name: str) -> dict[str, float]:
            if name.startswith(frozen):
                return {"lr": 0.0}
            # Without a strong decay the network would learn the wrong labels by heart.
            return (
                {"lr": 0.005, "weight_decay": 0.0}
                if "AutoNormal" in name
                else {"lr": 0.003, "weight_decay": 2.0}
            )

        svi = SVI(model, guide, pyro.optim.AdamW(settings), TraceEnum_ELBO(max_plate_nesting=1))
        for _ in range(epochs):
            for batch in data.batches(256, rng):
                svi.step(batch)

    stage(frozen="annotators.impact")  # Stage 1 holds V at 0, and trains the classifier and π.
    stage(frozen="AutoNormal")  # Stage 2 freezes π, and trains the classifier and V.
    return model.eval(), guide


def predict(model: CrowdModel, X: np.ndarray, device: str = "cpu") -> np.ndarray:
    """The numbers of the classes of new items."""
    with torch.no_grad():
        log_probs, _ = model.predictor.classify(torch.tensor(X, dtype=torch.float32, device=device))
    return log_probs.argmax(1).cpu().numpy()


if __name__ == "__main__":
    device = sys.argv[1] if len(sys.argv) > 1 else "cuda" if torch.cuda.is_available() else "cpu"
    pyro.set_rng_seed(0)

    X, truth = load_digits(return_X_y=True)
    X, X_test, truth, truth_test = train_test_split(StandardScaler().fit_transform(X), truth, random_state=0)
    simulated = [0.9, 0.8, 0.7, 0.5, 0.4]
    labels: Annotations = simulate_uniform(truth, accuracies=simulated, coverage=0.5, random_state=0)
    data = CrowdData(labels, X[labels.item_ids], device=device)

    model, guide = train(data, epochs=20)
    accuracy = np.mean(labels.classes[predict(model, X_test, device)] == truth_test)
    print(f"{accuracy:.1%} of the new digits are right")

    # `graph.render("lfcx")` writes a picture, where Graphviz is installed. A notebook shows `graph` itself.
    graph = pyro.render_model(model, (data.sample(),))
    print(graph.source)

    summary = az.summary(to_arviz(model, data, guide, draws=100), var_names=["accuracy"], kind="stats")
    print(summary.assign(simulated=simulated))
