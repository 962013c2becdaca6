from string import ascii_letters

import numpy as np
import pytest
import torch

import pplcrowd
from pplcrowd.errors import InputError
from pplcrowd.tasks.tagging.encoder import TokenEncoder
from simulators.tagging import simulate_tags


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    """A BERT with random weights, four layers and a window of 32 pieces, which spells words by letter."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("tiny_bert")
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *ascii_letters,
        *(f"##{c}" for c in ascii_letters),
    ]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    transformers.BertTokenizerFast.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=32, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


def test_a_token_is_the_mean_of_its_pieces_in_the_whole_model(tiny_bert):
    from transformers import AutoModel, AutoTokenizer

    sentences = [["ab"], ["a", "bcd", "e", "ff"], ["cab", "a"]]
    vectors = TokenEncoder(tiny_bert)(sentences)
    model, tokenizer = AutoModel.from_pretrained(tiny_bert), AutoTokenizer.from_pretrained(tiny_bert)
    expected = []
    for sentence in sentences:
        pieces = tokenizer(sentence, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**pieces, output_hidden_states=True).hidden_states[3][0]
        owner = np.array(pieces.word_ids())
        expected += [states[owner == word].mean(0) for word in range(len(sentence))]
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, np.stack(expected), atol=1e-5)


def test_long_sentences_long_words_and_invisible_tokens_each_get_a_vector(tiny_bert):
    vectors = TokenEncoder(tiny_bert)([["ab", "c"] * 100, ["a" * 90, "\u200b"]])
    assert vectors.shape == (202, 16)
    assert (np.linalg.norm(vectors, axis=1) > 1).all()


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path.name}. cannot be loaded"):
        TokenEncoder(tmp_path)


@pytest.mark.parametrize("network", [None, torch.nn.Linear(16, 4)])
def test_a_run_remembers_its_encoder(tiny_bert, tmp_path, network):
    crowd, _ = simulate_tags(12)
    tagger = pplcrowd.CrowdTagger("em", encoder=tiny_bert, network=network, epochs=2, random_state=0).fit(
        crowd
    )
    tagger.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run", network=network)
    np.testing.assert_array_equal(again.predict_proba(crowd)[0], tagger.predict_proba(crowd)[0])
