"""On tiny models with random weights, so that nothing is downloaded."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from pplcrowd.data import Images
from pplcrowd.data.features import encoders
from pplcrowd.data.features.preprocessing import Preprocessor
from pplcrowd.errors import CrowdWarning, InputError

transformers = pytest.importorskip("transformers")
pytest.importorskip("sentence_transformers")

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXTS = ["good", "bad film bad film", "good film", "", "good", "film film good bad bad"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(encoders, "BATCH", 2)
    torch.manual_seed(0)


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "images" / f"{number}.png")
    return Images(tmp_path / "images")


def save_bert(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(words))
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TINY)).eval()
    model.save_pretrained(folder)
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def save_vit(folder):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=8, patch_size=4, **TINY))
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
    return model.eval()


def test_batched_texts_get_the_mean_of_their_own_tokens_in_their_own_order(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # the bar is shown only on a terminal
    monkeypatch.setenv("TERM", "xterm")
    model, tokenizer = save_bert(tmp_path / "bert")
    with torch.no_grad():
        alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    embedded = encoders.embed_texts(TEXTS, str(tmp_path / "bert"), progress=True)
    np.testing.assert_allclose(embedded, torch.stack(alone), atol=1e-5)
    shown = capsys.readouterr()
    assert "Embedding texts" in shown.err and shown.out == ""


def test_a_run_remembers_its_encoder_folder_and_takes_raw_texts(tmp_path, monkeypatch):
    save_bert(tmp_path / "bert")
    monkeypatch.chdir(tmp_path)
    preprocessor = Preprocessor("bert")
    features = preprocessor.fit_transform(pd.Series(TEXTS)).tensor
    np.testing.assert_allclose(features.mean(0), 0, atol=1e-5)
    monkeypatch.chdir(tmp_path.parent)
    again = Preprocessor.from_state(*preprocessor.get_state()).transform(TEXTS[1:3]).tensor
    np.testing.assert_allclose(again, features[1:3], atol=1e-4)


def test_a_classifier_checkpoint_gives_its_class_token_and_not_a_random_pooler(tmp_path, pictures):
    model = save_vit(tmp_path / "vit")
    pixels = torch.tensor(np.stack([np.asarray(Image.open(path)) for path in pictures])).permute(0, 3, 1, 2)
    with torch.no_grad():
        expected = model.vit(pixels / 127.5 - 1).last_hidden_state[:, 0]
    state = torch.get_rng_state()
    np.testing.assert_allclose(
        encoders.embed_images(list(pictures), str(tmp_path / "vit")), expected, atol=1e-5
    )
    assert torch.equal(torch.get_rng_state(), state)


def test_an_unreadable_image_is_named(tmp_path, pictures):
    save_vit(tmp_path / "vit")
    pictures[3].write_bytes(pictures[3].read_bytes()[:80])
    with pytest.raises(InputError, match=r"3\.png cannot be read"):
        Preprocessor(tmp_path / "vit").fit_transform(pictures)


def test_the_wrong_encoder_or_a_missing_extra_is_a_clear_error(tmp_path, pictures, monkeypatch):
    save_vit(tmp_path / "vit")
    save_bert(tmp_path / "bert")
    for encoder, X, message in [
        ("vit", TEXTS, "text encoder .* cannot be loaded"),
        ("bert", pictures, "image encoder .* cannot be loaded"),
        ("absent", TEXTS, "cannot be loaded"),
        ("bert", np.ones((3, 2)), "needs texts"),
    ]:
        with pytest.raises(InputError, match=message):
            Preprocessor(tmp_path / encoder).fit_transform(X)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"pplcrowd\[encoders\]"):
        Preprocessor(tmp_path / "bert").fit_transform(TEXTS)


def test_other_weights_under_the_same_name_are_refused(tmp_path, pictures):
    save_bert(tmp_path / "text")
    save_vit(tmp_path / "image")
    for name, X, kind in (("text", TEXTS, "BertModel"), ("image", pictures, "ViTForImageClassification")):
        preprocessor = Preprocessor(tmp_path / name)
        preprocessor.fit_transform(X)
        meta, arrays = preprocessor.get_state()
        Preprocessor.from_state(meta, arrays).transform(X)
        config = transformers.AutoConfig.from_pretrained(tmp_path / name)
        getattr(transformers, kind)(config).save_pretrained(tmp_path / name)
        with pytest.raises(InputError, match="no longer the one that the run was fitted with"):
            Preprocessor.from_state(meta, arrays).transform(X)
        del arrays["fingerprint"]  # as in a run of format 1
        Preprocessor.from_state(meta, arrays).transform(X)


def test_texts_that_are_cut_are_counted(tmp_path):
    save_bert(tmp_path / "bert")
    with pytest.warns(CrowdWarning, match="2 of the 8 texts are longer than the 512 tokens"):
        Preprocessor(tmp_path / "bert").fit_transform([*TEXTS, "good " * 600, "good " * 600])


def test_e5_gets_its_prompt_once_but_not_in_a_run_that_was_fitted_without(tmp_path):
    save_bert(tmp_path / "e5-small-v2")
    encoder = str(tmp_path / "e5-small-v2")
    prompted = encoders.embed_texts(["query: good"], encoder, prompt="")
    np.testing.assert_allclose(
        encoders.embed_texts(["good", "query: good"], encoder), prompted[[0, 0]], atol=1e-6
    )
    preprocessor = Preprocessor(encoder)
    features = preprocessor.fit_transform(TEXTS).tensor
    meta, arrays = preprocessor.get_state()
    assert torch.allclose(Preprocessor.from_state(meta, arrays).transform(TEXTS).tensor, features)
    assert meta.pop("prompt") == "query: "
    assert not torch.allclose(Preprocessor.from_state(meta, arrays).transform(TEXTS).tensor, features)


def test_a_model_with_no_padding_token_embeds_each_text_as_if_alone(tmp_path):
    _, tokenizer = save_bert(tmp_path / "gpt")
    tokenizer.pad_token, tokenizer.eos_token = None, "[SEP]"
    tokenizer.save_pretrained(tmp_path / "gpt")
    config = transformers.GPT2Config(
        vocab_size=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=2, eos_token_id=3
    )
    transformers.GPT2Model(config).save_pretrained(tmp_path / "gpt")
    alone = [encoders.embed_texts([text], str(tmp_path / "gpt"))[0] for text in TEXTS]
    np.testing.assert_allclose(encoders.embed_texts(TEXTS, str(tmp_path / "gpt")), alone, atol=1e-5)


def test_a_masked_autoencoder_sees_the_whole_image_every_time(tmp_path, pictures):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(image_size=8, patch_size=2, **TINY)).eval()
    model.save_pretrained(tmp_path / "mae")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(tmp_path / "mae")
    first, second = (encoders.embed_images(list(pictures), str(tmp_path / "mae")) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    model.config.mask_ratio = 0.0
    pixels = torch.tensor(np.stack([np.asarray(Image.open(path)) for path in pictures])).permute(0, 3, 1, 2)
    np.testing.assert_allclose(first, model(pixels / 127.5 - 1).last_hidden_state.mean(1).detach(), atol=1e-5)


def test_an_empty_text_of_no_tokens_has_the_same_vector_alone_as_among_others(tmp_path):
    (tmp_path / "vocab.json").write_text('{"<|endoftext|>": 0, "a": 1}')
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    config = transformers.GPT2Config(
        vocab_size=2, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2Model(config).save_pretrained(tmp_path)
    alone, among = (encoders.embed_texts(texts, str(tmp_path))[0] for texts in ([""], ["", "a"]))
    np.testing.assert_array_equal(alone, among)


def test_a_model_that_masks_only_in_pretraining_is_run_as_it_is(tmp_path, pictures):
    config = transformers.HieraConfig(image_size=[32, 32], embed_dim=2, depths=[1] * 4, num_heads=[1] * 4)
    transformers.HieraModel(config).save_pretrained(tmp_path / "hiera")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "hiera")
    assert encoders.embed_images(list(pictures), str(tmp_path / "hiera")).shape == (5, 16)


def test_siglip_2_gets_all_that_its_processor_makes(tmp_path, pictures):
    if not hasattr(transformers, "Siglip2Model"):
        pytest.skip("this release of transformers has no SigLIP 2")
    vision = TINY | {"num_patches": 4, "patch_size": 4}
    config = transformers.Siglip2Config(text_config=TINY | {"vocab_size": 8}, vision_config=vision)
    transformers.Siglip2Model(config).save_pretrained(tmp_path / "siglip")
    transformers.Siglip2ImageProcessor(patch_size=4, max_num_patches=4).save_pretrained(tmp_path / "siglip")
    vectors = encoders.embed_images(list(pictures), str(tmp_path / "siglip"))
    assert vectors.shape == (5, 8) and len(np.unique(vectors, axis=0)) == 5


def test_a_timm_model_without_timm_says_so(tmp_path, pictures, monkeypatch):
    monkeypatch.setattr(encoders, "find_spec", lambda name: None)
    (tmp_path / "timm-resnet").mkdir()
    with pytest.raises(InputError, match="pip install timm"):
        encoders.embed_images(list(pictures), str(tmp_path / "timm-resnet"))
