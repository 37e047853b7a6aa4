"""Loading and validating the YAML files of `threatweave sweep`."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from threatweave.models.common.errors import UserError, make_unknown_name_error
from threatweave.models.common.text_io import read_text
from threatweave.platform.training.config import AUTO_PRESET, DEFAULT_PRESET
from threatweave.platform.tuning.ablation import Ablation
from threatweave.platform.tuning.search_space import SearchSpace


class _UniqueKeyLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys and reads keys such as `1` or `no` as strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Check and retag the keys of `node`, then construct its dictionary."""
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen_keys:
                    raise UserError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
                seen_keys.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def list_builtin_spaces() -> dict[str, Path]:
    """Return the paths of the packaged search spaces and ablations, by name."""
    return {
        file.name.removesuffix(".yaml"): Path(str(file))
        for file in files("threatweave.search_spaces").iterdir()
        if file.name.endswith(".yaml")
    }


def parse_space(fields: Mapping[str, Any]) -> SearchSpace | Ablation:
    """Parse `fields` as an ablation if they include `variants`, or else as a search space."""
    return (Ablation if "variants" in fields else SearchSpace).parse(fields)


def load_space(
    name: str, overrides: Mapping[str, Any], auto_preset: str = DEFAULT_PRESET, **options: object
) -> SearchSpace | Ablation:
    """Load and validate a search space or an ablation.

    Args:
        name: A built-in name or a file path.
        overrides: The settings from `--set`.
        auto_preset: The preset that `auto` resolves to.
        options: Replacements for top-level keys. Unset and inapplicable ones are ignored.
    """
    builtin_spaces = list_builtin_spaces()
    path = builtin_spaces.get(name, Path(name).expanduser())
    if not path.is_file():
        raise make_unknown_name_error("search space or file", name, builtin_spaces)
    text = read_text(path)
    try:
        fields = yaml.load(text, _UniqueKeyLoader)
        if not isinstance(fields, dict):
            raise UserError("expected keys such as 'family' and 'search'")
        valid_keys = type(parse_space(fields)).model_fields
        fields |= {key: value for key, value in options.items() if value and key in valid_keys}
        if fields.get("preset", AUTO_PRESET) == AUTO_PRESET:
            fields["preset"] = auto_preset
        space = parse_space(fields).with_overrides(overrides)
        space.build_all_configs()  # raises UserError if a setting is invalid
    except (UserError, yaml.YAMLError) as error:
        raise UserError(f"{name}: {error}") from None
    return space
