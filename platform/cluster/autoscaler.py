"""The nodes that Ray's autoscaler can start. Ray 2.61 has no API that reports them."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import ray
import yaml

log = logging.getLogger(__name__)

# Set for the drivers of a one-node cluster that Threatweave has started.
LOCAL_CLUSTER_VARIABLE = "THREATWEAVE_LOCAL_CLUSTER"
# `ray up` writes the cluster config here on the head, with each node type's resources filled in.
_CLUSTER_CONFIG_PATH = "~/ray_bootstrap_config.yaml"
_DEFAULT_MAX_WORKERS = 2  # as in Ray's launcher
_LOG_INTERVAL_SECONDS = 15


def list_autoscaler_nodes() -> list[Mapping[str, float]]:
    """Return the resources of the head and of every worker that the cluster config allows."""
    if LOCAL_CLUSTER_VARIABLE in os.environ:
        return []  # no node can join a loopback cluster, even on a machine that is also a head
    path = Path(_CLUSTER_CONFIG_PATH).expanduser()
    config = yaml.safe_load(path.read_bytes()) if path.exists() else None
    if not config or "available_node_types" not in config:
        return []
    max_workers = config.get("max_workers", _DEFAULT_MAX_WORKERS)
    head, workers = [], []
    for name, node_type in config["available_node_types"].items():
        resources = node_type.get("resources", {})
        if name == config["head_node_type"]:
            head.append(resources)
        else:
            workers += [resources] * node_type.get("max_workers", max_workers)
    workers.sort(key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)), reverse=True)
    return head + workers[:max_workers]


def wait_for_first_cpu() -> None:
    """If the cluster has no CPU and no known config, as under KubeRay, wait for a worker node."""
    if not ray.cluster_resources().get("CPU") and not list_autoscaler_nodes():
        wait_for_resources(ray.remote(num_cpus=1)(lambda: None).remote(), "1 CPU")


def wait_for_resources[T](task: ray.ObjectRef[T], resources: str) -> T:
    """Return the result of a short `task`. Until then, log that it needs `resources`."""
    while not ray.wait([task], timeout=_LOG_INTERVAL_SECONDS)[0]:
        log.info("Ray is waiting for %s.", resources)
    return ray.get(task)
