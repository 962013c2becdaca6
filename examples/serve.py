"""Serve a classifier without pplcrowd: as a plain torch module, and as an ONNX file."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sklearn.datasets import load_wine

from pplcrowd import CrowdClassifier
from pplcrowd.data import simulate_uniform

X, truth = load_wine(return_X_y=True)
labels = simulate_uniform(truth, accuracies=[0.6, 0.7, 0.8, 0.9], random_state=0)
classifier = CrowdClassifier("lfcx", epochs=40, random_state=0).fit(X, labels)
expected = classifier.predict_proba(X)

module = classifier.to_module()  # it takes the raw measurements, as the scaling is inside
print("largest difference in torch:", np.abs(module(torch.tensor(X)).numpy() - expected).max())

with tempfile.TemporaryDirectory() as folder:
    classifier.to_onnx(Path(folder) / "model.onnx")
    session = onnxruntime.InferenceSession(Path(folder) / "model.onnx")
(served,) = session.run(["probabilities"], {"features": X.astype(np.float32)})
print("classes:", json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
print("largest difference in onnxruntime:", np.abs(served - expected).max())
