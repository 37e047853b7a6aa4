"""Denials and advice, generated from model-written templates and labelled `NOT_IN_USE`."""

import random
import re
from collections.abc import Iterable, Sequence

from threatweave.models.data.attack import NOT_IN_USE, Technique
from threatweave.models.data.records import Record
from threatweave.platform.datasets.builtin.techniques.attack import build_example

_DENIAL_FRACTION = 0.1
# The first pattern that matches negates the sentence's verb with one of its replacements.
_VERB_NEGATIONS = {
    r" (?:has |have )?used ": (
        " did not use ",
        " didn't use ",
        " never used ",
        " has not used ",
        " was not observed using ",
        " does not appear to have used ",
    ),
    r" uses ": (" does not use ", " doesn't use ", " no longer uses ", " never uses "),
    r" can ": (" cannot ", " does not ", " did not ", " is unable to ", " lacks the ability to "),
    r" has (?=\w+ed )": (" has not ", " never ", " has not been seen to have "),
}
# Each denial has an affirmative counterpart, so that only the negation separates the two classes.
_CLAUSE_TEMPLATES = (
    ("We found no evidence that {}", "We found evidence that {}"),
    ("There is no indication that {}", "There are indications that {}"),
    ("Investigators saw no sign that {}", "Investigators saw signs that {}"),
    ("Nothing in the logs suggests that {}", "The logs suggest that {}"),
    ("The analysts did not observe that {}", "The analysts observed that {}"),
    ("We do not believe that {}", "We believe that {}"),
)
_NAME_TEMPLATES = (
    "To defend against {}, apply updates and restrict administrative privileges.",
    "Organizations should monitor their networks for {}.",
    "We recommend that defenders alert on {}.",
    "Enable multifactor authentication to reduce the risk of {}.",
    "Train employees to recognize and report {}.",
    "Administrators are advised to block {} wherever possible.",
    "Our platform protects customers from {} and other advanced threats.",
    "Request a demo to see how our product stops {}.",
    "No {} was observed during the intrusion.",
    "The investigation found no evidence of {}.",
    "The actors did not attempt {}.",
    "We have not seen any {} in this campaign.",
)


def generate_denials(procedures: Sequence[Record]) -> list[Record]:
    """Negate a fixed sample of `procedures`, and add affirmative counterparts."""
    rng = random.Random(0)
    records = []
    for procedure in rng.sample(procedures, round(_DENIAL_FRACTION * len(procedures))):
        negated = _negate_verb(procedure.text, rng)
        if negated and rng.random() < 2 / 3:
            records.append(build_example(negated, NOT_IN_USE))
            continue
        denial, affirmation = rng.choice(_CLAUSE_TEMPLATES)
        records.append(build_example(denial.format(procedure.text), NOT_IN_USE))
        label = procedure.entities[0].type
        records.append(build_example(affirmation.format(procedure.text), label))
    return records


def generate_advice(techniques: Iterable[Technique]) -> list[Record]:
    """Put each technique's name in one sentence of advice, marketing or denial."""
    rng = random.Random(0)
    return [
        build_example(rng.choice(_NAME_TEMPLATES).format(technique.name.lower()), NOT_IN_USE)
        for technique in techniques
    ]


def _negate_verb(text: str, rng: random.Random) -> str | None:
    """Negate a verb that closely follows the subject, or return None if there is none."""
    for pattern, replacements in _VERB_NEGATIONS.items():
        if match := re.match(rf"(\S+(?: \S+){{0,2}}?){pattern}", text):
            return match[1] + rng.choice(replacements) + text[match.end() :]
    return None
