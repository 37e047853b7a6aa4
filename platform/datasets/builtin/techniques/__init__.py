"""Corpora whose entity types are ATT&CK technique ids, each spanning a sentence."""

from threatweave.platform.datasets.builtin.techniques.attack import AttackBundle, load_techniques
from threatweave.platform.datasets.builtin.techniques.negatives import (
    generate_advice,
    generate_denials,
)
from threatweave.platform.datasets.builtin.techniques.reports import (
    find_tram2_url,
    read_annoctr,
    read_tram2,
)
from threatweave.platform.datasets.corpus import Splits
from threatweave.platform.datasets.diagnostics import Diagnostics


def build_tram2(diagnostics: Diagnostics) -> Splits:
    """Build the train, dev and test splits of `tram2`."""
    return read_tram2(load_techniques())


def build_annoctr_techniques(diagnostics: Diagnostics) -> Splits:
    """Build the train, dev and test splits of `annoctr-techniques`."""
    return read_annoctr(load_techniques(), diagnostics)


def build_attack_techniques(diagnostics: Diagnostics) -> Splits:
    """Build `attack-techniques`: both corpora's train and dev splits, and ATT&CK's own text."""
    bundle = AttackBundle()
    techniques = bundle.list_techniques()
    tram2, annoctr = read_tram2(techniques), read_annoctr(techniques, diagnostics)
    # A procedure paraphrases the report that it cites.
    held_out_urls = {
        url for report in tram2["dev"] + tram2["test"] if (url := find_tram2_url(report))
    }
    procedures = bundle.build_procedures(held_out_urls)
    train_records = [
        *tram2["train"],
        *annoctr["train"],
        *procedures,
        *bundle.build_descriptions(),
        *bundle.build_mitigations(),
        *generate_denials(procedures),
        *generate_advice(techniques),
    ]
    return {"train": train_records, "dev": tram2["dev"] + annoctr["dev"]}
