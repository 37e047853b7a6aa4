"""The base class of HDIM-JER's span and token models: the role loss and the total loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from threatweave.models.hdim_jer.config import HdimJerSettings
from threatweave.models.joint.losses import IGNORE_INDEX, sum_cross_entropy
from threatweave.models.joint.model import JointModel
from threatweave.models.joint.segments import Segment
from threatweave.models.joint.tagging import TAGS, encode_tags
from threatweave.models.nn.batching import pad_sequences

ROLE_TAG_COUNT = 2 * len(TAGS)  # one tag set for relation heads, and one for tails


class HdimJerBase(JointModel):
    """The loss terms and factor scaling that both variants of HDIM-JER use."""

    family = "hdim-jer"
    settings_type = HdimJerSettings
    settings: HdimJerSettings

    def weight_losses(
        self, *, edge_loss: Tensor, label_loss: Tensor, entity_loss: Tensor, role_loss: Tensor
    ) -> dict[str, Tensor]:
        """Return the four weighted terms of equation 39."""
        return {
            "edge": edge_loss,
            "label": self.settings.label_weight * label_loss,
            "entity": self.settings.loss_lambda * entity_loss,
            "role": self.settings.loss_lambda * role_loss,
        }

    def compute_role_loss(self, role_logits: Tensor, segments: Sequence[Segment]) -> Tensor:
        """Return the loss of `role_logits` [batch, words, ROLE_TAG_COUNT] (equation 38)."""
        head_tags, tail_tags = [], []
        for segment in segments:
            heads = [segment.mentions[relation.head] for relation in segment.relations]
            tails = [segment.mentions[relation.tail] for relation in segment.relations]
            head_tags.append(encode_tags(heads, segment.word_count))
            tail_tags.append(encode_tags(tails, segment.word_count))
        head_targets = pad_sequences(head_tags, role_logits.device, IGNORE_INDEX)
        tail_targets = pad_sequences(tail_tags, role_logits.device, IGNORE_INDEX)
        targets = torch.stack([head_targets, tail_targets], -1)  # [batch, words, 2]
        return sum_cross_entropy(role_logits.unflatten(-1, (2, -1)), targets)

    def scale_factors(self, factors: Tensor) -> Tensor:
        """Bound and scale trilinear `factors` so that s(i, j, k) does not grow with the rank."""
        scale: float = self.settings.rank ** (-1 / 6)
        return factors.tanh() * scale
