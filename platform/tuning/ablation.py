"""The definition of an ablation study."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import Field

from threatweave.models.classifiers.vote import VotingRule
from threatweave.models.common.config import Settings
from threatweave.models.common.errors import UserError, make_unknown_name_error
from threatweave.platform.training.config import (
    AUTO_PRESET,
    RunConfig,
    build_configs,
    drop_overridden,
)

_VOTING_RULES = get_args(VotingRule.__value__)


class AblationVariant(NamedTuple):
    """The models that a variant trains, and the rule that combines them if there are several."""

    configs: list[RunConfig]
    voting_rule: VotingRule


class Ablation(Settings):
    """Named variants of one model. The first variant is the baseline for comparisons."""

    family: str
    title: str = ""
    preset: str = AUTO_PRESET
    seeds: int = Field(3, ge=1)
    split: Literal["dev", "test"] = "dev"
    settings: dict[str, Any] = Field(default_factory=dict)
    # Settings by variant name. bert-vote also accepts `member` (train only that one) and `rule`.
    variants: dict[str, dict[str, Any]] = Field(min_length=1)
    show: tuple[Literal["costs", "errors", "labels", "confusion"], ...] = ()
    # The paper's F1 by variant name, and the dataset that it was measured on.
    published: dict[str, float] = Field(default_factory=dict)
    published_on: str = ""

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with `overrides` in `settings`. Variants' own settings take precedence."""
        settings = drop_overridden(self.settings, overrides) | dict(overrides)
        return self.model_copy(update={"settings": settings})

    def build_variant(self, name: str) -> AblationVariant:
        """Return the run configs and the voting rule of the variant `name`."""
        variant_settings = dict(self.variants[name])
        member = variant_settings.pop("member", None)
        rule = variant_settings.pop("rule", "bert-vote")
        if rule not in _VOTING_RULES:
            raise make_unknown_name_error("rule", str(rule), _VOTING_RULES)
        # A shared `member.key` setting would otherwise take precedence over the variant's `key`.
        settings = drop_overridden(self.settings, variant_settings) | variant_settings
        configs = build_configs(self.family, self.preset, settings)
        configs_by_family = {config.family: config for config in configs}
        if member is None:
            return AblationVariant(list(configs), rule)
        if member not in configs_by_family:
            kind = f"member of {self.family}"
            raise make_unknown_name_error(kind, str(member), configs_by_family)
        return AblationVariant([configs_by_family[member]], rule)

    def build_all_configs(self) -> list[RunConfig]:
        """Validate the ablation, and return the run configs of every variant."""
        if self.family == "extractor":
            raise UserError("family=extractor cannot be ablated. Use hdim-jer or bert-vote.")
        for name in self.published:
            if name not in self.variants:
                raise make_unknown_name_error("variant", name, self.variants)
        return [config for name in self.variants for config in self.build_variant(name).configs]
