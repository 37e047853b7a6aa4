"""An ATT&CK Navigator layer of the graph's techniques, with their evidence as comments."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from threatweave.models.data.attack import get_parent_id
from threatweave.models.data.records import Span
from threatweave.models.text.sentences import split_sentences
from threatweave.serve.graph.types import Analysis, DocumentSpan

_ENTERPRISE_ID_PATTERN = re.compile(r"T1\d{3}(\.\d{3})?")


def render_navigator_layer(analysis: Analysis) -> str:
    """Return a layer in format 4.5, whose scores are the nodes' scores in percent."""
    sentences = [split_sentences(record.text) for record in analysis.documents]
    entries: dict[str, dict[str, Any]] = {}
    for node in analysis.nodes:
        technique_id = node.link.id if node.link else node.name
        if node.type != "Technique" or not _ENTERPRISE_ID_PATTERN.fullmatch(technique_id):
            continue
        quotes = (
            _quote_sentence(analysis, span, sentences[span.document]) for span in node.mentions
        )
        entry = entries.setdefault(technique_id, {"techniqueID": technique_id})
        entry |= {"score": round(100 * node.score), "comment": "\n\n".join(dict.fromkeys(quotes))}
        # Navigator hides a sub-technique until its parent is expanded.
        if (parent_id := get_parent_id(technique_id)) != technique_id:
            entries.setdefault(parent_id, {"techniqueID": parent_id})["showSubtechniques"] = True
    report_names = ", ".join(record.id for record in analysis.documents if record.id)
    marking = f"TLP:{analysis.tlp} " if analysis.tlp else ""
    title = report_names if len(analysis.documents) == 1 else f"{len(analysis.documents)} reports"
    layer = {
        "name": marking + (title or "Report"),
        "description": f"{marking}Techniques in {report_names or 'a text'}. "
        + analysis.describe_provenance(),
        "domain": "enterprise-attack",
        "versions": {"layer": "4.5", "navigator": "5.0.0"},
        "gradient": {"colors": ["#fff5ebff", "#fd8d3cff"], "minValue": 0, "maxValue": 100},
        "techniques": [entries[technique_id] for technique_id in sorted(entries)],
    }
    return json.dumps(layer) + "\n"


def _quote_sentence(analysis: Analysis, mention: DocumentSpan, sentences: Sequence[Span]) -> str:
    """Quote the sentences that `mention` overlaps, and name the report if there are several."""
    first_index = bisect_right(sentences, mention.start, key=lambda sentence: sentence.end)
    end_index = bisect_left(sentences, mention.end, key=lambda sentence: sentence.start)
    spans = [Span(mention.start, mention.end), *sentences[first_index:end_index]]
    start, end = min(span.start for span in spans), max(span.end for span in spans)
    quote = analysis.get_quote(DocumentSpan(mention.document, start, end))
    report_name = analysis.documents[mention.document].id
    return f"{report_name}: {quote}" if report_name and len(analysis.documents) > 1 else quote
