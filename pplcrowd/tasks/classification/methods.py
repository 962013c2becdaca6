"""The methods for classes."""

from pkgutil import resolve_name
from typing import Any

from pplcrowd.tasks.method import EM, MAP, SVI, Method

_MODEL = ("likelihood", "loss", "prior")


class Annotators(Method):
    """A method that is a `CrowdModel`. Its `code` names the annotator model, under `pplcrowd.models.annotators`."""

    @property
    def procedure(self) -> Any:
        from pplcrowd.tasks.classification.likelihood import Likelihood

        return Likelihood(resolve_name(f"pplcrowd.models.annotators.{self.code}"))


METHODS = [
    Method(
        "auto",
        "three models and the vote, averaged and calibrated; with features, a cross-fitted classifier too",
        "classification.auto.fit",
        EM + SVI,
        EM + SVI,
        ("prior", "groups", "draws"),
        usual=True,
    ),
    Method(
        "majority-vote",
        "the most common answer",
        "classification.majority_vote:VOTE",
        ("map",),
        ("map",),
        steps=False,
        usual=True,
    ),
    Method(
        "dawid-skene",
        "a confusion matrix each, from the labels alone",
        "classification.dawid_skene:DAWID_SKENE",
        EM + MAP,
        EM + MAP,
        ("prior",),
        usual=True,
    ),
    Annotators(
        "hierarchical",
        "a confusion matrix for each annotator, drawn towards the crowd's",
        "hierarchical:Hierarchical",
        SVI,
        SVI,
        _MODEL,
        usual=True,
    ),
    Annotators(
        "lfcx", "confusion matrices that the item's features shift", "lfcx:LFCX", MAP, (), _MODEL, usual=True
    ),
    Annotators(
        "lfcx-restart",
        "LFC-x as published: stage 2 trains the network anew",
        "lfcx:AS_PUBLISHED",
        MAP,
        (),
        _MODEL,
    ),
    Annotators("lfc0", "LFC-x's first stage: a confusion matrix each", "lfcx:LFC0", MAP, MAP, _MODEL),
    Annotators(
        "lfcx-one-stage",
        "LFC-x with the confusions and their shifts trained together",
        "lfcx:ONE_STAGE",
        MAP,
        (),
        _MODEL,
    ),
    Annotators("lfcx-dot", "LFC-x with a matrix product in place of the sum", "lfcx:DOT", MAP, (), _MODEL),
    Method(
        "lfcx-authors",
        "LFC-x as its authors' program trains it",
        "classification.lfcx_authors:AUTHORS",
        ("map",),
    ),
    Method(
        "mace",
        "each annotator either knows the answer or spams",
        "classification.mean_field:FIT_MACE",
        EM + SVI,
        EM + SVI,
    ),
    Method(
        "ibcc",
        "confusion matrices with Dirichlet priors",
        "classification.mean_field:FIT_IBCC",
        EM + SVI,
        EM + SVI,
    ),
    Method(
        "ebcc",
        "IBCC with subtypes of each class, for annotators who err alike",
        "classification.mean_field:FIT_EBCC",
        EM,
        EM,
    ),
    Method("bwa", "a vote weighted by each annotator's precision", "classification.bwa:BWA", EM, EM),
    Method(
        "raykar",
        "EM with logistic regression and a confusion matrix each",
        "classification.raykar:RAYKAR",
        ("em", "map", "svi"),
        options=("prior",),
    ),
    Method(
        "aggnet",
        "EM with a network and a confusion matrix each",
        "classification.raykar:AGGNET",
        ("em", "map", "svi"),
        options=("prior",),
    ),
    Annotators(
        "crowd-layer",
        "a matrix of weights each on the classifier's probabilities",
        "crowd_layer:CrowdLayer",
        ("map", "svi"),
        options=("loss", "prior"),
    ),
    Annotators(
        "crowd-layer-vw",
        "the crowd layer with one weight per class",
        "crowd_layer:VectorCrowdLayer",
        ("map", "svi"),
        options=("loss", "prior"),
    ),
    Annotators(
        "crowd-layer-vwb",
        "the crowd layer with a weight and a bias per class",
        "crowd_layer:BiasedCrowdLayer",
        ("map", "svi"),
        options=("loss", "prior"),
    ),
    Method(
        "doctor-net",
        "a head for each annotator; predicts their mean",
        "classification.doctor_net:PLAIN",
        ("map",),
    ),
    Method(
        "weighted-doctor-net",
        "the doctor net with a learned weight per head",
        "classification.doctor_net:WEIGHTED",
        ("map",),
    ),
    Method(
        "max-mig",
        "a classifier and an aggregator that maximise their mutual information",
        "classification.max_mig:MAX_MIG",
        ("map",),
    ),
    Annotators("one-coin", "one accuracy for each annotator", "one_coin:OneCoin", SVI, SVI, _MODEL),
    Annotators(
        "glad",
        "a label is right by the annotator's expertise times the item's easiness",
        "glad:GLAD",
        SVI,
        SVI,
        _MODEL,
    ),
    Annotators("conal", "a common confusion mixed with each annotator's own", "conal:CoNAL", MAP, (), _MODEL),
    Method(
        "ma-slda",
        "topics of word counts, with a confusion matrix each",
        "classification.ma_slda",
        ("svi", "map"),
        options=("prior",),
        counts=True,
    ),
]
OWN = Method(
    "", "your own annotator model", "classification.likelihood:OWN", SVI, SVI, ("likelihood", "loss")
)
