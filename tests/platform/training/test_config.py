"""Tests of presets, setting overrides, search space files and cluster.yaml."""

from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from threatweave.models.common.errors import UserError
from threatweave.models.registry import ENSEMBLE_FAMILIES, TRAINABLE_FAMILIES
from threatweave.platform.training.config import PRESETS, build_configs, get_setting_keys
from threatweave.platform.tuning.space_files import load_space

ROOT = Path(__file__).parents[3]


def test_platform_does_not_shadow_the_standard_library():
    assert (ROOT / "platform").is_dir()
    assert not (ROOT / "platform" / "__init__.py").exists()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("family", [*TRAINABLE_FAMILIES, *ENSEMBLE_FAMILIES])
def test_every_preset_covers_every_family(family, preset):
    members = tuple(config.family for config in build_configs(family, preset, {}))
    assert members == ENSEMBLE_FAMILIES.get(family, (family,))


def test_override_applies_to_members_that_have_the_key():
    overrides = {"r-bert.epochs": "9", "epochs": "2", "gat_layers": "3"}
    configs = build_configs("extractor", "cpu", overrides)
    assert [config.training.epochs for config in configs] == [2, 9, 2]
    assert configs[2].model.gat_layers == 3


@pytest.mark.parametrize(
    ("family", "preset", "overrides", "message"),
    [
        ("hdim", "cpu", {}, "Did you mean 'hdim-jer'"),
        ("atgcn", "fast", {}, "Unknown preset 'fast'"),
        ("atgcn", "cpu", {"epoch": 1}, "Did you mean 'epochs'"),
        ("atgcn", "cpu", {"mean_field_rounds": 1}, "Unknown setting 'mean_field_rounds'"),
        ("atgcn", "cpu", {"learning_rate": 1}, "Did you mean 'encoder_rate' or 'head_rate'"),
        ("extractor", "cpu", {"r-bert.hidden_size": 1}, "Did you mean 'width'"),
        ("atgcn", "cpu", {"batch_size": 1}, "Did you mean 'batch_pieces'"),
        ("atgcn", "cpu", {"epochs": "0"}, "epochs: Input should be greater"),
        ("bert-vote", "cpu", {"atgcn.epochs": 1}, "Unknown member of bert-vote"),
    ],
)
def test_invalid_setting_error_names_the_key(family, preset, overrides, message):
    with pytest.raises(UserError, match=message):
        build_configs(family, preset, overrides)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hdim-jer", {"loss_lambda": "Float", "mean_field_rounds": "Int"}),
        ("quickstart", {"loss_lambda": "Float", "mean_field_rounds": "Int"}),
        ("atgcn", {"gcn_layers": "Int", "heads": "Categorical"}),
        ("bert-vote", {"gat_layers": "Int", "heads": "Categorical"}),
    ],
)
def test_builtin_spaces_have_expected_distributions(name, expected):
    distributions = load_space(name, {}).build_distributions()
    assert {
        key: type(distribution).__name__.removesuffix("Distribution")
        for key, distribution in distributions.items()
    } == expected


def test_overridden_setting_is_not_searched():
    space = load_space("hdim-jer", {"mean_field_rounds": "1"}, trials=2)
    assert (list(space.search), space.trials) == (["loss_lambda"], 2)
    assert space.build_final_configs({"loss_lambda": 2.0})[0].model.mean_field_rounds == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("family: atgcn\nsearch: {gcn_layer: {low: 1, high: 2}}", "Did you mean 'gcn_layers'"),
        ("family: atgcn\nserch: {}", "Did you mean 'search'"),
        ("family: atgcn\nsearch: {heads: {low: 4}}", "either 'choices'"),
        ("family: atgcn\nsearch: {heads: {low: 4, high: 2}}", "'low' must be"),
        ("family: atgcn\nsearch: {heads: {choices: [0, 1]}}", "heads: Input should be greater"),
        ("family: [", "line 1"),
        ("", "expected keys"),
        ("family: atgcn\nseeds: 2\nseeds: 3", "line 3 repeats the key 'seeds'"),
        ("family: atgcn\nvariants: {a: {}, b: {grap: bipartite}}", "Did you mean 'graph'"),
        ("family: bert-vote\nvariants: {a: {rule: b-vote}}", "Unknown rule 'b-vote'"),
        ("family: atgcn\nvariants: {a: {}}\npublished: {b: 1}", "Unknown variant 'b'"),
    ],
)
def test_invalid_space_is_rejected_on_load(tmp_path, text, message):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(UserError, match=f"(?s)space.yaml: .*{message}"):
        load_space(str(tmp_path / "space.yaml"), {})


def test_cluster_yaml_matches_the_ray_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    assert f"ray:{version('ray').rpartition('.')[0]}." in config["docker"]["image"]
    head, gpu = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert (head["resources"], gpu["min_workers"], gpu["resources"]["GPU"]) == ({"CPU": 0}, 0, 1)
    assert config["provider"]["use_internal_ips"]
    assert all(node["node_config"]["SecurityGroupIds"] for node in (head, gpu))


@pytest.mark.parametrize("family", TRAINABLE_FAMILIES)
def test_every_setting_is_documented(family):
    family_page = "bert-vote" if "bert" in family else family
    pages = "".join(
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("settings", family_page)
    )
    assert [key for key in get_setting_keys(family) if f"`{key}`" not in pages] == []
