import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd import TaggedSentences
from pplcrowd.errors import InputError
from pplcrowd.tasks.tagging.bio import allowed_steps, spans
from pplcrowd.tasks.tagging.features import EDGE, N_TRAITS, UNKNOWN, TokenFeatures
from pplcrowd.tasks.tagging.gold import token_gold

TOKENS = [["Al", "Roy", "ran"], ["No"], ["Go", "home"]]
TAGS = [{"b": ["B-X", "I-X", "O"], "a": [None, "I-X", "O"]}, {}, {"b": ["B-X", "?"]}]


def test_labels_are_long_with_each_annotators_own_previous_tag():
    tagged = TaggedSentences.from_lists(TOKENS, TAGS)
    labels = tagged.annotations
    assert labels.n_items == 6
    assert labels.item.tolist() == [0, 1, 1, 2, 2, 4]
    assert labels.annotator_ids[labels.annotator].tolist() == list("bababb")
    assert labels.label.tolist() == [1, 2, 2, 0, 0, 1]
    assert tagged.previous().tolist() == [3, 4, 1, 2, 2, 3]
    assert tagged.without_annotators("b").tags == [{"a": [None, "I-X", "O"]}, {}, {}]


@given(st.lists(st.sampled_from(["O", *(f"{p}-{k}" for p in "BIESLU" for k in "XY")]), min_size=1))
def test_any_scheme_becomes_valid_bio_with_the_same_spans(tags):
    tagged = TaggedSentences.from_lists([["w"] * len(tags)], [{"a": tags}])
    assert list(spans(tagged.tags[0]["a"])) == list(spans(tags))
    assert allowed_steps(tagged.classes)[tagged.previous(), tagged.annotations.label].all()


@pytest.mark.parametrize(
    ("tokens", "tags", "message"),
    [
        (["Al ran"], [{}], "Sentence 0 must be a list"),
        ([[]], [{}], "one or more tokens"),
        ("answers.txt", [], "read_conll"),
        (TOKENS, TAGS[:2], "3 sentences but tags for 2"),
        (TOKENS, [{"a": ["O"]}, {}, {}], "3 tokens, so annotator 'a'"),
        ([["a"]], [{"a": [["B-X", "B-Y"]]}], "several tags"),
        ([["a"]], [{None: ["B-X"]}], "no id"),
    ],
)
def test_faulty_lists_are_refused(tokens, tags, message):
    with pytest.raises(InputError, match=message):
        TaggedSentences.from_lists(tokens, tags)


@pytest.mark.parametrize(
    "gold",
    [
        {2: ["O", "I-A"]},
        [None, None, ["O", "B-A"]],
        TaggedSentences.from_lists([["Elsewhere"], ["Go", "home"]], [["O"], ["O", "S-A"]]),
    ],
)
def test_gold_is_found_by_number_or_by_tokens_and_may_bring_a_new_kind(gold):
    before = TaggedSentences.from_lists(TOKENS, TAGS)
    tagged, tags = token_gold(before, gold, [])
    assert tagged.classes == ["O", "B-A", "I-A", "B-X", "I-X"]
    assert tagged.tags == before.tags
    assert tags.to_dict() == {4: "O", 5: "B-A"}


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ({3: ["O"]}, "0 to 2"),
        ({1: ["NN"]}, "cannot be joined"),
        (TaggedSentences.from_lists([["Yes"]], [["O"]]), "None of the gold sentences"),
        (TaggedSentences.from_lists([["No"], ["No"]], [["O"], ["B-X"]]), "twice with different tags"),
        (TaggedSentences.from_lists(TOKENS, TAGS), "one column"),
    ],
)
def test_faulty_gold_is_refused(gold, message):
    with pytest.raises(InputError, match=message):
        token_gold(TaggedSentences.from_lists(TOKENS, TAGS), gold, [])


def test_a_token_sees_its_neighbours_but_not_the_next_sentence():
    features = TokenFeatures()
    features.fit_transform([["aa", "bb", "aa", "bb"]])
    words = features.transform([["aa", "bb"], ["zz"]]).tensor.numpy()[:, ::N_TRAITS]
    a, b = words[:2, 2]
    assert len({a, b, EDGE, UNKNOWN}) == 4
    expected = [[EDGE, EDGE, a, b, EDGE], [EDGE, a, b, EDGE, EDGE], [EDGE, EDGE, UNKNOWN, EDGE, EDGE]]
    np.testing.assert_array_equal(words, expected)
