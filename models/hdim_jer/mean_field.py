"""Mean-field inference over edges (equations 27 to 30) in O(n²r), with no n³ tensor.

A second-order score is a rank-r trilinear form, s(i, j, k) = Σ a[i]·b[j]·c[k]. Its sum over k is
therefore a matrix product, minus the one term in which k is the edge's other endpoint. The term in
which k is the shared endpoint is zero, because G, the edge probabilities, has a zero diagonal.
"""

from typing import NamedTuple

from torch import Tensor


class TrilinearFactors(NamedTuple):
    """The factors of s(i, j, k), each [batch, nodes, rank]."""

    a: Tensor
    b: Tensor
    c: Tensor


class SecondOrderFactors(NamedTuple):
    """The factors of each second-order term, or None if the term is disabled."""

    sibling: TrilinearFactors | None = None  # edges i→j and i→k
    co_parent: TrilinearFactors | None = None  # edges i→j and k→j
    grandparent: TrilinearFactors | None = None  # edges i→j and j→k


def run_mean_field(
    unary_logits: Tensor, mask: Tensor, factors: SecondOrderFactors, iteration_count: int
) -> Tensor:
    """Return the edge logits [batch, i, j] after `iteration_count` updates, the paper's M.

    `unary_logits` and `mask` are [batch, i, j]. `mask` is false for padding and where i = j.
    """
    logits = unary_logits
    for _ in range(iteration_count):
        logits = unary_logits + _compute_messages(logits.sigmoid() * mask, factors)  # equation 30
    return logits


def _compute_messages(probabilities: Tensor, factors: SecondOrderFactors) -> Tensor | int:
    """Return ψ [batch, i, j], summed over k ≠ i, j (equation 28), or 0 if no term is enabled."""
    terms = []
    if factors.sibling:
        a, b, c = factors.sibling
        terms.append(_sum_over_third_node(probabilities, a, b, c))  # G[i, k] s(i, j, k)
    if factors.co_parent:
        a, b, c = factors.co_parent
        terms.append(_sum_over_third_node(probabilities.mT, b, a, c).mT)  # G[k, j] s(i, j, k)
    if factors.grandparent:
        a, b, c = factors.grandparent
        terms.append(_sum_over_third_node(probabilities, b, a, c).mT)  # G[j, k] s(i, j, k)
        terms.append(_sum_over_third_node(probabilities.mT, b, c, a))  # G[k, i] s(k, i, j)
    return sum(terms)


def _sum_over_third_node(weights: Tensor, shared: Tensor, other: Tensor, third: Tensor) -> Tensor:
    """Return out[x, y] = Σ over k ≠ y of weights[x, k] · ⟨shared[x], other[y], third[k]⟩."""
    sum_over_all = (shared * (weights @ third)) @ other.mT
    excluded_term = weights * (shared @ (other * third).mT)  # k = y
    return sum_over_all - excluded_term
