"""Allocation of a cluster's CPUs and GPUs to concurrent runs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import ray
from ray.util.placement_group import PlacementGroup

from threatweave.models.common.errors import UserError
from threatweave.platform.cluster.autoscaler import list_autoscaler_nodes
from threatweave.platform.cluster.gpu_memory import probe_gpu_memory_gb

# More threads do not speed up a batch of a few hundred tokens.
_MAX_THREADS = 8


@dataclass(frozen=True)
class ResourceRequest:
    """The resources requested for each run. `cpus` and `gpus` are per worker; None is automatic."""

    workers: int = 1
    cpus: int | None = None
    gpus: float | None = None


@dataclass(frozen=True)
class ResourceAllocation:
    """The concurrency limit and the resources of each run. `cpus` and `gpus` are per worker."""

    max_concurrent_runs: int
    cpus: int
    gpus: float
    workers: int = 1


class NodeResources(NamedTuple):
    """The CPU and GPU counts of one node."""

    cpus: int
    gpus: int

    @classmethod
    def from_ray(cls, resources: Mapping[str, float]) -> Self:
        """Convert a Ray resource dictionary."""
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def list_cluster_nodes() -> list[NodeResources]:
    """Return the live nodes, or those that the autoscaler may start if they have more capacity."""

    def compute_capacity(nodes: Sequence[NodeResources]) -> tuple[int, int]:
        return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)

    live = [NodeResources.from_ray(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    autoscaled = [NodeResources.from_ray(node) for node in list_autoscaler_nodes()]
    return max(live, autoscaled, key=compute_capacity)


def get_gpu_memory_gb() -> float:
    """Return the memory of one of the cluster's GPUs, or 0 if torch can use none."""
    nodes = list_cluster_nodes()
    if not any(node.gpus for node in nodes):
        return 0.0
    session_name = ray.get_runtime_context().get_session_name()
    return probe_gpu_memory_gb(session_name, is_local=len(nodes) == 1)


def allocate_resources(
    run_count: int, request: ResourceRequest | None = None, run_memory_gb: float = math.inf
) -> ResourceAllocation:
    """Divide the connected cluster among `run_count` runs that need `run_memory_gb` of a GPU."""
    request = request or ResourceRequest()
    memory_fraction = 1.0
    if request.gpus is None:
        if gpu_memory_gb := get_gpu_memory_gb():
            memory_fraction = min(1.0, run_memory_gb / gpu_memory_gb)
        else:
            request = replace(request, gpus=0)
    return compute_allocation(list_cluster_nodes(), run_count, request, memory_fraction)


def compute_allocation(
    nodes: Sequence[NodeResources], run_count: int, request: ResourceRequest, memory_fraction: float
) -> ResourceAllocation:
    """Divide the GPUs of `nodes` among `run_count` runs, or the CPUs if no GPU is used.

    `memory_fraction` is the part of a GPU's memory that one run needs.
    Raises `UserError` if `nodes` cannot satisfy `request` for even one run.
    """
    workers, gpus = request.workers, request.gpus
    total_gpus = sum(node.gpus for node in nodes if node.cpus)
    total_cpus = sum(node.cpus for node in nodes)
    max_node_cpus = max((node.cpus for node in nodes), default=0)
    if gpus is None and not total_gpus:
        gpus = 0
    elif gpus is None:
        gpus = _select_gpu_fraction(run_count, total_gpus, memory_fraction) if workers == 1 else 1.0
    if gpus > 1 or (workers > 1 and 0 < gpus < 1):
        raise UserError(
            f"--gpus={gpus:g} is invalid with --workers={workers}: it must be at most 1, "
            "and either 0 or 1 if there are several workers."
        )

    if request.cpus:
        cpu_options = [request.cpus]
    elif gpus:
        cpu_options = [1]
    else:
        cpus_per_worker = min(total_cpus // (run_count * workers), max_node_cpus, _MAX_THREADS)
        cpu_options = list(range(max(1, cpus_per_worker), 0, -1))
    for cpus in cpu_options:
        slot_count = sum(_count_worker_slots(node, cpus, gpus) for node in nodes)
        if slot_count >= workers:
            return ResourceAllocation(min(run_count, slot_count // workers), cpus, gpus, workers)
    raise UserError(
        f"Cannot schedule {workers} worker(s) with {cpu_options[-1]} CPU(s) and {gpus:g} GPU(s) "
        f"each: the Ray cluster has at most {total_cpus} CPU(s) and {total_gpus} GPU(s), "
        f"with {max_node_cpus} CPU(s) on its largest node."
    )


def _select_gpu_fraction(run_count: int, gpu_count: int, memory_fraction: float) -> float:
    """Return the smallest percentage that covers a run's memory and spreads runs over all GPUs."""
    percentage = math.ceil(100 * memory_fraction)
    if gpu_count > 1:
        # Ray fills one GPU before it uses the next, so leave no room for an additional run.
        runs_per_gpu = math.ceil(run_count / gpu_count)
        percentage = max(percentage, 100 // (runs_per_gpu + 1) + 1)
    return percentage / 100


def _count_worker_slots(node: NodeResources, cpus: int, gpus: float) -> int:
    """Return how many workers with `cpus` and `gpus` fit on `node`."""
    if not gpus:
        return node.cpus // cpus
    workers_per_gpu = int(1 / gpus + 1e-9)  # the epsilon absorbs floating-point error
    return min(node.cpus // cpus, node.gpus * workers_per_gpu)


def get_driver_node_selector() -> dict[str, str]:
    """Return a label selector for the calling node, so that a task shares the driver's disk."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def get_driver_id() -> str:
    """Return `SESSION/JOB_ID`, which identifies this driver across clusters."""
    context = ray.get_runtime_context()
    return f"{context.get_session_name()}/{context.get_job_id()}"


def remove_placement_groups(driver_ids: Sequence[str]) -> None:
    """Remove the placement groups that `driver_ids` created on this cluster.

    Ray never releases a placement group that was pending when its driver was killed.
    """
    prefix = f"{ray.get_runtime_context().get_session_name()}/"
    job_ids = tuple(
        driver_id.removeprefix(prefix) for driver_id in driver_ids if driver_id.startswith(prefix)
    )
    for group_id, group in _list_placement_groups(job_ids).items():
        if group["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group_id)))


def describe_pending_resources() -> str:
    """Return what this driver's runs are waiting for, such as `2 CPUs`, or an empty string."""
    totals: Counter[str] = Counter()
    for group in _list_placement_groups((ray.get_runtime_context().get_job_id(),)).values():
        if group["state"] in ("PENDING", "RESCHEDULING"):
            for bundle in group["bundles"].values():
                totals.update(bundle)
    return format_resources(totals["CPU"], totals["GPU"])


def format_resources(cpus: float, gpus: float) -> str:
    """Return a phrase such as `2 CPUs and 0.5 GPUs`, without the amounts that are zero."""
    amounts = {"CPU": cpus, "GPU": gpus}
    phrases = [f"{n:g} {name}{'' if n == 1 else 's'}" for name, n in amounts.items() if n]
    return " and ".join(phrases)


def _list_placement_groups(job_ids: tuple[str, ...]) -> dict[str, Any]:
    """Return the placement groups of `job_ids` by ID. A group's ID ends with its job's ID."""
    groups = ray.util.placement_group_table()
    return {group_id: group for group_id, group in groups.items() if group_id.endswith(job_ids)}
