"""One vector per token from a frozen pretrained transformer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch.nn.utils.rnn import pad_sequence

from pplcrowd.data.features.encoders import _loading, _require

PIECES_PER_BATCH = 1024
LONGEST_WINDOW = 512


class TokenEncoder:
    """A frozen transformer, named as on the Hugging Face hub or given as a folder.

    A token's vector is the mean over its sub-word pieces at the layer three quarters of the way up. The top layers
    specialise in the pretraining task and serve a frozen probe worse, so they are not run. A sentence that is too
    long for the model is read in windows that overlap by half.
    """

    def __init__(self, name: str | Path, device: str | torch.device = "cpu"):
        library = _require("transformers")
        with _loading(str(name), "text"):
            self.tokenizer = library.AutoTokenizer.from_pretrained(str(name), add_prefix_space=True)
            model = library.AutoModel.from_pretrained(str(name)).float().eval().to(device)
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.layer = max(1, round(0.75 * self.model.config.num_hidden_layers))
        blocks = getattr(getattr(self.model, "encoder", None), "layer", None)
        if isinstance(blocks, torch.nn.ModuleList):
            del blocks[self.layer :]

    @torch.inference_mode()
    def __call__(self, sentences: Sequence[Sequence[str]], progress: bool = False) -> np.ndarray:
        """Float32 (tokens, width): the tokens of all the sentences, end to end."""
        n_tokens, batches = sum(map(len, sentences)), list[list[torch.Tensor]]()
        for window in sorted(self._windows(sentences), key=len, reverse=True):
            if not batches or (len(batches[-1]) + 1) * len(batches[-1][0]) > PIECES_PER_BATCH:
                batches.append([])
            batches[-1].append(window)
        sums, counts = torch.zeros(n_tokens, self.model.config.hidden_size), torch.zeros(n_tokens)
        for batch in track(batches, "Encoding", console=Console(stderr=True), disable=not progress):
            pieces, token = pad_sequence(batch, batch_first=True, padding_value=-1).unbind(2)
            ids = pieces.where(pieces >= 0, self.tokenizer.pad_token_id or 0).to(self.model.device)
            mask = (pieces >= 0).to(ids)
            states = self.model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
            sums.index_add_(0, token[token >= 0], states[self.layer].cpu()[token >= 0])
            counts.index_add_(0, token[token >= 0], torch.ones(token.shape)[token >= 0])
        return sums.div_(counts[:, None]).numpy()

    def _windows(self, sentences: Sequence[Sequence[str]]) -> list[torch.Tensor]:
        """Each (pieces, 2): a piece's id, and the number of its token, which is -1 for a special piece."""
        framed = self.tokenizer("a", return_special_tokens_mask=True)
        frame = [(piece, -1) for piece in framed["input_ids"]]
        inner = np.flatnonzero(np.logical_not(framed["special_tokens_mask"]))
        before, after = frame[: inner[0]], frame[inner[-1] + 1 :]
        positions = getattr(self.model.config, "max_position_embeddings", LONGEST_WINDOW) - 2  # RoBERTa's
        room = min(self.tokenizer.model_max_length, positions, LONGEST_WINDOW) - len(before + after)
        words = sorted({word for sentence in sentences for word in sentence})
        split = self.tokenizer(words, add_special_tokens=False, verbose=False)["input_ids"]
        unknown = [self.tokenizer.unk_token_id or 0]  # for a token made only of control characters
        pieces = {word: ids[: room // 4] or unknown for word, ids in zip(words, split, strict=True)}
        windows, first = [], 0
        for sentence in sentences:
            row = [(piece, token) for token, word in enumerate(sentence, first) for piece in pieces[word]]
            starts, first = range(0, max(1, len(row) - room // 2), room - room // 2), first + len(sentence)
            windows += [torch.tensor(before + row[start : start + room] + after) for start in starts]
        return windows
