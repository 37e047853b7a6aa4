"""The built-in ablations and their statistics. These tests do not start Ray."""

import random

import pytest
import torch
from scipy import stats

from tests.samples import CORPUS, RECORDS, build_untrained_model, require_spacy_model
from threatweave.platform.reports.statistics import Sample, apply_holm_correction
from threatweave.platform.training.initial_weights import build_model
from threatweave.platform.tuning.ablation import Ablation
from threatweave.platform.tuning.space_files import list_builtin_spaces, load_space

ABLATION_NAMES = [
    name for name, path in list_builtin_spaces().items() if "variants:" in path.read_text()
]
# The `paper` preset enables these features. Variants that set them take precedence.
NO_SYNTAX_SETTINGS = {
    "hdim-jer": {"parts_of_speech": False},
    "atgcn": {"parts_of_speech": False, "dependencies": False},
}


def uses_spacy(settings):
    uses_tags = settings.get("parts_of_speech") or settings.get("dependencies")
    return uses_tags or settings.get("graph") == "dependency"


def compute_fingerprint(model):
    """Return the loss with weights seeded by parameter name, and the encoder's input lengths."""
    sequence_lengths = []
    model.encoder.model.register_forward_pre_hook(
        lambda _, args: sequence_lengths.append(args[0].shape[1])
    )
    for name, parameter in model.named_parameters():
        generator = torch.Generator().manual_seed(sum(name.encode()))
        parameter.data.normal_(std=0.3, generator=generator)
    examples = model.eval().build_examples(RECORDS, random.Random(0))
    return model.compute_loss(examples).item(), *sequence_lengths


def compute_variant_fingerprint(ablation: Ablation, name):
    settings = ablation.variants[name]
    configs, voting_rule = ablation.build_variant(name)
    if "encoder" in settings:  # building the model would require a download
        assert configs[0].model.encoder == settings["encoder"]
        return settings["encoder"]
    overrides = {"padding": 128} if "padding" in settings else {}  # the test encoder is short
    models = (build_model(config.with_values(overrides), CORPUS.schema) for config in configs)
    return voting_rule, *map(compute_fingerprint, models)


@pytest.mark.parametrize("name", ABLATION_NAMES)
def test_each_variant_changes_the_computation(name, encoder):
    family = load_space(name, {}).family
    overrides = {"encoder": str(encoder), "width": 24} | NO_SYNTAX_SETTINGS.get(family, {})
    ablation = load_space(name, overrides)
    if any(map(uses_spacy, ablation.variants.values())):
        require_spacy_model()
    fingerprints = {compute_variant_fingerprint(ablation, name) for name in ablation.variants}
    assert len(fingerprints) == len(ablation.variants)


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("hdim-jer on tokens", {"characters": False}),
        ("hdim-jer on tokens", {"word_table": False}),
        ("hdim-jer on tokens", {"parts_of_speech": True}),
        ("hdim-jer on tokens", {"label_weight": 2}),
        ("hdim-jer on tokens", {"loss_lambda": 2}),
        ("atgcn", {"word_vectors": False}),
        ("atgcn", {"contextual": False}),
        ("r-bert", {"typed_markers": False}),
    ],
    ids=str,
)
def test_each_setting_changes_the_computation(family, overrides, encoder):
    if uses_spacy(overrides):
        require_spacy_model()
    baseline, _ = build_untrained_model(family, encoder)
    modified, _ = build_untrained_model(family, encoder, **overrides)
    assert compute_fingerprint(baseline) != compute_fingerprint(modified)


def test_variant_settings_take_precedence_over_overrides():
    ablation = load_space("bert-gat-graph", {"gat_layers": "3", "bert-gat.heads": "4"})
    models = [ablation.build_variant(name).configs[0].model for name in ablation.variants]
    assert [(model.gat_layers, model.heads) for model in models] == [(3, 4), (0, 4), (1, 4), (3, 0)]


def test_statistics_match_reference_values():
    baseline, ablated = Sample([70.0, 71.0, 72.0]), Sample([66.0, 69.0, 67.0, 68.5])
    single_seed = Sample([70.0])
    assert (str(baseline), str(single_seed)) == ("71.0 ± 1.0", "70.0")
    expected_interval = 71 - 2.484, 71 + 2.484
    assert baseline.compute_confidence_interval() == pytest.approx(expected_interval, abs=1e-3)
    expected_p_value = stats.ttest_ind(baseline.values, ablated.values, equal_var=False).pvalue
    assert ablated.compute_p_value(baseline) == pytest.approx(expected_p_value)
    assert single_seed.compute_p_value(baseline) is None
    assert single_seed.compute_confidence_interval() is None
    corrected = apply_holm_correction([0.01, None, 0.04, 0.03])
    assert corrected == pytest.approx([0.03, None, 0.06, 0.06])
