"""One vector per token from a frozen pretrained transformer."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from pplcrowd.data.features.encoders import _loading, _require
from pplcrowd.errors import InputError

PIECES_PER_BATCH = 1024
LONGEST_WINDOW = 512


class TokenEncoder:
    """A frozen transformer, named as on the Hugging Face hub or given as a folder.

    A token's vector is the mean over its sub-word pieces at one layer. The default is the layer three
    quarters of the way up: the top layers specialise in the pretraining task and serve a frozen probe
    worse, and the layers above the chosen one need not be run.
    """

    def __init__(self, name: str | Path, layer: int | None = None, device: str | torch.device = "cpu"):
        library = _require("transformers")
        with _loading(str(name), "text"):
            self.tokenizer = library.AutoTokenizer.from_pretrained(str(name), add_prefix_space=True)
            self.model = library.AutoModel.from_pretrained(str(name)).float().eval().to(device)
        if self.model.config.is_encoder_decoder:
            self.model = self.model.get_encoder()
        depth = self.model.config.num_hidden_layers
        self.layer = max(1, round(0.75 * depth)) if layer is None else layer
        if not 1 <= self.layer <= depth:
            raise InputError(f"The encoder {str(name)!r} has layers 1 to {depth}, not {self.layer}.")
        blocks = getattr(getattr(self.model, "encoder", None), "layer", None)
        if isinstance(blocks, torch.nn.ModuleList):
            del blocks[self.layer :]
        self.device = device

    def __call__(self, sentences: Sequence[Sequence[str]], progress: bool = False) -> np.ndarray:
        """Float32 (tokens, width): the tokens of all the sentences, end to end."""
        words = sorted({word for sentence in sentences for word in sentence})
        split = self.tokenizer(words, add_special_tokens=False, verbose=False)["input_ids"] if words else []
        before, after, room = self._frame()
        unknown = [self.tokenizer.unk_token_id or 0]  # for a token made only of control characters
        pieces = {word: ids[: max(1, room // 4)] or unknown for word, ids in zip(words, split, strict=True)}

        ids = [pieces[word] for sentence in sentences for word in sentence]
        sizes = np.array([len(token) for token in ids], dtype=np.int64)
        ends = np.cumsum([len(sentence) for sentence in sentences])
        windows = [
            window
            for sentence, end in zip(sentences, ends, strict=True)
            for window in _windows(sizes, end - len(sentence), end, room)
        ]
        windows.sort(key=lambda window: -sizes[window[0].start : window[0].stop].sum())

        vectors = np.zeros((len(ids), self.model.config.hidden_size), dtype=np.float32)
        batches = list(_batches(windows, sizes))
        console = Console(stderr=True)
        for batch in track(batches, "Encoding", console=console, disable=not progress, transient=True):
            rows = [before + [piece for token in seen for piece in ids[token]] + after for seen, _ in batch]
            for states, (seen, kept) in zip(self._states(rows), batch, strict=True):
                counts = sizes[seen.start : seen.stop]
                inner = states[len(before) : len(before) + counts.sum()]
                means = np.add.reduceat(inner, np.cumsum(counts) - counts) / counts[:, None]
                vectors[kept.start : kept.stop] = means[kept.start - seen.start : kept.stop - seen.start]
        return vectors

    def _frame(self) -> tuple[list[int], list[int], int]:
        """The special pieces before and after a sentence, and how many pieces fit between them."""
        framed = self.tokenizer("a", return_special_tokens_mask=True)
        ids, special = list(framed["input_ids"]), list(framed["special_tokens_mask"])
        first, last = special.index(0), len(special) - special[::-1].index(0)
        positions = getattr(self.model.config, "max_position_embeddings", LONGEST_WINDOW)
        window = min(self.tokenizer.model_max_length, positions - 2, LONGEST_WINDOW)  # RoBERTa skips two
        return ids[:first], ids[last:], window - (len(ids) - (last - first))

    @torch.inference_mode()
    def _states(self, rows: list[list[int]]) -> Any:
        width = max(map(len, rows))
        padding = self.tokenizer.pad_token_id or 0
        ids = torch.tensor([row + [padding] * (width - len(row)) for row in rows], device=self.device)
        mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows], device=self.device)
        output = self.model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        return output.hidden_states[self.layer].cpu().numpy()


def _windows(sizes: np.ndarray, start: int, end: int, room: int) -> Iterator[tuple[range, range]]:
    """Cover the tokens start to end with windows of at most `room` pieces: (tokens seen, tokens kept).

    A sentence that is too long is cut so that each kept token has context on both sides.
    """
    edges = np.concatenate([[0], np.cumsum(sizes[start:end])])
    margin, done = room // 4, 0
    while done < end - start:
        first = int(np.searchsorted(edges, edges[done] - margin))
        last = int(np.searchsorted(edges, edges[first] + room, side="right")) - 1
        keep = last
        if last < end - start:
            keep = max(done + 1, int(np.searchsorted(edges, edges[last] - margin, side="right")) - 1)
        yield range(start + first, start + last), range(start + done, start + keep)
        done = keep


def _batches(windows: list[tuple[range, range]], sizes: np.ndarray) -> Iterator[list[tuple[range, range]]]:
    """Cut windows sorted from long to short into batches of about the same number of pieces."""
    done = 0
    while done < len(windows):
        longest = windows[done][0]
        count = max(1, PIECES_PER_BATCH // int(sizes[longest.start : longest.stop].sum() + 2))
        yield windows[done : done + count]
        done += count
