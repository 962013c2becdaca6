"""Pretrained models that turn texts or images into vectors. They need the `encoders` extra."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from pplcrowd.data.features.pictures import Picture, open_picture
from pplcrowd.errors import InputError

BATCH = 32
Device = str | torch.device


def embed_texts(
    texts: Sequence[str], encoder: str, device: Device = "cpu", progress: bool = False
) -> np.ndarray:
    """(N, D) float32 embeddings. A plain transformers model is mean-pooled over its tokens.

    Each distinct text is embedded once, in batches of like length so that little is padding.
    """
    model = _text_model(encoder, str(device))
    distinct = sorted(set(texts), key=lambda text: (-len(text), text))
    vectors = _in_batches(
        distinct,
        lambda batch: model.encode(list(batch), batch_size=BATCH, show_progress_bar=False),
        "Embedding texts" if progress else None,
    )
    row_of = {text: row for row, text in enumerate(distinct)}
    return vectors[[row_of[text] for text in texts]]


def embed_images(
    pictures: Sequence[Picture], encoder: str, device: Device = "cpu", progress: bool = False
) -> np.ndarray:
    """(N, D) float32 embeddings. Only one batch of images is in memory at a time."""
    embed = _image_model(encoder, str(device))
    return _in_batches(
        pictures,
        lambda batch: embed([open_picture(picture) for picture in batch]),
        "Embedding images" if progress else None,
    )


def _in_batches(things: Sequence, embed: Callable[[Sequence], np.ndarray], title: str | None) -> np.ndarray:
    starts: Any = range(0, len(things), BATCH)
    if title:
        starts = track(starts, description=title, console=Console(stderr=True))
    with torch.inference_mode():
        return np.concatenate([embed(things[start : start + BATCH]) for start in starts], dtype=np.float32)


@lru_cache(maxsize=1)  # predicting item by item must not load the model every time
def _text_model(encoder: str, device: str) -> Any:
    library = _require("sentence_transformers")
    with _loading(encoder, "text"):
        model = library.SentenceTransformer(encoder, device=device).float().eval()
        model.encode(["a trial"], show_progress_bar=False)
    return model


@lru_cache(maxsize=1)
def _image_model(encoder: str, device: str) -> Callable[[list], np.ndarray]:
    library = _require("transformers")
    with _loading(encoder, "image"):
        processor = library.AutoImageProcessor.from_pretrained(encoder)
        model, report = library.AutoModel.from_pretrained(encoder, output_loading_info=True)
    model = model.float().to(device).eval()
    # A classification checkpoint such as ViT's has no pooler, and would get a random one.
    has_pooler = not any("pooler" in key for key in report["missing_keys"])
    forward = getattr(model, "get_image_features", model)  # CLIP and its kin have two towers

    def embed(images: list) -> np.ndarray:
        output = forward(pixel_values=processor(images=images, return_tensors="pt").pixel_values.to(device))
        return _pool(output, has_pooler).cpu().numpy()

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
        raise InputError(
            f"The {kind} encoder {encoder!r} cannot be loaded: {reason} "
            f"--encoder takes the Hugging Face name or the folder of a pretrained {kind} model."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
