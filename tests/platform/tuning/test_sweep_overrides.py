"""`sweep --set` takes precedence over the search and over the space file's settings."""

import pytest

from threatweave.models.common.errors import UserError
from threatweave.platform.tuning.space_files import load_space


@pytest.mark.parametrize(
    ("space_name", "key", "expected_dimensions"),
    [
        ("bert-vote", "heads", ["gat_layers"]),
        ("bert-vote", "bert-gat.heads", ["gat_layers"]),
        ("atgcn", "atgcn.heads", ["gcn_layers"]),
    ],
)
def test_override_removes_search_dimension(space_name, key, expected_dimensions):
    space = load_space(space_name, {key: "4"})
    assert list(space.build_distributions()) == expected_dimensions
    assert space.build_trial_config().model.heads == 4
    assert space.build_final_configs(dict.fromkeys(expected_dimensions, 2))[-1].model.heads == 4


def test_overriding_every_dimension_is_rejected():
    with pytest.raises(UserError, match=r"every searched setting \(gat_layers, heads\)"):
        load_space("bert-vote", {"bert-gat.heads": "4", "gat_layers": "2"})


def test_override_for_another_member_keeps_search_dimension(tmp_path):
    path = tmp_path / "space.yaml"
    path.write_text("family: bert-vote\nsearch: {epochs: {low: 1, high: 3}}")
    configs = load_space(str(path), {"r-bert.epochs": "9"}).build_final_configs({"epochs": 2})
    assert [config.training.epochs for config in configs] == [9, 2]


@pytest.mark.parametrize(
    "yaml_text",
    [
        "search: {heads: {choices: [2]}}\nsettings: {bert-gat.epochs: 1}",
        "search: {heads: {choices: [2]}}\ntrial_settings: {bert-gat.epochs: 1}",
        "variants: {full: {}}\nsettings: {bert-gat.epochs: 1}",
    ],
)
def test_override_replaces_member_setting_in_file(tmp_path, yaml_text):
    path = tmp_path / "space.yaml"
    path.write_text(f"family: bert-vote\n{yaml_text}")
    configs = load_space(str(path), {"epochs": "9"}).build_all_configs()
    assert {config.training.epochs for config in configs} == {9}
