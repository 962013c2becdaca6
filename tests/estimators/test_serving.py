import json
import re
import subprocess
import sys
import unicodedata
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import sparse

from pplcrowd import CrowdClassifier, InputError
from pplcrowd.cli import main
from pplcrowd.data import Images
from pplcrowd.estimators import predictor
from simulators.datasets import generated
from tests.every_method import CASES, abridge, crowd, fit

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning", "ignore:.*torch.jit")

SERVER = """
import json, sys
import numpy, onnxruntime
session, X = onnxruntime.InferenceSession("model.onnx"), numpy.load("X.npy")
batches = [session.run(None, {"features": part})[0].tolist() for part in (X[:1], X)]
assert not {"pplcrowd", "torch"} & set(sys.modules)
print(json.dumps([*batches, session.get_modelmeta().custom_metadata_map]))
"""


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.endswith("features") and "tagging" not in case]
)
def test_every_methods_module_traces_and_predicts_as_the_estimator_does(case, monkeypatch):
    abridge(monkeypatch)
    estimator, X = fit(case), crowd(case.split("/")[0])[0]
    raw = torch.tensor(X.to_numpy(np.float32))
    traced = torch.jit.trace(estimator.to_module(), raw[:2])
    np.testing.assert_allclose(
        traced(raw), getattr(estimator, "predict_proba", estimator.predict)(X), atol=1e-4
    )


@pytest.mark.parametrize("kind", ["channels last", "grey", "files", "sparse"])
def test_the_module_takes_each_kind_of_raw_input(kind, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), dtype=np.uint8)
    X = raw = {"grey": pixels[..., 0], "sparse": pixels[:, 0, :, 0] * 5.0}.get(kind, pixels)
    if kind == "sparse":
        X = sparse.csr_matrix(raw)
    if kind == "files":
        for number, image in enumerate(pixels):
            Image.fromarray(image).save(tmp_path / f"{number:02}.png")
        X, raw = Images(tmp_path), pixels.transpose(0, 3, 1, 2)
    estimator = CrowdClassifier("majority-vote", epochs=2, random_state=0).fit(X, np.arange(12)[:, None] % 2)
    np.testing.assert_allclose(
        estimator.to_module()(torch.tensor(raw)), estimator.predict_proba(X), atol=1e-5
    )


def test_autos_blend_runs_in_onnxruntime_without_pplcrowd(tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    abridge(monkeypatch)
    data = generated("table")
    X = data.X_train.add_prefix("f") * 100 + 7
    X.iloc[0, 0], X["constant"], X["colour"] = np.nan, 3.0, np.resize(["red", "blue"], len(X))
    estimator = CrowdClassifier(random_state=0).fit(X, data.labels)
    estimator.save(tmp_path / "run")
    with pytest.raises(SystemExit) as stop:
        main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "model.onnx")])
    assert stop.value.code == 0
    raw = pd.get_dummies(X, prefix_sep="=")
    np.save(tmp_path / "X.npy", raw.to_numpy(np.float32))
    printed = subprocess.run([sys.executable, "-c", SERVER], cwd=tmp_path, capture_output=True, check=True)
    one, every, metadata = json.loads(printed.stdout)
    np.testing.assert_allclose([*one, *every], estimator.predict_proba(X)[[0, *range(len(X))]], atol=1e-4)
    assert json.loads(metadata["classes"]) == ["c0", "c1", "c2"]
    assert json.loads(metadata["columns"]) == list(raw.columns)


def test_a_caller_can_make_the_terms_of_a_text_from_the_metadata(monkeypatch):
    written = {}
    monkeypatch.setattr(
        predictor, "write_onnx", lambda *given: written.update(json.loads(json.dumps(given[-1])))
    )
    texts = ["Don't miss it!", "so-so_at best", "好看 Straße ﬁlm", "it is 3.5, so it is"]
    estimator = CrowdClassifier("majority-vote", epochs=2, random_state=0).fit(
        texts, np.arange(4)[:, None] % 2
    )
    estimator.to_onnx("unused.onnx")
    for text, expected in zip(texts, estimator.predict_proba(texts), strict=True):
        words = re.findall(written["word_pattern"], unicodedata.normalize("NFKC", text).casefold())
        terms = words + [" ".join(pair) for pair in pairwise(words)]
        counts = torch.tensor([[terms.count(term) for term in written["terms"]]])
        row = torch.where(counts > 0, 1 + counts.log(), 0) * torch.tensor(written["idf"])
        np.testing.assert_allclose(estimator.to_module()(row / row.norm())[0], expected, atol=1e-6)


def test_a_model_too_large_for_one_onnx_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"4\.0 GiB.*less than 2 GiB"):
        huge = torch.nn.Linear(2**15, 2**15, device="meta")
        predictor.write_onnx(huge, torch.zeros(3, 2**15), tmp_path / "model.onnx", "values", {})
    assert not list(tmp_path.iterdir())


def test_a_tagger_is_refused(monkeypatch):
    abridge(monkeypatch)
    with pytest.raises(InputError, match="tagging model cannot be exported"):
        fit("tagging/em/features").to_module()
