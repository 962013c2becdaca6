"""The true labels of items that came after the fit, from their votes and the stored model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
import xarray as xr

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.scope import Given
from pplcrowd.methods.auto.classification import confidence
from pplcrowd.methods.auto.classification.voices import Voices
from pplcrowd.methods.shared import from_confusions
from pplcrowd.methods.shared.new_items import NewItems
from pplcrowd.models.annotators.pooled import Pooled
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.assigned import Assigned


def label_new(new: NewItems) -> pd.DataFrame:
    """A newcomer is a voice of their own, with the crowd's mean confusions."""
    model, device, labels = new.model, new.data.device, new.data.annotations
    assert isinstance(model, CrowdModel)
    annotators = model.annotators
    if not isinstance(annotators, Pooled):
        return from_confusions.label_new(new)
    voice = np.r_[annotators.voice.cpu().numpy(), new.n_known : labels.n_annotators]
    voices = Voices.of(labels, voice, new.by_annotator(annotators.rule.cpu().numpy(), False))
    data = new.data.replace(weight=to_device(voices.weight, device))
    with Given(new.latents):
        confusions = xr.DataArray(annotators.log_confusion().exp().cpu().numpy())
    evidence = from_confusions.evidence(
        replace(new, data=data, result=replace(new.result, confusions=confusions))
    )

    rho, has_classifier = (
        float(annotators.dependence),
        data.x is not None and not new.result.details.get("features_ignored"),
    )
    log_prior = from_confusions.log_prior(
        new if has_classifier else replace(new, data=data.replace(features=False))
    )
    if has_classifier:
        log_prior = log_prior * confidence.classifier_temperature(rho)
    else:
        if isinstance(model.predictor, Assigned):
            lean = to_device(new.by_annotator(model.predictor.lean.cpu().numpy(), 0), device)
            n_voices = data.labels.per_item(torch.ones_like(data.labels.weight)).unsqueeze(1)  # type: ignore[arg-type]
            log_prior = log_prior + data.labels.per_item(lean[data.labels.annotator]) / n_voices
        undisputed = to_device(voices.alone | CrowdData(new.result.annotations).undisputed, device)
        log_prior = confidence.keep_undisputed(log_prior, evidence, undisputed)
    logits = confidence.discounted(
        log_prior, evidence, to_device(voices.n_people, device), rho, has_classifier
    )
    return from_confusions.table_of(new, logits.softmax(1))
