"""Suggestions for unknown setting keys."""

import pytest

from threatweave.models.common.config import ModelSettings
from threatweave.models.common.errors import UserError
from threatweave.platform.training.config import build_configs


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("learning_rate", "'encoder_rate' or 'head_rate'"),
        ("LR", "'encoder_rate' or 'head_rate'"),
        ("learning-rat", "'encoder_rate' or 'head_rate'"),
        ("head_lr", "'head_rate'"),
        ("hidden_size", "'width'"),
        ("batch_size", "'batch_pieces'"),
        ("epoch", "'epochs'"),
        ("widht", "'width'"),
    ],
)
def test_unknown_setting_is_matched_by_meaning_or_spelling(key, suggestion):
    with pytest.raises(UserError, match=f"Unknown setting '{key}'. Did you mean {suggestion}[?]"):
        build_configs("hdim-jer", "cpu", {key: 1})


def test_synonym_of_unavailable_key_is_not_suggested():
    with pytest.raises(UserError, match="Unknown setting 'learning_rate'") as error:
        ModelSettings.parse({"learning_rate": 1})
    assert "encoder_rate" not in str(error.value)
