import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pplcrowd.errors import InputError
from pplcrowd.tasks.tagging.bio import allowed_steps, bio_tags, span_scores, spans

BIO = ["O", "B-PER", "I-PER", "B-WORK-OF-ART", "I-WORK-OF-ART"]
BIOES = [*BIO, "E-PER", "S-PER", "S-WORK-OF-ART"]


def tag_pairs(tags):
    pair = st.tuples(st.sampled_from(tags), st.sampled_from(tags), st.booleans())
    return st.lists(st.lists(pair, min_size=1, max_size=8), min_size=1, max_size=5)


@settings(max_examples=80)
@given(tag_pairs(BIO) | tag_pairs(BIOES))
def test_scores_agree_with_seqeval_even_on_invalid_sequences(sentences):
    from seqeval.metrics import classification_report

    true = [[first for first, _, _ in sentence] for sentence in sentences] + [["B-PER"]]
    guess = [[first if same else other for first, other, same in sentence] for sentence in sentences] + [
        ["O"]
    ]
    with warnings.catch_warnings(action="ignore"):
        report = classification_report(true, guess, output_dict=True, zero_division=0)
    ours = span_scores(true, guess).rename(index={"all": "micro avg"})
    assert set(ours.index) == set(report) - {"macro avg", "weighted avg"}
    for kind, row in ours.iterrows():
        assert row.tolist() == pytest.approx(list(report[kind].values()))


def test_spans_of_each_scheme():
    expected = [("X", 0, 2), ("X", 2, 3), ("Y", 4, 5)]
    assert list(spans(["B-X", "I-X", "B-X", "O", "B-Y"])) == expected
    assert list(spans(["I-X", "I-X", "B-X", "O", "I-Y"])) == expected
    assert list(spans(["B-X", "L-X", "U-X", "O", "U-Y"])) == expected


def test_only_a_span_of_the_same_kind_can_be_continued():
    tags = bio_tags(["I-Y", "B-X"])
    assert tags == ["O", "B-X", "I-X", "B-Y", "I-Y"]
    allowed = allowed_steps(tags)
    assert allowed[:, 2].tolist() == [False, True, True, False, False, False]
    assert allowed[:, [0, 1, 3]].all()
    assert allowed_steps(["IN", "NN", "I"]).all()


@pytest.mark.parametrize(
    ("true", "guess", "message"),
    [
        ([["O"]], [], "1 true sentences but 0"),
        ([["O"], ["O"]], [["O"], ["O", "O"]], "Sentence 2 has 1"),
        (["O"], ["O"], "per sentence"),
        ([["NN"]], [["O"]], "'NN' is not a span tag"),
    ],
)
def test_tags_that_cannot_be_compared_are_refused(true, guess, message):
    with pytest.raises(InputError, match=message):
        span_scores(true, guess)
