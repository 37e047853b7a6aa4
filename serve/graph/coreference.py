"""Resolution of the threat that a sentence is about, for facts that the model does not infer."""

from collections.abc import Iterable

from threatweave.models.data.records import Entity, Record
from threatweave.models.joint.antecedents import THREAT_TYPES, AntecedentIndex, make_cluster_key
from threatweave.models.text.structure import Outline


def find_subjects(record: Record, offsets: Iterable[int]) -> list[Entity | None]:
    """Return a mention of the threat meant at each offset, or None if there is none.

    That is the first threat in the sentence, its lead-in, the previous sentence or its heading,
    and otherwise the report's subject, if it was given or is in scope.
    """
    outline = Outline(record.text, record.blocks)
    index = AntecedentIndex(record, outline)
    given_subject = index.clusters.get(make_cluster_key(record.subject or ""))
    subject = given_subject or index.subject
    if subject is None or subject.type not in THREAT_TYPES:
        return [None for _ in offsets]
    mentions: list[Entity | None] = []
    for offset in offsets:
        sentence = outline.sentences[outline.get_sentence_index(offset)]
        default = subject if given_subject or index.is_in_scope(subject, sentence) else None
        cluster = next(iter(index.list_local_threats(sentence)), default)
        mention = record.entities[cluster.find_nearest_entity(sentence.end)] if cluster else None
        mentions.append(mention)
    return mentions
