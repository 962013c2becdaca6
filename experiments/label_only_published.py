"""Accuracy in % that Li, Rubinstein and Cohn publish with the code of their two 2019 papers.

The source is the notebooks of github.com/yuan-li/truth-inference-at-scale. They drop repeated rows, and split ties.
"""

PUBLISHED = {
    "ibcc": {
        "bluebird": 88.9,
        "cf_amt": 85.7,
        "dog": 83.9,
        "face": 64.0,
        "fact_eval": 87.7,
        "music": 79.0,
        "product": 93.8,
        "rte": 92.8,
        "sentiment": 91.5,
        "trec": 70.5,
        "web": 75.1,
        "zencrowd": 79.5,
    },
    "ebcc": {
        "bluebird": 86.1,
        "cf_amt": 85.7,
        "dog": 84.0,
        "face": 63.5,
        "music": 78.7,
        "product": 93.5,
        "rte": 93.1,
        "sentiment": 91.5,
        "trec": 70.4,
        "web": 76.9,
        "zencrowd": 86.2,
    },
    "bwa": {
        "bluebird": 75.9,
        "cf_amt": 86.0,
        "dog": 83.1,
        "face": 61.8,
        "fact_eval": 88.7,
        "music": 78.6,
        "product": 91.9,
        "rte": 92.8,
        "sentiment": 91.7,
        "trec": 60.4,
        "web": 82.2,
        "zencrowd": 83.5,
    },
}
