"""The review actions that the page sends."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from threatweave.serve.graph.types import IndicatorRole

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class _Action(BaseModel):
    """The base class of actions, which rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class AcceptOrRejectNode(_Action):
    """Accept a node, or remove it with its edges."""

    action: Literal["accept_node", "reject_node"]
    node: int


class RetypeNode(_Action):
    """Change the entity type of a node that is not an indicator."""

    action: Literal["retype_node"]
    node: int
    type: Label


class SetRole(_Action):
    """Change the role of an indicator."""

    action: Literal["set_role"]
    node: int
    role: IndicatorRole


class MergeNodes(_Action):
    """Make `node` an alias of the node `into`."""

    action: Literal["merge_nodes"]
    node: int
    into: int


class AddNode(_Action):
    """Add a mention. With `name`, the span only describes the entity, as for a technique."""

    action: Literal["add_node"]
    document: int
    start: int
    end: int
    type: Label
    name: Label | None = None


class EdgeAction(_Action):
    """Accept, remove, reverse or add the edge with this head, type and tail."""

    action: Literal["accept_edge", "reject_edge", "reverse_edge", "add_edge"]
    head: int
    type: Label
    tail: int


class RetypeEdge(_Action):
    """Change the type of an edge to `new_type`."""

    action: Literal["retype_edge"]
    head: int
    type: Label
    tail: int
    new_type: Label


type Action = (
    AcceptOrRejectNode | RetypeNode | SetRole | MergeNodes | AddNode | EdgeAction | RetypeEdge
)
