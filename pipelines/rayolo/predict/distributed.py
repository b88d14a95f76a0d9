"""Sharing a large input between workers with Ray Data."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray
import ray.data
import torch

from rayolo.predict.inputs import Item
from rayolo.predict.records import SCHEMA
from rayolo.predict.worker import Settings, Worker
from rayolo.runtime.cluster import connected
from yolo_core.errors import RunError
from yolo_core.models.network import Network
from yolo_core.weights.files import load_network, network_to_bytes

_CPUS_A_WORKER = 2


class RayWorker:
    """A `Worker` that takes and gives Arrow tables. Each input row is one numbered chunk."""

    def __init__(self, weights: "ray.ObjectRef[bytes]", settings: Settings, threads: int):
        torch.set_num_threads(threads)
        self._worker = Worker(load_network(ray.get(weights), "the model"), settings)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for row in block.to_pylist():
            table = pa.concat_tables(self._worker.run(pickle.loads(row["items"])))
            yield table.append_column("chunk", pa.repeat(row["chunk"], len(table)))


def predict_on_ray(
    network: Network,
    settings: Settings,
    chunks: Sequence[Sequence[Item]],
    workers: int | None,
    advance: Callable[[int], None],
) -> pa.Table | None:
    """The rows of every chunk, in order; None if no node that can see the files has a CPU or GPU for Ray."""
    # Other machines cannot see this one's files.
    local = any(item.source.is_local or (item.annotated and item.annotated.is_local) for c in chunks for item in c)
    with connected():
        count, resources = _placement(local, workers)
        if not count:
            return None
        weights = ray.put(network_to_bytes(network))
        threads = max(1, int(resources["num_cpus"]))
        # These pickles only pass between this process and its own workers; none is stored.
        blocks = [pa.table({"chunk": [number], "items": [pickle.dumps(chunk)]}) for number, chunk in enumerate(chunks)]
        count = min(count, len(chunks))
        dataset = ray.data.from_arrow(blocks).map_batches(
            RayWorker,
            fn_constructor_args=(weights, settings, threads),
            batch_size=None,
            batch_format="pyarrow",
            # One worker is enough to start, so a busy cluster slows the job and does not stall it.
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=count),
            **resources,
        )
        tables = []
        try:
            for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                tables.append(table)
                advance(len(table))
        except ray.exceptions.RayError as error:
            raise RunError(f"A prediction worker failed: {str(error).strip().splitlines()[-1]}") from error
    return pa.concat_tables(tables).sort_by("chunk").select(SCHEMA.names)


def _placement(local: bool, workers: int | None) -> tuple[int, dict[str, Any]]:
    """How many workers to start, and what each reserves: a GPU if there are any, or else some CPUs."""
    here = ray.get_runtime_context().get_node_id()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and (not local or node["NodeID"] == here)]
    cpus, gpus = ([int(node.get(kind, 0)) for node in nodes] for kind in ("CPU", "GPU"))
    where = {"label_selector": {"ray.io/node-id": here}} if local else {}
    if sum(gpus):
        return workers or sum(gpus), {"num_gpus": 1, "num_cpus": 0, **where}
    if not sum(cpus):
        return 0, {}
    each = max(1, min(sum(cpus) // workers if workers else _CPUS_A_WORKER, max(cpus)))
    return workers or sum(count // each for count in cpus), {"num_cpus": each, **where}
