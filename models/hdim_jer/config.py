"""The settings of HDIM-JER."""

from typing import Literal

from pydantic import Field

from threatweave.models.joint.model import JointSettings


class HdimJerSettings(JointSettings):
    """The settings of both variants of HDIM-JER. `nodes` selects the variant."""

    nodes: Literal["spans", "tokens"] = "spans"
    mean_field_rounds: int = Field(3, ge=0)  # M
    loss_lambda: float = Field(1.0, gt=0)  # λ
    label_weight: float = Field(1.0, gt=0)
    siblings: bool = True
    co_parents: bool = True
    grandparents: bool = True
    rank: int = Field(64, ge=1)
    # Span model only
    max_span_words: int = Field(10, ge=1)
    entity_threshold: float = Field(0.5, gt=0, lt=1)
    # Token model only
    characters: bool = True
    word_table: bool = True
    parts_of_speech: bool = True
    lstm_width: int = Field(500, ge=1)

    @property
    def second_order_terms(self) -> list[str]:
        """The enabled second-order terms, named as the fields of `SecondOrderFactors`."""
        if not self.mean_field_rounds:
            return []
        is_enabled = {
            "sibling": self.siblings,
            "co_parent": self.co_parents,
            "grandparent": self.grandparents,
        }
        return [term for term in is_enabled if is_enabled[term]]
