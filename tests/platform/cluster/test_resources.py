"""Allocation of CPUs and GPUs to concurrent runs."""

import pytest

from threatweave.models.common.errors import UserError
from threatweave.platform.cluster.resources import (
    NodeResources,
    ResourceAllocation,
    ResourceRequest,
    compute_allocation,
)

LAPTOP = [NodeResources(8, 0)]
CLUSTER = [NodeResources(0, 0), NodeResources(8, 1), NodeResources(8, 1)]


@pytest.mark.parametrize(
    ("nodes", "run_count", "resource_request", "expected"),
    [
        (LAPTOP, 1, ResourceRequest(), ResourceAllocation(1, 8, 0)),
        (LAPTOP, 3, ResourceRequest(), ResourceAllocation(3, 2, 0)),
        (LAPTOP, 20, ResourceRequest(), ResourceAllocation(8, 1, 0)),
        (LAPTOP, 1, ResourceRequest(workers=2), ResourceAllocation(1, 4, 0, 2)),
        (
            [NodeResources(6, 0), NodeResources(2, 0)],
            1,
            ResourceRequest(workers=2),
            ResourceAllocation(1, 3, 0, 2),
        ),
        (CLUSTER, 2, ResourceRequest(), ResourceAllocation(2, 1, 0.51)),
        (CLUSTER, 6, ResourceRequest(), ResourceAllocation(6, 1, 0.26)),
        (CLUSTER, 20, ResourceRequest(), ResourceAllocation(8, 1, 0.25)),
        (CLUSTER, 20, ResourceRequest(gpus=0.1), ResourceAllocation(16, 1, 0.1)),
        (CLUSTER, 3, ResourceRequest(workers=2), ResourceAllocation(1, 1, 1, 2)),
        (CLUSTER, 2, ResourceRequest(gpus=0), ResourceAllocation(2, 8, 0)),
    ],
)
def test_allocation_fits_nodes_and_request(nodes, run_count, resource_request, expected):
    assert compute_allocation(nodes, run_count, resource_request, memory_fraction=0.25) == expected


@pytest.mark.parametrize(
    ("memory_fraction", "expected"),
    [(0.065, (14, 1, 0.07)), (0.4, (2, 1, 0.4)), (1, (1, 1, 1))],
)
def test_gpu_is_shared_by_as_many_runs_as_fit_in_memory(memory_fraction, expected):
    allocation = compute_allocation([NodeResources(16, 1)], 20, ResourceRequest(), memory_fraction)
    assert allocation == ResourceAllocation(*expected)


@pytest.mark.parametrize(
    ("nodes", "resource_request", "message"),
    [
        (LAPTOP, ResourceRequest(gpus=0.5), r"Cannot schedule .* 0.5 GPU.* 0 GPU"),
        (LAPTOP, ResourceRequest(workers=9), r"9 worker.*at most 8 CPU"),
        (CLUSTER, ResourceRequest(cpus=9), r"8 CPU\(s\) on its largest node"),
        (CLUSTER, ResourceRequest(workers=3), r"3 worker.* 2 GPU"),
        (CLUSTER, ResourceRequest(workers=2, gpus=0.5), "--gpus=0.5 is invalid with --workers=2"),
        ([NodeResources(0, 0)], ResourceRequest(), "Cannot schedule"),
    ],
)
def test_unschedulable_request_is_rejected(nodes, resource_request, message):
    with pytest.raises(UserError, match=message):
        compute_allocation(nodes, 1, resource_request, memory_fraction=0.25)
