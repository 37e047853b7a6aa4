"""Decide whether each indicator is malicious, benign or a reference."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from threatweave.models.data.records import Record
from threatweave.models.text.host_artifacts import HOST_ARTIFACT_KINDS
from threatweave.models.text.indicators import PatternMatch, get_url_host
from threatweave.serve.graph.indicators.context import ContextIndex, MentionContext
from threatweave.serve.graph.indicators.system_artifacts import is_system_artifact
from threatweave.serve.graph.indicators.warning_lists import (
    Listing,
    is_benign_hash,
    is_lookup_service,
    is_security_publisher,
    look_up_host,
)
from threatweave.serve.graph.types import IndicatorRole

INDICATES_RELATION = "indicates"

_ROLES_BY_PRECEDENCE: tuple[IndicatorRole, ...] = ("malicious", "benign", "reference")
# Whether malware creates a file or key, or only accesses one that exists. The last verb decides.
_ACTION_PATTERN = re.compile(
    r"(?i)\b(?:(?P<implant>drop(?:s|ped|ping)?|cop(?:y|ies|ied) itself|malicious|payload|loader"
    r"|dropper|backdoor|implant|attachment|ransom note|web ?shell)"
    r"|(?P<creation>(?:creat|sav|writ|renam|stor)(?:es?|ed|ing)|written"
    r"|wrote|(?:install|download|deploy|add)(?:s|ed|ing)?|sets?)"
    r"|(?:search|check|look|read|steal|collect|open|kill|inject|load|import|call|access|target|skip"
    r"|avoid|monitor|exploit)(?:s|es|ed|ing)?|(?:terminat|abus|us|leverag|incorporat|exclud|delet|enumerat|modif|quer"
    r"|disabl)(?:es?|ed|ing|y|ies|ied)|via|from|with|by|process(?:es)?|default)\b"
)
_MAX_ACTION_DISTANCE = 80
# Tables of techniques and commands also name files, most of which are the victim's.
_ARTIFACT_LIST_PATTERN = re.compile(
    r"(?i)\b(?:iocs?|indicators|malicious|payloads?|dropped|drops|created|creates|file ?names?"
    r"|hash(?:es)?|md5|sha-?\d+|artifacts|persistence)\b"
)
# A malicious mailbox does not make its provider or its organization malicious.
_MAIL_DOMAIN_PATTERN = re.compile(r"(?i)(?:@|\b(?:e-?mail addresses|mailboxes)\b.{0,30} at the )$")
# Being written or downloaded does not make such a file an indicator.
_DATA_FILE_PATTERN = re.compile(
    r"(?i)\.(?:json|xml|log|conf|txt|pdf|html?|png|jpe?g|gif)$|/[^./]*$"
)


def assign_roles(
    record: Record, matches: Sequence[PatternMatch], other_matches: Sequence[PatternMatch] = ()
) -> dict[str, IndicatorRole]:
    """Return the role of each value in `matches`. `other_matches` are the record's other ones."""
    if not matches:
        return {}
    index = ContextIndex(record, [*matches, *other_matches])
    is_defanging_report = any(match.is_defanged for match in matches)
    mention_roles: dict[str, list[IndicatorRole]] = defaultdict(list)
    cleared_values, listed_values = set(), set()
    indicating_offsets = {
        record.entities[relation.head].start
        for relation in record.relations
        if relation.type == INDICATES_RELATION
    }
    for match in matches:
        context = index.get_context(match)
        if context.sentence_role is None and match.start in indicating_offsets:
            context = replace(context, sentence_role="malicious")
        role = _classify_mention(match, context, is_defanging_report)
        mention_roles[match.value].append(role)
        if context.sentence_role == "benign":
            cleared_values.add(match.value)
        elif role == context.section_role == "malicious" and context.is_list_entry:
            listed_values.add(match.value)
    # A statement that a value is benign outweighs its other mentions, except in an indicator list.
    cleared_values -= listed_values
    return {
        value: "benign" if value in cleared_values else merge_roles(roles)
        for value, roles in mention_roles.items()
    }


def merge_roles(roles: Sequence[IndicatorRole]) -> IndicatorRole:
    """Return the role of a value whose mentions or reports give it `roles`."""
    return min(roles, key=_ROLES_BY_PRECEDENCE.index)


def _classify_mention(
    match: PatternMatch, context: MentionContext, is_defanging_report: bool
) -> IndicatorRole:
    is_listed_as_benign = context.is_list_entry and context.section_role == "benign"
    if context.sentence_role == "benign" or (is_listed_as_benign and not context.sentence_role):
        return "benign"
    if match.kind in HOST_ARTIFACT_KINDS:
        return "malicious" if _is_malicious_artifact(match, context) else "benign"
    if match.kind == "hash":
        return "benign" if is_benign_hash(match.value) else "malicious"
    if not match.is_defanged and _is_reference(match, context, is_defanging_report):
        return "reference"

    listing = _look_up_value(match)
    is_mail_domain = match.kind == "domain" and _MAIL_DOMAIN_PATTERN.search(context.prefix)
    if listing is Listing.BENIGN or is_mail_domain:
        return "benign"
    is_listed = context.is_list_entry and context.section_role == "malicious"
    is_accused = context.sentence_role == "malicious"
    if listing is Listing.LIKELY_BENIGN:
        # Attackers use paths on shared services, and addresses that are also open resolvers.
        is_defanged_url = match.is_defanged and match.kind == "url"
        is_stated = is_accused and (match.is_defanged or match.kind in ("ipv4", "ipv6"))
        is_malicious = is_listed or is_defanged_url or is_stated
    else:
        # In a report that defangs nothing, the absence of defanging is no evidence.
        is_data = context.is_list_entry or context.section_role == "malicious"
        is_plain_entry = match.kind == "domain" and is_data and not is_defanging_report
        is_stated = is_listed or is_accused or match.is_defanged
        is_malicious = is_stated or is_plain_entry or _is_anonymous_host(_get_host(match))
    if is_malicious:
        return "malicious"
    return "reference" if match.kind in ("url", "email") else "benign"


def _is_anonymous_host(host: str) -> bool:
    """Return whether `host` is an address or an onion service, which reports do not cite."""
    return host.endswith(".onion") or bool(re.fullmatch(r"[\d./]+|.*:.*", host))


def _get_host(match: PatternMatch) -> str:
    return get_url_host(match.value) if match.kind == "url" else match.value.rpartition("@")[2]


def _look_up_value(match: PatternMatch) -> Listing:
    """Look up a network indicator. A shared service's mailboxes and paths may be malicious."""
    if match.kind == "email":
        return Listing.UNLISTED
    host = _get_host(match)
    listing = look_up_host(host)
    if match.kind != "url" or listing is not Listing.BENIGN:
        return listing
    has_path = bool(match.value.split("://", maxsplit=1)[-1].partition("/")[2])
    is_public_name = bool(re.search(r"\.[a-z]", host))
    is_shared = has_path and is_public_name and not is_lookup_service(host)
    return Listing.LIKELY_BENIGN if is_shared else Listing.BENIGN


def _is_reference(match: PatternMatch, context: MentionContext, is_defanging_report: bool) -> bool:
    """Return whether `match`, which is not defanged, is a source or a contact."""
    host = _get_host(match)
    if _is_anonymous_host(host):
        return False
    if "reference" in (context.sentence_role, context.section_role):
        return True
    if match.kind == "domain":
        return (
            is_security_publisher(match.value) and look_up_host(match.value) is not Listing.BENIGN
        )
    is_listed = context.is_list_entry and context.section_role == "malicious"
    if is_defanging_report:  # authors may forget to defang an entry, or not defang mailboxes
        is_popular_page = match.kind == "url" and look_up_host(host) is not Listing.UNLISTED
        if not is_listed or is_popular_page:
            return True
    return is_security_publisher(host)


def _is_malicious_artifact(match: PatternMatch, context: MentionContext) -> bool:
    if is_system_artifact(match.kind, match.value):
        return False
    if match.kind == "mutex":
        return True
    if actions := list(_ACTION_PATTERN.finditer(context.prefix[-_MAX_ACTION_DISTANCE:])):
        is_created = actions[-1]["creation"] and not _DATA_FILE_PATTERN.search(match.value)
        return bool(actions[-1]["implant"] or is_created)
    is_listed = context.is_list_entry and context.section_role == "malicious"
    return is_listed and bool(_ARTIFACT_LIST_PATTERN.search(context.introduction))
