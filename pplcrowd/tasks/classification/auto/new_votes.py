"""The true labels of items that came after the fit, from their votes and the stored model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.em import vote_shares
from pplcrowd.inference.new_items import NewItems
from pplcrowd.models.annotators.pooled import Pooled
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Given
from pplcrowd.models.predictors.assigned import Assigned, assignment_evidence
from pplcrowd.tasks.classification import from_confusions
from pplcrowd.tasks.classification.auto import confidence
from pplcrowd.tasks.classification.auto.voices import Voices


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

    n_people, shares = to_device(voices.n_people, device), new.result.extras.get("classifier_shares")
    rho = float(annotators.dependence)
    if data.x is not None and shares is not None:
        log_prior = (from_confusions.log_prior(new) * confidence.CLASSIFIER_TEMPERATURE).log_softmax(1)
        logits = confidence.with_classifier(
            log_prior, evidence, to_device(shares, device).log(), n_people, rho
        )
    else:
        log_prior = from_confusions.log_prior(replace(new, data=data.replace(features=False)))
        if isinstance(model.predictor, Assigned):
            tables = (model.predictor.lean, model.predictor.choice)
            lean, choice = (to_device(new.by_annotator(each.cpu().numpy(), 0), device) for each in tables)
            log_prior = log_prior + assignment_evidence(lean, choice, data.labels)
        undisputed = to_device(voices.alone | CrowdData(new.result.annotations).undisputed, device)
        logits = confidence.discounted(log_prior, evidence, n_people, rho)
        logits = confidence.keep_undisputed(
            logits, evidence, undisputed, vote_shares(data.replace(gold=None)).argmax(1)
        )
    return from_confusions.table_of(new, logits.softmax(1))
