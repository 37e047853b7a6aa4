"""Loss functions shared by the joint models. Each is a sum; `JointModel` takes the mean."""

from collections.abc import Sequence

from torch import Tensor, nn

from threatweave.models.joint.features import MentionNodes
from threatweave.models.joint.segments import Segment
from threatweave.models.joint.tagging import encode_tags
from threatweave.models.nn.batching import pad_sequences

IGNORE_INDEX = -100  # the default `ignore_index` of cross_entropy


def sum_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the summed cross-entropy of `logits` [..., classes] against `targets` [...]."""
    return nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="sum")


def compute_tag_loss(tag_logits: Tensor, segments: Sequence[Segment]) -> Tensor:
    """Return the loss of `tag_logits` [batch, words, tags] against the gold BIESO tags."""
    tag_ids = [encode_tags(segment.mentions, segment.word_count) for segment in segments]
    return sum_cross_entropy(tag_logits, pad_sequences(tag_ids, tag_logits.device, IGNORE_INDEX))


def compute_type_loss(type_logits: Tensor, nodes: MentionNodes) -> Tensor:
    """Return the loss of `type_logits` [batch, nodes, types] against the gold entity types."""
    return sum_cross_entropy(type_logits, nodes.type_ids.masked_fill(~nodes.mask, IGNORE_INDEX))
