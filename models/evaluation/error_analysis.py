"""Relations as comparable triples, with error categories and a confusion matrix."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from itertools import zip_longest
from typing import NamedTuple

from threatweave.models.data.records import NO_RELATION, Entity, Record

# A mention's start offset, end offset and entity type. The type is "" if it need not match.
type MentionKey = tuple[int, int, str]
# A record's index and two of its mentions, in no order.
type PairKey = tuple[int, frozenset[MentionKey]]

ERROR_KINDS = ("category", "head", "tail", "other")


class Triple(NamedTuple):
    """A relation identified by character offsets, so that gold and predicted ones compare equal."""

    record_index: int
    label: str
    head: MentionKey
    tail: MentionKey
    symmetric: bool

    @property
    def directed_label(self) -> str:
        """The label with a SemEval direction suffix, in which e1 is the earlier mention."""
        if self.symmetric:
            return self.label
        return self.label + ("(e1,e2)" if self.head < self.tail else "(e2,e1)")

    @property
    def pair_key(self) -> PairKey:
        """The pair of mentions, regardless of label and direction."""
        return self.record_index, frozenset((self.head, self.tail))

    @property
    def orientations(self) -> list[tuple[MentionKey, MentionKey]]:
        """The equivalent (head, tail) orders: two if the relation is symmetric, otherwise one."""
        if self.symmetric:
            return [(self.head, self.tail), (self.tail, self.head)]
        return [(self.head, self.tail)]


def collect_triples(
    records: Sequence[Record], symmetric: Collection[str], typed: bool
) -> set[Triple]:
    """Return the relations of `records` as triples, which include entity types if `typed`.

    A relation whose label is in `symmetric` becomes one triple, with its mentions in text order.
    """

    def make_key(entity: Entity) -> MentionKey:
        return entity.start, entity.end, entity.type if typed else ""

    triples = set()
    for record_index, record in enumerate(records):
        for relation in record.relations:
            head = make_key(record.entities[relation.head])
            tail = make_key(record.entities[relation.tail])
            is_symmetric = relation.type in symmetric
            if is_symmetric and tail < head:
                head, tail = tail, head
            triples.add(Triple(record_index, relation.type, head, tail, is_symmetric))
    return triples


def classify_errors(gold: Set[Triple], predicted: Set[Triple]) -> dict[Triple, str]:
    """Map each false positive to its error kind, as in Figure 3 of the HDIM-JER paper.

    - `category`: the mentions are a gold pair, but the label or direction differs.
    - `head`: a missed gold relation has the same label and tail, but another head.
    - `tail`: a missed gold relation has the same label and head, but another tail.
    - `other`: none of the above.
    """
    gold_pairs = {triple.pair_key for triple in gold}
    missed_heads, missed_tails = set(), set()
    for triple in gold - predicted:
        for head, tail in triple.orientations:
            missed_heads.add((triple.record_index, triple.label, head))
            missed_tails.add((triple.record_index, triple.label, tail))

    def classify_error(triple: Triple) -> str:
        if triple.pair_key in gold_pairs:
            return "category"
        if (triple.record_index, triple.label, triple.tail) in missed_tails:
            return "head"
        if (triple.record_index, triple.label, triple.head) in missed_heads:
            return "tail"
        return "other"

    return {triple: classify_error(triple) for triple in predicted - gold}


def count_errors(gold: Set[Triple], predicted: Set[Triple]) -> dict[str, int]:
    """Count the false positives of each kind in `ERROR_KINDS`."""
    counts = Counter(classify_errors(gold, predicted).values())
    return {kind: counts[kind] for kind in ERROR_KINDS}


def build_confusion_matrix(gold: Set[Triple], predicted: Set[Triple]) -> dict[str, dict[str, int]]:
    """Count mention pairs by gold label, then by predicted label, omitting true negatives."""
    counts = Counter((triple.directed_label, triple.directed_label) for triple in gold & predicted)
    false_negatives = _group_labels_by_pair(gold - predicted)
    false_positives = _group_labels_by_pair(predicted - gold)
    for pair in false_negatives.keys() | false_positives.keys():
        counts.update(
            zip_longest(false_negatives[pair], false_positives[pair], fillvalue=NO_RELATION)
        )
    matrix: dict[str, dict[str, int]] = {}
    for (gold_label, predicted_label), count in sorted(counts.items()):
        matrix.setdefault(gold_label, {})[predicted_label] = count
    return matrix


def _group_labels_by_pair(triples: Iterable[Triple]) -> defaultdict[PairKey, list[str]]:
    labels_by_pair = defaultdict(list)
    for triple in sorted(triples):
        labels_by_pair[triple.pair_key].append(triple.directed_label)
    return labels_by_pair
