"""Low-rank mean-field inference against a brute-force reference."""

from itertools import permutations, product

import pytest
import torch

from threatweave.models.hdim_jer.mean_field import (
    SecondOrderFactors,
    TrilinearFactors,
    run_mean_field,
)


def run_reference_mean_field(unary_logits, node_count, factors, iteration_count):
    """Compute equations 28 and 30 for one sentence by looping over every (i, j, k)."""

    def score_triple(term, i, j, k):
        return (term.a[0, i] * term.b[0, j] * term.c[0, k]).sum() if term else 0.0

    logits = unary_logits[0]
    for _ in range(iteration_count):
        probabilities, logits = logits.sigmoid(), unary_logits[0].clone()
        for i, j, k in permutations(range(node_count), 3):
            logits[i, j] += (
                probabilities[i, k] * score_triple(factors.sibling, i, j, k)
                + probabilities[k, j] * score_triple(factors.co_parent, i, j, k)
                + probabilities[j, k] * score_triple(factors.grandparent, i, j, k)
                + probabilities[k, i] * score_triple(factors.grandparent, k, i, j)
            )
    return logits


@pytest.mark.parametrize("iteration_count", [0, 1, 3])
@pytest.mark.parametrize("node_count", [2, 5, 7])
@pytest.mark.parametrize("enabled_terms", list(product([True, False], repeat=3)))
def test_mean_field_matches_brute_force_reference(enabled_terms, node_count, iteration_count):
    torch.manual_seed(node_count)
    max_nodes, rank = 7, 4
    unary_logits = torch.randn(1, max_nodes, max_nodes, dtype=torch.float64)
    # [term, factor, batch, nodes, rank]
    values = torch.randn(3, 3, 1, max_nodes, rank, dtype=torch.float64)
    terms = [
        TrilinearFactors(*term_values) if is_enabled else None
        for term_values, is_enabled in zip(values, enabled_terms, strict=True)
    ]
    factors = SecondOrderFactors(*terms)
    node_mask = torch.arange(max_nodes) < node_count
    mask = node_mask[:, None] & node_mask & ~torch.eye(max_nodes, dtype=torch.bool)

    actual = run_mean_field(unary_logits, mask[None], factors, iteration_count)[0]
    expected = run_reference_mean_field(unary_logits, node_count, factors, iteration_count)
    torch.testing.assert_close(actual[mask], expected[mask])
