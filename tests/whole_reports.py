"""Model-written whole reports, which are small enough for the tiny encoder to memorize."""

from dataclasses import replace

from threatweave.models.data.records import Relation
from threatweave.models.text.structure import Outline
from threatweave.platform.datasets.formats.inline import parse_line


def build_report(markup, *inferred):
    """Return a record with `inferred` relations, each as (head index, label, tail index)."""
    record = parse_line(markup)
    outline = Outline(record.text)
    relations = []
    for head, label, tail in inferred:
        offset = record.entities[max(head, tail)].start
        sentence = outline.sentences[outline.get_sentence_index(offset)]
        relations.append(Relation(head, tail, label, evidence=sentence))
    return replace(record, inferred_relations=tuple(relations))


REPORTS = [
    build_report(
        "{a:Actor Turla} used {b:Malware Kazuar}. They ran {c:Tool Mimikatz} again. => a uses b",
        (0, "uses", 2),
    ),
    build_report(
        "{a:Actor FIN7} hit:\n- {b:Sector banks}\n- {c:Sector banks}",
        (0, "targets", 1),
        (0, "targets", 2),
    ),
    build_report("{a:Actor APT41} is known. Nothing touched {b:Tool PsExec}."),
    build_report(
        "{a:Indicator 192.0.2.9} is {b:Malware PlugX}. => a indicates b",
    ),
    build_report(
        "{a:Malware PlugX} known\n\n{b:Indicator 192.0.2.1}\n\n{c:Indicator 192.0.2.2}",
        (1, "indicates", 0),
        (2, "indicates", 0),
    ),
    build_report(
        "{a:Vulnerability CVE-2020-0001} and {b:Technique T1566} are known.",
    ),
    build_report("{a:Actor APT28} hit {b:Sector banks}. => a targets b"),
]
