"""Part-of-speech tags and dependency trees from spaCy, the input features that the papers use."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

from threatweave.models.common.errors import UserError

SPACY_PIPELINE_NAME = "en_core_web_sm"
# Tags are hashed, so a saved model needs no tag list. No two English tags collide at this size.
TAG_BUCKET_COUNT = 298
# Parses are cached so that only the first epoch runs spaCy.
_MAX_CACHED_SENTENCES = 50_000


class SentenceParse(NamedTuple):
    """The syntax of one sentence. Each list has one item per word."""

    parts_of_speech: list[int]  # tag ids
    dependencies: list[int]  # tag ids of the dependency labels
    head_indices: list[int]  # a root is its own head


@cache
def load_spacy_pipeline() -> Any:
    """Load spaCy's English pipeline once, or raise a `UserError` that says how to install it."""
    try:
        import spacy

        return spacy.load(SPACY_PIPELINE_NAME, exclude=["ner", "lemmatizer"])
    except ImportError, OSError:
        raise UserError(
            "Syntax features require spaCy and its English model. Run "
            "`pip install 'threatweave[syntax]'` and "
            f"`python -m spacy download {SPACY_PIPELINE_NAME}`, or set parts_of_speech=false "
            "and, for ATGCN, dependencies=false and graph=attention or graph=bipartite."
        ) from None


def hash_tag(tag: str) -> int:
    """Return the embedding index of a part-of-speech tag or dependency label."""
    return crc32(tag.encode()) % TAG_BUCKET_COUNT


class SyntaxParser:
    """A caching tagger and dependency parser for sentences that are already split into words."""

    def __init__(self) -> None:
        load_spacy_pipeline()  # Fail on construction rather than in the first training step.
        self._cache: dict[tuple[str, ...], SentenceParse] = {}

    def parse_sentences(self, sentences: Sequence[Sequence[str]]) -> list[SentenceParse]:
        """Return one parse per sentence, each given as a sequence of words."""
        from spacy.tokens import Doc

        if len(self._cache) > _MAX_CACHED_SENTENCES:
            self._cache.clear()
        pipeline = load_spacy_pipeline()
        keys = [tuple(words) for words in sentences]
        uncached_keys = [key for key in dict.fromkeys(keys) if key not in self._cache]
        # Bypass spaCy's tokenizer so that each word has exactly one tag. Doc rejects empty words.
        documents = (Doc(pipeline.vocab, [word or "-" for word in key]) for key in uncached_keys)
        for key, document in zip(uncached_keys, pipeline.pipe(documents), strict=True):
            self._cache[key] = SentenceParse(
                parts_of_speech=[hash_tag(token.pos_) for token in document],
                dependencies=[hash_tag(token.dep_) for token in document],
                head_indices=[token.head.i for token in document],
            )
        return [self._cache[key] for key in keys]
