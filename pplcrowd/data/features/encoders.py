"""Pretrained models that turn texts or images into vectors. They need the `encoders` extra."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from rich.console import Console
from rich.progress import track
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from pplcrowd.data.features.pictures import Picture, Ranges, open_picture, sampled_ranges
from pplcrowd.data.notes import warn
from pplcrowd.errors import InputError

BATCH = 32
PROBE_TEXT = "A good film, or a bad one? Ann saw 2 in Rome."
_DRIFT = 0.01  # of a vector's length; another device's rounding stays well under this
Device = str | torch.device


def embed_texts(
    texts: Sequence[str],
    encoder: str,
    device: Device = "cpu",
    progress: bool = False,
    prompt: str | None = None,
    notes: list[str] | None = None,
) -> np.ndarray:
    """(N, D) float32 embeddings. A plain transformers model is mean-pooled over its tokens.

    `prompt` goes before each text; by default it is the encoder's own. `notes` is told of texts that are too long.
    Each distinct text is embedded once, in batches of like length so that little is padding.
    """
    model = _text_model(encoder, str(device), _last_change(encoder))
    prompt = text_prompt(encoder, device) if prompt is None else prompt
    texts = [text if text.startswith(prompt) else prompt + text for text in texts]
    distinct = sorted(set(texts), key=lambda text: (-len(text), text))
    too_long: set[str] = set()

    def embed(batch: Sequence[str]) -> np.ndarray:
        if (limit := model.max_seq_length) is not None and callable(model.tokenizer):
            pieces = model.tokenizer(list(batch), verbose=False)["input_ids"]
            too_long.update(text for text, ids in zip(batch, pieces, strict=True) if len(ids) > limit)
        # An empty text may have no token at all, and a model cannot take a batch without any.
        filled = list(batch) if any(batch) else [*batch, PROBE_TEXT]
        return model.encode(filled, batch_size=BATCH, show_progress_bar=False)[: len(batch)]

    vectors = _in_batches(distinct, embed, "Embedding texts" if progress else None)
    if too_long and notes is not None:
        warn(
            notes,
            f"{sum(text in too_long for text in texts):,} of the {len(texts):,} texts are longer than the "
            f"{model.max_seq_length:,} tokens that the encoder reads, so only their beginning is used.",
        )
    row_of = {text: row for row, text in enumerate(distinct)}
    return vectors[[row_of[text] for text in texts]]


def text_prompt(encoder: str, device: Device = "cpu") -> str:
    """What the encoder was trained to see before a text that is to be classified; empty for most."""
    model = _text_model(encoder, str(device), _last_change(encoder))
    if model.default_prompt_name is not None:  # sentence-transformers adds that one itself
        return ""
    declared = {name.lower(): prompt for name, prompt in model.prompts.items()}
    # The e5 models do not declare their prompt, so they are known by name.
    is_e5 = re.search(r"(^|[-_])e5-(small|base|large)(?!.*instruct)", Path(encoder).name.lower())
    return declared.get("classification") or ("query: " if is_e5 else "")


def check_fingerprint(encoder: str, then: np.ndarray | None, now: np.ndarray) -> None:
    """Refuse an encoder that no longer gives the vectors that it gave for a fixed input when the run was fitted.

    Unlike a revision or a checksum, this holds for a folder, and through a change of the weights' file format.
    """
    if then is not None and (
        then.shape != now.shape or np.linalg.norm(now - then) > _DRIFT * np.linalg.norm(then)
    ):
        raise InputError(
            f"The encoder {encoder!r} is no longer the one that the run was fitted with: under that name there "
            "are now other weights or another tokenizer. Put the earlier model back, or fit again."
        )


def probe_picture() -> Image.Image:
    return Image.fromarray((np.indices((64, 64, 3)).prod(0) % 251).astype(np.uint8))


def _last_change(encoder: str) -> int:
    """So that a folder which has been written to is loaded again."""
    files = Path(encoder).rglob("*") if Path(encoder).is_dir() else ()
    return max((file.stat().st_mtime_ns for file in files if file.is_file()), default=0)


def embed_images(
    pictures: Sequence[Picture],
    encoder: str,
    device: Device = "cpu",
    progress: bool = False,
    ranges: Ranges | None = None,
) -> np.ndarray:
    """(N, D) float32 embeddings. Only one batch of images is in memory at a time."""
    embed = _image_model(encoder, str(device), _last_change(encoder))
    ranges = sampled_ranges(pictures) if ranges is None else ranges
    return _in_batches(
        pictures,
        lambda batch: embed([open_picture(picture, ranges) for picture in batch]),
        "Embedding images" if progress else None,
    )


def _in_batches(things: Sequence, embed: Callable[[Sequence], np.ndarray], title: str | None) -> np.ndarray:
    starts: Any = range(0, len(things), BATCH)
    if title:
        starts = track(starts, description=title, console=Console(stderr=True), transient=True)
    with torch.inference_mode():
        return np.concatenate([embed(things[start : start + BATCH]) for start in starts], dtype=np.float32)


@lru_cache(maxsize=1)  # predicting item by item must not load the model every time
def _text_model(encoder: str, device: str, last_change: int) -> Any:
    library = _require("sentence_transformers")
    with _loading(encoder, "text"):
        model = library.SentenceTransformer(encoder, device=device).float().eval()
        # GPT-2 has no token for padding. Padding is masked, so any token will do.
        if getattr(model.tokenizer, "pad_token", "") is None:
            model.tokenizer.pad_token = model.tokenizer.eos_token
        model.encode(["a trial"], show_progress_bar=False)
    return model


@lru_cache(maxsize=1)
def _image_model(encoder: str, device: str, last_change: int) -> Callable[[list], np.ndarray]:
    library = _require("transformers")
    with _loading(encoder, "image"):
        processor = library.AutoImageProcessor.from_pretrained(encoder)
        model, report = library.AutoModel.from_pretrained(encoder, output_loading_info=True)
        model = model.float().to(device).eval()
        # A classification checkpoint such as ViT's has no pooler, and would get a random one.
        has_pooler = not any("pooler" in key for key in report["missing_keys"])
        forward = getattr(model, "get_image_features", model.forward)  # CLIP and its kin have two towers
        takes, fixed = inspect.signature(forward).parameters, {}
        # ViT-MAE hides and shuffles patches at random.
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
            n_patches = (model.config.image_size // model.config.patch_size) ** 2
            fixed["noise"] = torch.arange(n_patches, device=device)

        def embed(images: list) -> np.ndarray:
            prepared = processor(images=images, return_tensors="pt")
            inputs = {name: value.to(device) for name, value in prepared.items() if name in takes}
            inputs |= {name: value.expand(len(images), -1) for name, value in fixed.items()}
            return _pool(forward(**inputs), has_pooler).cpu().numpy()

        with torch.inference_mode():
            if not np.allclose(embed([probe_picture()]), embed([probe_picture()]), atol=1e-4):
                raise ValueError("It gives other features each time that it sees the same image.")
    return embed


def _pool(output: Any, has_pooler: bool) -> torch.Tensor:
    """One vector per image: the model's own summary, else its class token, else the mean over positions."""
    if isinstance(output, torch.Tensor):
        return output
    if getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1) if has_pooler else output.last_hidden_state[:, 0]
    hidden = output.last_hidden_state  # (B, tokens, D) or (B, D, H, W)
    return hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))


def _require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"A pretrained encoder needs {module}, which is an extra: pip install 'pplcrowd[encoders]'."
        ) from error


@contextmanager
def _loading(encoder: str, kind: str) -> Iterator[None]:
    """Load quietly, leave the random state alone, and say which encoder failed."""
    logging = _require("transformers").utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # the hub, the network and each architecture raise their own types
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        if "timm" in f"{encoder} {error}".lower() and find_spec("timm") is None:
            reason = "It is a timm model, and timm is not installed: pip install timm."
        raise InputError(
            f"The {kind} encoder {encoder!r} cannot be loaded: {reason} "
            f"--encoder takes the Hugging Face name or the folder of a pretrained {kind} model."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


MOST_TERMS = 30_000
MOST_COUNTED_WORDS = 5_000
FEW_TEXTS = 200  # below this, no term is left out for being rare or everywhere

# Scripts written without spaces (Thai, Lao, Burmese, Khmer, kana, Han) and emoji: a token per character.
_ALONE = (
    "!?\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0003ffff"
)
# Words are told by what ends them, because \w would cut Indic words at their vowel signs.
_BREAKS = r"\s\x00-/:-@\[-`{-¿" + "\u060c\u0964\u2000-\u206f\u3000-\u3003\u3008-\u301f\ufe0f"
WORD = re.compile(f"[{_ALONE}]|[^{_BREAKS}{_ALONE}]+")


def words_of(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def terms_of(text: str) -> list[str]:
    words = words_of(text)
    return words + [f"{first} {second}" for first, second in pairwise(words)]


@dataclass
class Vocabulary:
    """Makes rows of (1 + log count) × idf, of unit length; with no `idf`, rows of counts."""

    terms: list[str]
    idf: np.ndarray | None

    @classmethod
    def fit_transform(cls, texts: Sequence[str], counts: bool = False) -> tuple["Vocabulary", csr_matrix]:
        """With `counts`, for a topic model: single words, without those that most texts have."""
        if not any(map(words_of, texts)):
            raise InputError("The texts hold no words. Check that --texts has the columns item,text.")
        counter = CountVectorizer(analyzer=words_of if counts else terms_of, dtype=np.float32)
        matrix = counter.fit_transform(texts)
        n_texts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        common = np.argsort(-n_texts, kind="stable")
        useful = (n_texts > 1) & (n_texts <= len(texts) / (2 if counts else 1))
        if len(texts) >= FEW_TEXTS and useful.any():
            common = common[useful[common]]
        common = np.sort(common[: MOST_COUNTED_WORDS if counts else MOST_TERMS])
        idf = None if counts else (1 + np.log((1 + len(texts)) / (1 + n_texts[common]))).astype(np.float32)
        fitted = cls(counter.get_feature_names_out()[common].tolist(), idf)
        return fitted, fitted._weigh(matrix[:, common])

    def __call__(self, texts: Sequence[str]) -> csr_matrix:
        counter = CountVectorizer(analyzer=terms_of, vocabulary=self.terms, dtype=np.float32)
        return self._weigh(counter.transform(texts))

    def _weigh(self, counts: csr_matrix) -> csr_matrix:
        counts.sort_indices()
        if self.idf is None:
            return counts
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return normalize(counts, copy=False)

    def to_arrays(self) -> dict[str, np.ndarray]:
        text = "\n".join(self.terms).encode(errors="surrogatepass")
        terms = {"terms": np.frombuffer(text, dtype=np.uint8).copy()}
        return terms if self.idf is None else terms | {"idf": self.idf}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Vocabulary":
        return cls(arrays["terms"].tobytes().decode(errors="surrogatepass").split("\n"), arrays.get("idf"))
