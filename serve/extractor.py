"""The inference API shared by Python callers, the command line and the HTTP service."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Self

from threatweave.models.base.predictor import Predictor
from threatweave.models.classifiers.pairs import PairScorer
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record, Relation
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.joint.document_decoding import find_name
from threatweave.models.metadata import read_metadata
from threatweave.models.serialization import load_model
from threatweave.models.text.indicators import INDICATOR_TYPE
from threatweave.serve.documents import Document
from threatweave.serve.documents.tlp import get_strictest_level, resolve_tlp
from threatweave.serve.explain.classification import classify_pair
from threatweave.serve.explain.lime import explain_pair
from threatweave.serve.graph.build import build_graph, get_claims
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.graph.ignore_list import IgnoreList
from threatweave.serve.graph.indicators.nodes import add_host_artifacts
from threatweave.serve.graph.substitution import infer_by_substitution
from threatweave.serve.graph.techniques import add_techniques
from threatweave.serve.graph.types import Analysis, ReportMetadata
from threatweave.serve.registry.resolver import ResolvedModel, log_model_summary, resolve_model
from threatweave.serve.registry.techniques import load_technique_classifier


class Extractor:
    """A loaded model that extracts, classifies and explains entities and relations."""

    def __init__(
        self,
        resolved_model: ResolvedModel,
        *,
        vote: bool = True,
        linker: EntityLinker | None = None,
        techniques: str | os.PathLike[str] | None = None,
        ignore_list: IgnoreList | None = None,
    ) -> None:
        self._linker = linker
        self._ignore_list = ignore_list or IgnoreList.load()
        self.name = resolved_model.name
        directory = resolved_model.directory
        self.metadata = read_metadata(directory)
        if self.metadata.family == EnsembleExtractor.family and not vote:
            directory /= self.metadata.members[0]  # skip loading Bert-Vote's two encoders
        self.model: Predictor = load_model(directory)
        if linker:
            linker.check_types(self.model.schema.entities)
        self._technique_classifier = (
            self.model
            if self.model.labels_sentences
            else load_technique_classifier(techniques, resolved_model.directory)
        )

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | None = None,
        *,
        vote: bool = True,
        aliases: str | os.PathLike[str] | None = None,
        techniques: str | os.PathLike[str] | None = None,
        ignore: Sequence[str] = (),
    ) -> Self:
        """Load a model.

        Args:
            model: A model directory or an MLflow `models:/` URI; None for the default model.
            vote: Whether an ensemble uses its Bert-Vote member.
            aliases: A YAML file of additional names for entity linking.
            techniques: The technique classifier of `analyse`: see `load_technique_classifier`.
            ignore: Names, domains, addresses and `@FILE`s of them to omit from results, in
                addition to those in the home directory's `ignore.txt`.
        """
        linker = EntityLinker.load(Path(aliases)) if aliases else None
        ignore_list = IgnoreList.load(ignore)
        resolved_model = log_model_summary(resolve_model(model))
        return cls(
            resolved_model, vote=vote, linker=linker, techniques=techniques, ignore_list=ignore_list
        )

    @property
    def infers_by_default(self) -> bool:
        """Whether the model predicts relations across sentences itself."""
        model = self.model.joint if isinstance(self.model, EnsembleExtractor) else self.model
        return getattr(model, "document_head", None) is not None

    def extract(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Return one JSON-serializable record per text, in order. Texts may have any length."""
        if isinstance(texts, str):
            raise TypeError("`texts` must be a list of texts, not a str: pass [text].")
        records = self.extract_records([Record(text=text) for text in texts])
        return [record.to_json() for record in records]

    def extract_records(
        self, records: Sequence[Record], *, infer: bool | None = None, subject: str | None = None
    ) -> list[Record]:
        """Return predictions for `records`, preserving their `id`, `document` and `tlp`.

        Args:
            records: The texts to extract from.
            infer: Whether to predict `inferred_relations`; None for `infers_by_default`.
            subject: The name of the threat that the texts are about, instead of the detected one.
                If a text lacks the name, a last line that states it is appended.
        """
        if subject is not None and not self.infers_by_default:
            raise UserError(
                f"subject={subject!r} needs a model trained on whole reports "
                f"with document_level=true, which {self.name} is not."
            )
        if not self.model.predicts_entities and not any(record.entities for record in records):
            raise UserError(
                f"{self.metadata.family} only classifies given mentions. To find them in text, "
                "use an hdim-jer, atgcn or extractor model."
            )
        predictions = self.model.predict([_prepare_input(record, subject) for record in records])
        if infer is False:
            predictions = [replace(record, inferred_relations=None) for record in predictions]
        elif infer and not self.infers_by_default:
            predictions = infer_by_substitution(predictions, self.model)
        return [self._ignore_list.filter_record(record) for record in predictions]

    def extract_documents(
        self,
        documents: Sequence[Document],
        *,
        infer: bool | None = None,
        subject: str | None = None,
    ) -> list[Record]:
        """Return one record per document, with page numbers in its evidence."""
        inputs = [
            Record(
                id=document.name or None,
                text=document.text,
                tlp=document.tlp,
                blocks=document.blocks,
            )
            for document in documents
        ]
        records = self.extract_records(inputs, infer=infer, subject=subject)
        return [
            add_page_numbers(record, document)
            for record, document in zip(records, documents, strict=True)
        ]

    def analyse(
        self,
        documents: Sequence[Document],
        *,
        infer: bool | None = None,
        subject: str | None = None,
        errors: Sequence[str] = (),
    ) -> Analysis:
        """Return one graph for all of `documents`.

        Args:
            documents: The reports to extract from.
            infer: Whether to add edges that cross sentences; None for `infers_by_default`.
            subject: The name of the threat that the reports are about: see `extract_records`.
            errors: Messages about reports that could not be read, to include in the result.
        """
        records = self.extract_documents(documents, infer=infer, subject=subject)
        return self.build_analysis(documents, records, errors)

    def build_analysis(
        self, documents: Sequence[Document], records: Sequence[Record], errors: Sequence[str] = ()
    ) -> Analysis:
        """Return the graph of `records`, which `extract_documents` returned for `documents`."""
        technique_records: Sequence[Record] = ()
        if self.model.labels_sentences:  # its entities are evidence sentences, not names
            technique_records = records
            records = [replace(record, entities=()) for record in records]
        elif self._technique_classifier:
            technique_records = self._technique_classifier.predict(records)
        claims = get_claims(records)
        self._linker = self._linker or EntityLinker.load()
        self._linker.check_types(self.model.schema.entities)
        nodes, edges = build_graph(records, claims, self._linker, self.model.schema.symmetric)
        if INDICATOR_TYPE in self.model.schema.entity_ids:
            nodes, edges = add_host_artifacts((nodes, edges), records, documents)
        # Outputs are shared with others, so they omit the user's local directories.
        is_registered = self.name.startswith("models:/")
        analysis = Analysis(
            model=self.name if is_registered else Path(self.name).resolve().name,
            documents=[
                replace(record, id=record.id and PurePath(record.id).name) for record in records
            ],
            nodes=nodes,
            edges=edges,
            tlp=get_strictest_level(record.tlp for record in records),
            notes=[note for document in documents for note in document.format_notes()],
            errors=list(errors),
            metadata=[
                ReportMetadata(document.title, document.published, document.publisher)
                for document in documents
            ],
        )
        if classifier := self._technique_classifier:
            catalog = classifier.schema.techniques
            analysis = add_techniques(analysis, documents, technique_records, catalog)
        return self._ignore_list.filter_analysis(analysis)

    def classify(self, record: Record) -> dict[str, Any]:
        """Return the relation between the record's two entities, e1 and e2."""
        return classify_pair(self._get_bert_vote(), record)

    def explain(self, record: Record, label: str | None = None) -> dict[str, Any]:
        """Return each word's LIME weight for the relation between the record's two entities."""
        scorer = self.model if isinstance(self.model, PairScorer) else self._get_bert_vote()
        return explain_pair(scorer, record, label)

    def get_info(self) -> dict[str, Any]:
        """Return the model's name, family, settings, training corpus and labels."""
        schema = self.model.schema
        return {
            "model": self.name,
            "family": self.metadata.family,
            "members": self.metadata.members,
            "settings": self.metadata.settings,
            "trained_on": self.metadata.trained_on.model_dump(),
            "labels": {"entities": schema.entities, "relations": list(schema.relation_ids)},
        }

    def _get_bert_vote(self) -> BertVote:
        model = self.model.vote if isinstance(self.model, EnsembleExtractor) else self.model
        if not isinstance(model, BertVote):
            raise UserError(
                f"{self.name} has no Bert-Vote. Train one with "
                f"`threatweave train bert-vote --data {self.metadata.trained_on.corpus}`."
            )
        return model


def _prepare_input(record: Record, subject: str | None) -> Record:
    """Resolve the TLP marking of `record`, and give its subject an offset in its text."""
    text, subject = record.text, " ".join((subject or record.subject or "").split())
    if subject and not find_name(subject, text):
        text += f"\n\nSubject: {subject}"
    return replace(record, text=text, tlp=resolve_tlp(text, record.tlp), subject=subject or None)


def add_page_numbers(record: Record, document: Document) -> Record:
    """Return `record` with the page of each relation's evidence set, if `document` has pages."""
    if not document.page_starts:
        return record

    def add_page(relation: Relation) -> Relation:
        span = relation.evidence
        return replace(relation, evidence=span and replace(span, page=document.page_at(span.start)))

    inferred_relations = record.inferred_relations
    return replace(
        record,
        relations=tuple(map(add_page, record.relations)),
        inferred_relations=inferred_relations and tuple(map(add_page, inferred_relations)),
    )
