"""Model-written reports with technique labels, and a tiny classifier overfitted to them."""

from functools import cache

from tests.samples import build_untrained_model
from threatweave.models.data.attack import NOT_IN_USE, Technique
from threatweave.models.data.records import Entity, Record
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.training.trainer import Trainer

TECHNIQUES = (
    Technique(id="T1003", name="OS Credential Dumping", tactics=("credential-access",)),
    Technique(id="T1003.001", name="LSASS Memory", tactics=("credential-access",)),
    Technique(id="T1003.003", name="NTDS", tactics=("credential-access",)),
    Technique(id="T1078", name="Valid Accounts", tactics=("initial-access", "persistence")),
    Technique(
        id="T1685",
        name="Disable or Modify Tools",
        tactics=("defense-impairment",),
        revoked_ids=("T1562.001",),
    ),
)
LSASS = "It dumped LSASS memory."
NTDS = "It copied the NTDS database."
DUMPING = "They harvested password hashes."
ACCOUNTS = "The group logged in with stolen accounts."
ANTIVIRUS = "The loader switched off the antivirus."
DENIAL = "It never dumped LSASS memory."
NEUTRAL = "Turla ran Kazuar."
SENTENCE_LABELS = {
    LSASS: "T1003.001",
    NTDS: "T1003.003",
    DUMPING: "T1003",
    ACCOUNTS: "T1078",
    ANTIVIRUS: "T1562.001",
    DENIAL: NOT_IN_USE,
}


def build_report(*sentences, label_scope=None):
    """Return a record of `sentences`, labelled according to `SENTENCE_LABELS`."""
    text = " ".join(sentences)
    entities = tuple(
        Entity(text.index(sentence), text.index(sentence) + len(sentence), label)
        for sentence, label in SENTENCE_LABELS.items()
        if sentence in sentences
    )
    return Record(text=text, entities=entities, label_scope=label_scope)


REPORTS = [
    build_report(NEUTRAL, LSASS, ACCOUNTS),
    build_report(NTDS, ANTIVIRUS),
    build_report(NEUTRAL, DENIAL, ACCOUNTS),
    build_report(ANTIVIRUS, NEUTRAL),
]
# Only the parent is annotated in this report, as in AnnoCTR.
_PARENT_REPORT = build_report(DUMPING, label_scope=("T1003", "T1078", "T1685"))
TECHNIQUE_CORPUS = Corpus(
    "technique-samples",
    {"train": [*REPORTS, _PARENT_REPORT] * 10, "dev": REPORTS * 3},
    techniques=TECHNIQUES,
)


@cache
def train_classifier(encoder):
    """Return a cached classifier on the encoder in the directory `encoder`."""
    model, config = build_untrained_model(
        "techniques", encoder, TECHNIQUE_CORPUS, ngram_buckets=1024, head_rate=0.03
    )
    trainer = Trainer(model, config.training, TECHNIQUE_CORPUS)
    list(trainer.run_epochs())
    trainer.load_best_weights()
    return model
