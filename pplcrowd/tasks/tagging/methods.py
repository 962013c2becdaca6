"""The methods for sequences of tags."""

from pplcrowd.tasks.method import EM, Method

METHODS = [
    Method(
        "auto",
        "each true tag depends on the last, and so do an annotator's mistakes",
        "tagging.auto",
        ("svi", "map"),
        options=("prior",),
        usual=True,
    ),
    Method(
        "majority-vote", "each token's most common tag", "tagging.majority_vote:VOTE", ("map",), usual=True
    ),
    Method("em", "EM by token, with a confusion matrix each", "tagging.raykar:EM", EM, options=("prior",)),
    Method(
        "crowd-layer",
        "a matrix of weights each on the network's probabilities",
        "tagging.crowd_layer:MATRIX",
        ("map", "svi"),
        options=("prior",),
    ),
    Method(
        "crowd-layer-vw",
        "the crowd layer with one weight per tag",
        "tagging.crowd_layer:VECTOR",
        ("map", "svi"),
        options=("prior",),
    ),
    Method(
        "crowd-layer-vwb",
        "the crowd layer with a weight and a bias per tag",
        "tagging.crowd_layer:BIASED",
        ("map", "svi"),
        options=("prior",),
    ),
    Method(
        "doctor-net", "a head for each annotator; predicts their mean", "tagging.doctor_net:PLAIN", ("map",)
    ),
    Method(
        "weighted-doctor-net",
        "the doctor net with a learned weight per head",
        "tagging.doctor_net:WEIGHTED",
        ("map",),
    ),
    Method(
        "crf-ma",
        "a conditional random field, with one annotator right in each sentence",
        "tagging.crf_ma:CRF_MA",
        EM,
    ),
]
OWN = Method("", "your own annotator model", "tagging.auto", ("svi", "map"))
