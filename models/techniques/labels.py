"""The classifier's label hierarchy, and training targets for partially annotated records."""

from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from threatweave.models.data.attack import (
    NOT_IN_USE,
    get_parent_id,
    include_parent_ids,
    index_techniques,
)
from threatweave.models.data.records import Record
from threatweave.models.data.schema import Schema

type LabelMask = NDArray[np.bool_]  # [labels]


class LabelSpace:
    """The entity types of `schema` as current technique ids, their parents, and `NOT_IN_USE`."""

    def __init__(self, schema: Schema) -> None:
        self.techniques = index_techniques(schema.techniques)
        self.labels = sorted(self.expand_labels(schema.entities) | {NOT_IN_USE})
        self.indices = {label: index for index, label in enumerate(self.labels)}
        self.not_in_use_index = self.indices[NOT_IN_USE]
        # A top-level technique is its own parent. [labels]
        self.parent_indices = np.array([self.indices[get_parent_id(id_)] for id_ in self.labels])

    def resolve_label(self, label: str) -> str:
        """Return the successor of a revoked id, and any other label unchanged."""
        return self.techniques[label].id if label in self.techniques else label

    def expand_labels(self, labels: Iterable[str]) -> set[str]:
        """Return the current ids of `labels`, with the parent of each sub-technique."""
        return include_parent_ids(map(self.resolve_label, labels))

    def build_mask(self, labels: Iterable[str]) -> LabelMask:
        """Mark `labels`, ignoring those that are not in this label space."""
        mask = np.zeros(len(self.labels), dtype=np.bool_)
        mask[[self.indices[label] for label in labels if label in self.indices]] = True
        return mask

    def build_scope_mask(self, label_scope: Collection[str] | None) -> LabelMask:
        """Mark the techniques that a record with `label_scope` was annotated for."""
        labels = self.labels if label_scope is None else map(self.resolve_label, label_scope)
        mask = self.build_mask(labels)
        mask[self.not_in_use_index] = False
        return mask

    def collect_techniques(self, record: Record, label_scope: Collection[str] | None) -> set[str]:
        """Return the techniques of `record` and their parents, restricted to `label_scope`."""
        labels = self.expand_labels(entity.type for entity in record.entities) - {NOT_IN_USE}
        return labels if label_scope is None else labels & set(map(self.resolve_label, label_scope))

    def build_targets(
        self, labels: Collection[str], scope_mask: LabelMask, unannotated_weight: float
    ) -> tuple[LabelMask, NDArray[np.float32]]:
        """Return the targets of a sentence with `labels`, and each target's loss weight.

        A label outside `scope_mask` is only probably absent, so it has `unannotated_weight`.
        """
        targets = self.build_mask(self.expand_labels(labels))
        # The absence of a parent implies the absence of its sub-techniques.
        is_annotated = scope_mask | scope_mask[self.parent_indices]
        weights = np.where(is_annotated, 1, unannotated_weight).astype(np.float32)
        # A sentence that is labelled with a parent may describe any of its sub-techniques.
        weights[self.build_mask(map(self.resolve_label, labels))[self.parent_indices]] = 0
        weights[targets] = 1
        # A sentence without labels may or may not be advice or a denial.
        weights[self.not_in_use_index] = bool(labels)
        return targets, weights
