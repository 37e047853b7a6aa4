"""Synthetic (model-written) training sentences and reports. They are not a source of facts."""

import json
from collections.abc import Sequence
from pathlib import Path

from threatweave.models.data.records import Record
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.platform.datasets.builtin import starter
from threatweave.platform.datasets.builtin.labelled_blocks import build_report_record
from threatweave.platform.datasets.builtin.threat_reports.documents import build_report_records
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import read_inline_directory


def select_synthetic_records(corpus: Corpus) -> list[Record]:
    """Return the bundled records that leak nothing from the dev and test splits of `corpus`.

    The result is empty unless the schema of `corpus` has every label that they use.
    """
    if corpus.synthetic_records is not None:
        return corpus.synthetic_records
    directories = Path(starter.__file__).parent, Path(__file__).parent
    candidates = [
        record for directory in directories for record in read_inline_directory(directory)
    ]
    for line in Path(__file__).with_name("reports.jsonl").read_bytes().splitlines():
        labels = json.loads(line)
        candidates.append(
            build_report_record(f"reports/{labels['document']}", labels["blocks"], labels)
        )
    entity_types = {entity.type for record in candidates for entity in record.entities}
    relation_types = {relation.type for record in candidates for relation in record.relations}
    schema = corpus.schema
    if entity_types - schema.entity_ids.keys() or relation_types - schema.relation_ids.keys():
        return []
    # `corpus` may be `starter`, or contain part of it.
    corpus_records = corpus.list_records()
    if corpus.name == "threat-reports":  # whose models are also scored on `threat-documents`
        corpus_records += build_report_records("dev") + build_report_records("test")
    corpus_texts = {record.text for record in corpus_records}
    # Some sentences describe real events, so exclude names that occur only in dev or test.
    train_names = _collect_threat_names(corpus.get_split("train"))
    held_out_names = _collect_threat_names(corpus_records) - train_names
    return [
        record
        for record in candidates
        if record.text not in corpus_texts and not _collect_threat_names([record]) & held_out_names
    ]


def _collect_threat_names(records: Sequence[Record]) -> set[str]:
    return {
        record.text[entity.start : entity.end].casefold()
        for record in records
        for entity in record.entities
        if entity.type in THREAT_TYPES
    }
