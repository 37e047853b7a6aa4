"""A Ray Train backend whose process group binds only the address of each node.

The store of Ray's own `TorchConfig` binds every interface, even for a single worker.
"""

import os
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed

type _StoreFactory = Callable[[int, int], Any]  # (rank, world_size) -> distributed.Store

_listeners: list[socket.socket] = []  # on rank 0, from `_bind_listener` until its store starts


@dataclass
class LoopbackTorchConfig(TorchConfig):
    """On a local cluster, keeps all DDP traffic on loopback. One worker gets no process group."""

    @property
    def backend_cls(self) -> type[Backend]:
        """The backend that Ray Train calls when it starts the workers."""
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    """Creates the workers' process group, with a file store if they are on one node."""

    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of the node

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """Create the process group on every worker."""
        if len(worker_group) == 1:
            return
        create_store: _StoreFactory
        if len(set(worker_group.execute(_get_node_id))) == 1:
            # A TCP store would send a reverse DNS query, even for loopback.
            create_store = partial(_create_file_store, f"ddp-{uuid.uuid4().hex}")
        else:
            address = worker_group.execute_single(0, _bind_listener)
            create_store = partial(_create_tcp_store, *address)
        worker_group.execute(_init_process_group, backend_config, create_store)


def _get_node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def _bind_listener() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    _listeners.append(socket.create_server((host, 0), family=family))
    return host, _listeners[-1].getsockname()[1]


def _create_file_store(file_name: str, rank: int, world_size: int) -> Any:
    path = Path(ray.get_runtime_context().get_temp_dir()) / file_name
    return distributed.FileStore(str(path), world_size)  # type: ignore[attr-defined]


def _create_tcp_store(host: str, port: int, rank: int, world_size: int) -> Any:
    descriptor = _listeners.pop().detach() if rank == 0 else None
    return distributed.TCPStore(  # type: ignore[attr-defined]
        host, port, world_size, is_master=rank == 0, master_listen_fd=descriptor
    )


def _init_process_group(config: TorchConfig, create_store: _StoreFactory) -> None:
    host = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    context = ray.train.get_context()
    rank, world_size = context.get_world_rank(), context.get_world_size()
    distributed.init_process_group(
        config.backend,
        store=create_store(rank, world_size),
        rank=rank,
        world_size=world_size,
        timeout=timedelta(seconds=config.timeout_s),
    )
