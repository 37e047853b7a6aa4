"""The entity graph, which is the input of every output format."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

from threatweave.models.data.records import Record, Span, TlpLevel

# What a report says of an indicator. Only a malicious one may be used for detection or blocking.
IndicatorRole = Literal["malicious", "benign", "reference"]

# Every edge quotes its evidence, so unbounded quotes would make the output quadratic in size.
MAX_QUOTE_CHARACTERS = 600


@dataclass(frozen=True)
class EntityLink:
    """The knowledge-base entry that a name refers to."""

    source: str  # mitre-attack, threat-actor, country, region, sector or user
    id: str
    name: str  # the canonical name
    type: str
    matched: str  # the name or alias that matched


@dataclass(frozen=True)
class DocumentSpan:
    """A half-open character range in one of the analyzed documents."""

    document: int  # an index into `Analysis.documents`
    start: int
    end: int


@dataclass(frozen=True)
class Node:
    """An entity and all of its mentions."""

    id: int
    type: str
    name: str
    aliases: list[str]
    link: EntityLink | None
    score: float
    mentions: list[DocumentSpan]
    # For an indicator, whose `name` is refanged: url, email, domain, ipv4, ipv6, hash, file_name,
    # file_path, registry_key or mutex. The name of an address range is in CIDR notation.
    kind: str | None = None
    role: IndicatorRole | None = None  # None unless the node is an indicator
    port: int | None = None  # the first port that is given with a host; a URL's is also in `name`
    # For an ATT&CK technique, the short names of its tactics, such as "credential-access".
    tactics: list[str] = field(default_factory=list)
    accepted: bool = False  # whether a reviewer confirmed, corrected or added it


@dataclass(frozen=True)
class Evidence(DocumentSpan):
    """The sentence that supports an edge, with the spans of its two mentions."""

    page: int | None
    score: float
    inferred: bool
    head: Span
    tail: Span


@dataclass(frozen=True)
class Edge:
    """A relation between the nodes whose ids are `head` and `tail`."""

    head: int
    tail: int
    type: str
    score: float
    inferred: bool
    evidence: list[Evidence]  # stated before inferred, then by descending score
    accepted: bool = False  # whether a reviewer confirmed, corrected or added it

    @classmethod
    def from_evidence(cls, head: int, tail: int, label: str, evidence: list[Evidence]) -> Self:
        """Create an edge that takes `score` and `inferred` from the best item of `evidence`."""
        evidence = sorted(evidence, key=lambda item: (item.inferred, -item.score))
        return cls(head, tail, label, evidence[0].score, evidence[0].inferred, evidence)


@dataclass(frozen=True)
class ReportMetadata:
    """What a report states about itself. None means unknown."""

    title: str | None = None
    published: str | None = None  # YYYY-MM-DD
    publisher: str | None = None


@dataclass(frozen=True)
class Analysis:
    """The records of one or more reports, and the graph built from them."""

    model: str
    documents: list[Record]
    nodes: list[Node]
    edges: list[Edge]
    tlp: TlpLevel | None = None  # the strictest marking of any document
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    metadata: list[ReportMetadata] = field(default_factory=list)  # one per document, or empty
    review: list[str] = field(default_factory=list)  # a description of each review action
    # The filters that have been applied.
    min_score: float = 0.0
    stated_only: bool = False

    def get_metadata(self, document_index: int) -> ReportMetadata:
        """Return the title, date and publisher of a document."""
        return self.metadata[document_index] if self.metadata else ReportMetadata()

    def get_name(self) -> str:
        """Return the first report's file name without its suffix, or its title."""
        record_id = self.documents[0].id if self.documents else None
        name = PurePath(record_id).stem if record_id else self.get_metadata(0).title or "report"
        other_count = len(self.documents) - 1
        return f"{name} and {other_count} more" if other_count > 0 else name

    def get_connected_ids(self) -> set[int]:
        """Return the ids of the nodes that have an edge."""
        return {node_id for edge in self.edges for node_id in (edge.head, edge.tail)}

    def get_quote(self, span: DocumentSpan) -> str:
        """Return the text of `span` with its whitespace collapsed.

        Above `MAX_QUOTE_CHARACTERS`, only the text around the evidence's two mentions, or the start
        of any other span, is returned. An ellipsis marks each omission.
        """
        text = self.documents[span.document].text
        parts, offset = [], span.start
        for start, end in _select_excerpts(span):
            parts += [" … " if start > offset else "", text[max(start, offset) : end]]
            offset = max(end, offset)
        parts.append(" … " if offset < span.end else "")
        return " ".join("".join(parts).split())

    def describe_provenance(self) -> str:
        """Return sentences that name the model, and state the review and the filters."""
        review_state = (
            f"then reviewed ({len(self.review)} actions)" if self.review else "unreviewed"
        )
        sentences = [f"Extracted by the model {self.model}, {review_state}."]
        if self.min_score:
            sentences.append(f"Scores below {self.min_score:g} are omitted.")
        if self.stated_only:
            sentences.append("Inferred edges are omitted.")
        return " ".join([*sentences, *self.notes, *self.errors])

    def filter_by_score(self, min_score: float) -> Self:
        """Return a copy without the relations, edges and isolated nodes below `min_score`."""
        edges = [edge for edge in self.edges if edge.score >= min_score]
        connected_ids = {node_id for edge in edges for node_id in (edge.head, edge.tail)}
        nodes = [node for node in self.nodes if node.score >= min_score or node.id in connected_ids]
        documents = [record.filter_relations(min_score) for record in self.documents]
        min_score = max(min_score, self.min_score)
        return replace(self, documents=documents, nodes=nodes, edges=edges, min_score=min_score)

    def to_json(self) -> dict[str, Any]:
        """Return the JSON-serializable form that `--format graph` writes."""
        documents = [record.to_json() for record in self.documents]
        return asdict(replace(self, documents=[])) | {"documents": documents}


def _select_excerpts(span: DocumentSpan) -> list[tuple[int, int]]:
    """Return sorted ranges in `span` whose total length is at most `MAX_QUOTE_CHARACTERS`."""
    if span.end - span.start <= MAX_QUOTE_CHARACTERS:
        return [(span.start, span.end)]
    mentions = (span.head, span.tail) if isinstance(span, Evidence) else ()
    anchors = sorted(item.start for item in mentions if span.start <= item.start < span.end)
    anchors = anchors or [span.start]
    length = MAX_QUOTE_CHARACTERS // len(anchors)
    starts = [max(span.start, anchor - length // 2) for anchor in anchors]
    return [(start, min(start + length, span.end)) for start in starts]
