"""Lexical features that need no encoder: a character CNN, word and part-of-speech embeddings."""

from collections.abc import Sequence
from zlib import crc32

import torch
from torch import Tensor, nn

from threatweave.models.hdim_jer.config import HdimJerSettings
from threatweave.models.joint.segments import Segment
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import autocast_bf16
from threatweave.models.text.syntax import TAG_BUCKET_COUNT, SyntaxParser

_FILTER_COUNT = 400  # the paper's Table 6
_WORD_EMBEDDING_SIZE = 125  # the paper's Table 6
_CHARACTER_EMBEDDING_SIZE = 50
_TAG_EMBEDDING_SIZE = 50
# Words and characters are hashed, so a saved model needs no vocabulary.
_WORD_BUCKET_COUNT = 1 << 15
_CHARACTER_BUCKET_COUNT = 512


class WordFeatures(nn.Module):
    """The first three parts of equation 3, each of which `settings` can disable."""

    def __init__(self, settings: HdimJerSettings) -> None:
        super().__init__()
        self.settings = settings
        self.output_size = 0
        if settings.characters:
            self.characters = nn.Embedding(
                _CHARACTER_BUCKET_COUNT, _CHARACTER_EMBEDDING_SIZE, padding_idx=0
            )
            self.filters = nn.Conv1d(_CHARACTER_EMBEDDING_SIZE, _FILTER_COUNT, 3, padding=1)
            self.output_size += _FILTER_COUNT
        if settings.word_table:
            self.words = nn.Embedding(_WORD_BUCKET_COUNT, _WORD_EMBEDDING_SIZE)
            nn.init.normal_(self.words.weight, std=0.02)  # An unseen word must add little noise.
            self.output_size += _WORD_EMBEDDING_SIZE
        if settings.parts_of_speech:
            self.parser = SyntaxParser()
            self.tags = nn.Embedding(TAG_BUCKET_COUNT, _TAG_EMBEDDING_SIZE)
            self.output_size += _TAG_EMBEDDING_SIZE

    def forward(self, segments: Sequence[Segment], device: torch.device) -> list[Tensor]:
        """Return one tensor [batch, words, size] per enabled feature."""
        sentences = [segment.get_words() for segment in segments]
        features = []
        if self.settings.characters:
            features.append(self._encode_characters(sentences, device))
        if self.settings.word_table:
            word_ids = [list(map(_hash_word, words)) for words in sentences]
            features.append(self.words(pad_sequences(word_ids, device)))
        if self.settings.parts_of_speech:
            tag_ids = [parse.parts_of_speech for parse in self.parser.parse_sentences(sentences)]
            features.append(self.tags(pad_sequences(tag_ids, device)))
        return features

    def _encode_characters(self, sentences: Sequence[list[str]], device: torch.device) -> Tensor:
        """Run the character CNN once per distinct word. Return [batch, words, filters]."""
        vocabulary: dict[str, int] = {}
        word_ids = []
        for words in sentences:
            word_ids.append([vocabulary.setdefault(word, len(vocabulary)) for word in words])
        hashed_words = [list(map(_hash_character, word)) for word in vocabulary]
        character_ids = pad_sequences(hashed_words, device)  # [vocabulary, characters]
        with autocast_bf16(device):
            # [vocabulary, filters, characters]
            activations = self.filters(self.characters(character_ids).mT).relu()
        character_mask = (character_ids > 0)[:, None]
        pooled = (activations * character_mask).max(-1).values.float()
        return nn.functional.embedding(pad_sequences(word_ids, device), pooled)


def _hash_word(word: str) -> int:
    return crc32(word.lower().encode()) % _WORD_BUCKET_COUNT


def _hash_character(character: str) -> int:
    """Return the embedding index of `character`. Index 0 is reserved for padding."""
    return 1 + ord(character) % (_CHARACTER_BUCKET_COUNT - 1)
