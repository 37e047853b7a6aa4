"""The labels of the threat schema."""

THREAT_ENTITY_TYPES = (
    *("Actor", "Campaign", "Malware", "Tool", "Technique", "Vulnerability"),
    *("Product", "Organization", "Sector", "Location", "Time", "Indicator"),
)
THREAT_RELATIONS = (
    *("uses", "delivers", "variant-of", "targets", "exploits", "affects", "attributed-to"),
    *("originates-from", "located-in", "active-in", "indicates", "alias-of", "related-to"),
)
