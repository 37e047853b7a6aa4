"""Non-contextual embeddings, from a GloVe or word2vec text file or a pretrained embedding table."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn

from threatweave.models.common.errors import UserError
from threatweave.models.encoders.bert import create_empty_embedding

STATIC_MODEL_TYPE = "word-vectors"
_UNKNOWN_TOKEN = "[UNK]"


class StaticEmbeddings(nn.Module):
    """An encoder that consists only of an embedding table."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.vectors = create_empty_embedding(config["vocab_size"], config["hidden_size"])

    def get_input_embeddings(self) -> nn.Embedding:
        """Return the embedding table."""
        return self.vectors


def build_static_embeddings(vectors: Tensor) -> tuple[StaticEmbeddings, dict[str, Any]]:
    """Return a model that embeds with `vectors` [vocabulary, embedding_size], and its config.

    The vectors are scaled to a standard deviation of 0.5, so that one learning rate suits any set.
    """
    vocab_size, hidden_size = vectors.shape
    config = {"model_type": STATIC_MODEL_TYPE, "vocab_size": vocab_size, "hidden_size": hidden_size}
    model = StaticEmbeddings(config)
    with torch.no_grad():
        model.vectors.weight.copy_(vectors / (2 * vectors.std()).clamp(min=1e-9))
    return model, config


def read_word_vectors(path: Path) -> tuple[Tensor, Tokenizer]:
    """Read a text file with one word and its vector per line.

    Returns:
        The vectors [vocabulary, embedding_size], with zeros in row 0 for unknown words, and a
        tokenizer that maps each word to its row.
    """
    vectors: dict[str, NDArray[np.float32]] = {}
    embedding_size, declared_count, vector_count = 0, None, 0
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, 1):
                # `split()` would also split at no-break spaces, which occur in published words.
                fields = list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))
                if not embedding_size and len(fields) == 2 and all(map(str.isdecimal, fields)):
                    declared_count, embedding_size = map(int, fields)  # the word2vec header
                elif fields:
                    embedding_size = embedding_size or len(fields) - 1
                    location = f"{path}, line {line_number}"
                    word, vector = _parse_entry(fields, embedding_size, location)
                    vectors.setdefault(word, vector)
                    vector_count += 1
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Decompress it, or save it as text.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if not vectors or declared_count not in (None, vector_count):
        expected_count = declared_count or "one or more"
        raise UserError(f"{path} has {vector_count} word vectors, not {expected_count}.")
    vectors = {_UNKNOWN_TOKEN: np.zeros(embedding_size, np.float32)} | vectors
    return torch.from_numpy(np.stack(list(vectors.values()))), _build_tokenizer(list(vectors))


def _build_tokenizer(words: list[str]) -> Tokenizer:
    """Return a word-level tokenizer, which lowercases its input if 99% of `words` are lowercase."""
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, _UNKNOWN_TOKEN))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[^\W_]+|\S"), "removed", invert=True)
    cased_count = sum(word != word.lower() for word in words if word != _UNKNOWN_TOKEN)
    if cased_count <= len(words) // 100:
        tokenizer.normalizer = normalizers.Lowercase()
    return tokenizer


def _parse_entry(
    fields: list[str], embedding_size: int, location: str
) -> tuple[str, NDArray[np.float32]]:
    """Split `fields` into a word and its vector. A word may contain spaces, as GloVe's ". . ."."""
    word_fields, values = fields[: len(fields) - embedding_size], fields[-embedding_size:]
    has_extra_value = (
        len(word_fields) > 1 and word_fields[-1].lstrip("-").replace(".", "", 1).isdecimal()
    )
    try:
        vector = np.array(values, np.float32)
        if 0 < embedding_size < len(fields) and not has_extra_value and np.isfinite(vector).all():
            return " ".join(word_fields), vector
    except ValueError:
        pass
    raise UserError(
        f"{location}: expected a word and {embedding_size or 'its'} numbers, separated by spaces."
    )
