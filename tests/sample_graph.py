"""A graph with every entity type, indicator kind and role, which needs no model or galaxy."""

from dataclasses import replace

from tests.reports import build_analysis, make_report
from threatweave.models.data.records import Span
from threatweave.serve.graph.entity_linking import EntityLinker, KnownEntity
from threatweave.serve.graph.types import DocumentSpan, Edge, Evidence, Node, ReportMetadata

MD5 = "0123456789abcdef0123456789abcdef"
_LINES = (
    "{a:Actor APT28} (aka {b:Actor Case 4411}) of {c:Location Russia} used {d:Tool Mimikatz} "
    "against {e:Sector banks} in {f:Location Poland}, {g:Location Europe}, in {h:Time 2021}. => "
    "a alias-of b; a originates-from c; a uses d; a targets e,f; f located-in g; a active-in h",
    "{a:Tool Mimikatz} read {b:Technique LSASS Memory}. => a uses b",
    "{a:Actor Heron} ran {b:Campaign Operation Reed} with {c:Malware Glimmer} against "
    "{d:Organization Northgate}. => b attributed-to a; a uses c; b targets d",
    "{a:Malware Glimmer} exploits {b:Vulnerability CVE-2023-23397} in {c:Product Outlook}. "
    "=> a exploits b; b affects c",
)
_KNOWN_ENTITIES = (
    KnownEntity("mitre-attack", "G0007", "Actor", ["APT28"]),
    KnownEntity("mitre-attack", "S0002", "Tool", ["Mimikatz"]),
    KnownEntity("mitre-attack", "T1003.001", "Technique", ["LSASS Memory"]),
    KnownEntity("sector", "Bank", "Sector", ["Banking", "banks"]),
    KnownEntity("country", "RU", "Location", ["Russia"]),
    KnownEntity("country", "PL", "Location", ["Poland"]),
    KnownEntity("region", "europe", "Location", ["Europe"]),
)
_INDICATORS = (
    ("email", "soc@agency.example", "reference"),
    ("ipv4", "8.8.8.8", "benign"),
    ("ipv4", "203.0.113.0/25", "malicious"),
    ("url", "github.com/a/b", "malicious"),
    ("hash", MD5, "malicious"),
    ("file_name", "drop.exe", "malicious"),
    ("file_path", r"C:\ProgramData\glim\upd.exe", "malicious"),
    ("file_path", "/tmp/glim", "malicious"),
    ("registry_key", r"HKEY_CURRENT_USER\Software\Glim", "malicious"),
    ("mutex", r"Global\it's", "malicious"),
)


def build_sample_analysis():
    """Return the graph. Its first indicator has a port and an inferred `indicates` edge."""
    record = make_report(*_LINES)
    analysis = build_analysis(record, linker=EntityLinker(_KNOWN_ENTITIES))
    nodes = [
        replace(node, tactics=["credential-access"]) if node.type == "Technique" else node
        for node in analysis.nodes
    ]
    text, domain_id = record.text, len(nodes)
    for kind, value, role in (("domain", "bad.example", "malicious"), *_INDICATORS):
        mention = DocumentSpan(0, len(text), len(text) + len(value))
        port = 8443 if kind == "domain" else None
        nodes.append(Node(len(nodes), "Indicator", value, [], None, 1, [mention], kind, role, port))
        text += f"{value}\n"
    heron = next(node for node in nodes if node.name == "Heron")
    head, tail = (Span(n.mentions[0].start, n.mentions[0].end) for n in (nodes[domain_id], heron))
    evidence = Evidence(0, head.start, head.end, None, 0.8, True, head, tail)
    return replace(
        analysis,
        documents=[replace(record, text=text)],
        nodes=nodes,
        edges=[*analysis.edges, Edge(domain_id, heron.id, "indicates", 0.8, True, [evidence])],
        metadata=[ReportMetadata("Heron returns", "2024-05-06", "Example CERT")],
    )
