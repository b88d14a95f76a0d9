"""This worker's place among the others, and the ways in which they agree."""

import os
import socket
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import get_device
from torch import Tensor

from rayolo.runtime.cores import usable_cores

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device
    cpus: int
    """This worker's share of its node's CPUs."""
    on_node: int = 1
    """How many of the ranks are on this node."""

    @classmethod
    def join(cls) -> "Ranks":
        context, device = ray.train.get_context(), get_device()
        rank, count = context.get_world_rank(), context.get_world_size()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if count > 1:
            start_process_group(rank, count, device)
        node = next(each for each in ray.nodes() if each["NodeID"] == ray.get_runtime_context().get_node_id())
        cpus = min(int(node["Resources"].get("CPU", 1)), usable_cores())
        on_node = context.get_local_world_size()
        return cls(rank, count, device, max(1, cpus // on_node), on_node)

    def all_reduce(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value, on every rank."""
        holder = [value]
        if self.count > 1:
            dist.broadcast_object_list(holder)
        return holder[0]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value on rank 0, and nothing on the others."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count if self.rank == 0 else []
        dist.gather_object(value, values or None)
        return values


def start_process_group(rank: int, count: int, device: torch.device) -> None:
    """As Ray's torch backend does, but listening on the node's own address, where torch would take every one."""
    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
    descriptor = listener.detach() if listener else None
    store = dist.TCPStore(host, port, count, is_master=rank == 0, master_listen_fd=descriptor)  # type: ignore[attr-defined]
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=count)
