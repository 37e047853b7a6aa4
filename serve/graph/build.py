"""Merge entity mentions into nodes, and relations into edges."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from threatweave.models.data.records import Entity, Record, Span
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.models.text.indicators import INDICATOR_TYPE, PatternMatch, find_pattern_matches
from threatweave.models.text.words import normalize_text
from threatweave.serve.documents.tlp import TLP_MARKING
from threatweave.serve.graph.entity_linking import (
    EntityLinker,
    NameKey,
    make_name_key,
    normalize_name,
    normalize_type,
)
from threatweave.serve.graph.indicators.nodes import apply_roles
from threatweave.serve.graph.name_support import find_unsupported_mentions
from threatweave.serve.graph.types import DocumentSpan, Edge, EntityLink, Evidence, Node

ALIAS_RELATION = "alias-of"
# An incorrect merge corrupts two nodes, so an alias below this score remains an edge.
MIN_ALIAS_MERGE_SCORE = 0.7


class Claim(NamedTuple):
    """A relation between two entities of one document."""

    head: Entity
    tail: Entity
    type: str
    evidence: Evidence


class _NamedMention(NamedTuple):
    """An entity mention that is eligible for a node."""

    document_index: int
    entity: Entity
    name: str
    indicator_kind: str | None


@dataclass(eq=False)
class _MentionCluster:
    """The mentions of one entity, as an element of a union-find structure."""

    link: EntityLink | None
    indicator_kind: str | None
    mentions: list[_NamedMention] = field(default_factory=list)
    parent: _MentionCluster | None = None

    def find_root(self) -> _MentionCluster:
        """Return the cluster that this one has been merged into, or itself."""
        cluster = self
        while cluster.parent:
            cluster = cluster.parent
        return cluster


class _ClusteredClaim(NamedTuple):
    """A claim with the clusters of its head and tail."""

    head: _MentionCluster
    tail: _MentionCluster
    claim: Claim


def get_claims(records: Sequence[Record]) -> list[Claim]:
    """Return a claim for each stated and each inferred relation in `records`."""
    claims = []
    for document_index, record in enumerate(records):
        inferred_relations = record.inferred_relations or ()
        for position, relation in enumerate(record.relations + inferred_relations):
            head, tail = record.entities[relation.head], record.entities[relation.tail]
            sentence = relation.evidence or Span(0, len(record.text))
            evidence = Evidence(
                document=document_index,
                start=sentence.start,
                end=sentence.end,
                page=sentence.page,
                score=relation.score or 1.0,
                inferred=position >= len(record.relations),
                head=Span(head.start, head.end),
                tail=Span(tail.start, tail.end),
            )
            claims.append(Claim(head, tail, relation.type, evidence))
    return claims


def build_graph(
    records: Sequence[Record],
    claims: Sequence[Claim],
    linker: EntityLinker,
    symmetric_labels: Collection[str],
) -> tuple[list[Node], list[Edge]]:
    """Return the nodes for the entities of `records`, and the edges for `claims` between them."""
    pattern_matches = [list(find_pattern_matches(record.text)) for record in records]
    mentions: list[_NamedMention] = []
    for document_index, record in enumerate(records):
        unsupported = find_unsupported_mentions(record)
        mentions += [
            mention
            for mention in _iter_named_mentions(
                document_index, record, pattern_matches[document_index]
            )
            if mention.entity not in unsupported
            or linker.find_link(mention.entity.type, mention.name)
        ]
    clusters = _cluster_by_name(mentions, linker)

    clustered_claims = []
    for claim in claims:
        document_index = claim.evidence.document
        head = clusters.get((document_index, claim.head))
        tail = clusters.get((document_index, claim.tail))
        if head and tail:
            clustered_claims.append(_ClusteredClaim(head, tail, claim))
    _merge_aliases(clustered_claims)

    roots = dict.fromkeys(cluster.find_root() for cluster in clusters.values())
    node_ids = {root: node_id for node_id, root in enumerate(roots)}
    nodes = [_build_node(node_id, root) for root, node_id in node_ids.items()]
    edges = _build_edges(clustered_claims, node_ids, symmetric_labels)
    return apply_roles((nodes, edges), records, pattern_matches)


def _iter_named_mentions(
    document_index: int, record: Record, matches: Sequence[PatternMatch]
) -> Iterator[_NamedMention]:
    matches_by_span = {(match.start, match.end): match for match in matches}
    tlp_offsets: set[int] = set()
    for marking in TLP_MARKING.finditer(record.text):
        tlp_offsets.update(range(*marking.span()))
    for entity in record.entities:
        match = matches_by_span.get((entity.start, entity.end))
        if match and match.entity_type == entity.type:
            indicator_kind = match.kind if entity.type == INDICATOR_TYPE else None
            yield _NamedMention(document_index, entity, match.value, indicator_kind)
        # A predicted indicator that matches no pattern is a file name or a version number.
        elif entity.type != INDICATOR_TYPE and entity.start not in tlp_offsets:
            name = normalize_text(record.text[entity.start : entity.end])
            yield _NamedMention(document_index, entity, name, indicator_kind=None)


def _cluster_by_name(
    mentions: Sequence[_NamedMention], linker: EntityLinker
) -> dict[tuple[int, Entity], _MentionCluster]:
    """Return the cluster of each `(document_index, entity)`, grouping by link or by name."""
    type_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for mention in mentions:
        type_counts[normalize_name(mention.name)][mention.entity.type] += 1
    clusters_by_key: dict[NameKey, _MentionCluster] = {}
    clusters = {}
    for mention in mentions:
        link, key = None, (INDICATOR_TYPE, mention.name)
        if mention.indicator_kind is None:
            entity_type = _resolve_type(mention, type_counts[normalize_name(mention.name)], linker)
            link = linker.find_link(entity_type, mention.name)
            key = (link.source, link.id) if link else make_name_key(entity_type, mention.name)
        cluster = clusters_by_key.setdefault(key, _MentionCluster(link, mention.indicator_kind))
        cluster.mentions.append(mention)
        clusters[mention.document_index, mention.entity] = cluster
    return clusters


def _resolve_type(mention: _NamedMention, type_counts: Counter[str], linker: EntityLinker) -> str:
    """Return the name's dominant type, unless the name is known under the predicted type."""
    predicted_type = mention.entity.type
    majority_type, majority_count = type_counts.most_common(1)[0]
    # One name is rarely two threats, so any majority decides between threat types.
    is_dominant = majority_count >= 2 * type_counts[predicted_type] or (
        majority_type in THREAT_TYPES and predicted_type in THREAT_TYPES
    )
    if not is_dominant or majority_type == INDICATOR_TYPE:
        return predicted_type
    return predicted_type if linker.find_link(predicted_type, mention.name) else majority_type


def _merge_aliases(clustered_claims: Sequence[_ClusteredClaim]) -> None:
    """Merge the clusters that a confident alias claim connects, highest score first."""
    for head, tail, claim in sorted(clustered_claims, key=lambda item: -item.claim.evidence.score):
        if (
            claim.type == ALIAS_RELATION
            and normalize_type(claim.head.type) == normalize_type(claim.tail.type)
            and claim.evidence.score >= MIN_ALIAS_MERGE_SCORE
        ):
            _merge_clusters(head.find_root(), tail.find_root())


def _merge_clusters(first: _MentionCluster, second: _MentionCluster) -> None:
    """Merge two root clusters, unless they are indicators or link to different entities."""
    if first is second or first.indicator_kind or (first.link and second.link):
        return
    larger, smaller = sorted((first, second), key=lambda cluster: -len(cluster.mentions))
    larger.link = larger.link or smaller.link
    larger.mentions += smaller.mentions
    smaller.parent = larger


def _build_node(node_id: int, cluster: _MentionCluster) -> Node:
    mentions = sorted(
        cluster.mentions, key=lambda mention: (mention.document_index, mention.entity.start)
    )
    entity_type, _ = Counter(mention.entity.type for mention in mentions).most_common(1)[0]
    name_counts = Counter(mention.name for mention in mentions)
    spellings = [spelling for spelling, _ in name_counts.most_common()]
    if link := cluster.link:
        entity_type = link.type
        spellings = [link.name, *(spelling for spelling in spellings if spelling != link.id)]
    distinct_spellings: dict[NameKey, str] = {}
    for spelling in spellings:
        distinct_spellings.setdefault(make_name_key(entity_type, spelling), spelling)
    name, *aliases = distinct_spellings.values()
    return Node(
        id=node_id,
        type=entity_type,
        name=name,
        aliases=aliases,
        link=link,
        score=max(mention.entity.score or 1.0 for mention in mentions),
        mentions=[
            DocumentSpan(mention.document_index, mention.entity.start, mention.entity.end)
            for mention in mentions
        ],
        kind=cluster.indicator_kind,
    )


def _build_edges(
    clustered_claims: Sequence[_ClusteredClaim],
    node_ids: dict[_MentionCluster, int],
    symmetric_labels: Collection[str],
) -> list[Edge]:
    evidence_by_edge: dict[tuple[int, int, str], list[Evidence]] = defaultdict(list)
    for head, tail, claim in clustered_claims:
        head_id, tail_id = node_ids[head.find_root()], node_ids[tail.find_root()]
        if claim.type in symmetric_labels:
            head_id, tail_id = sorted((head_id, tail_id))
        if head_id != tail_id:
            evidence_by_edge[head_id, tail_id, claim.type].append(claim.evidence)
    return [Edge.from_evidence(*key, evidence) for key, evidence in evidence_by_edge.items()]
