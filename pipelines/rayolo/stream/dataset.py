"""One rank's ordered stream of batches for the rest of the run, through Ray Data."""

import socket
import warnings
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray
from ray.data import ExecutionResources, TaskPoolStrategy
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayolo.runtime import ray_internals
from rayolo.runtime.outages import Patience
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.stream.mosaic_worker import Feed
from yolo_core.augment.sample import Batch

# Ray Data lays out all of a Dataset's tasks before it starts one, and keeps their statistics until it ends.
# Half a million images a Dataset bounds both.
WINDOWS_PER_DATASET = 4096


def warm_up() -> None:
    """Have a Mosaic worker do its imports now, while the caller does its own."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    ray.remote(_load_this_module).options(num_cpus=0, scheduling_strategy=here).remote()


def _load_this_module() -> None:
    """Unpickling it does that."""


def stream_batches(feed: Feed, first_step: int, tasks: int, cpus_per_task: float = 1) -> Iterator[Batch]:
    """The batches from `first_step` on, made by up to `tasks` Mosaic workers, on this node while it has room.

    An outage of storage is waited for here. Ray's own retries of a task would be silent, and have no end.
    """
    step, patience = first_step, Patience()
    while True:
        try:
            for batch in _stream(feed, step, tasks, cpus_per_task):
                yield batch
                step, patience = step + 1, Patience()
            return
        except ray.exceptions.RayTaskError as error:
            if not isinstance(error.cause, StorageUnavailable):
                raise
            patience.wait_after(error.cause)


def _stream(feed: Feed, first_step: int, tasks: int, cpus_per_task: float) -> Iterator[Batch]:
    shared, windows = ray.put(feed), feed.plan.windows(first_step)
    for start in range(0, len(windows), WINDOWS_PER_DATASET):
        dataset = _dataset(feed, shared, windows[start : start + WINDOWS_PER_DATASET], first_step, tasks, cpus_per_task)
        for bundle in dataset.iter_internal_ref_bundles():
            for block in ray.get(list(bundle.block_refs)):
                yield from _unpack(block, feed.image_size)


def _dataset(
    feed: Feed, shared: "ray.ObjectRef[Feed]", windows: range, first_step: int, tasks: int, cpus_per_task: float
) -> ray.data.Dataset:
    batch_bytes = len(feed.plan.share(feed.rank)) * feed.image_size**2 * 3
    plan = ray.data.from_blocks([pa.table({"window": [window]}) for window in windows])
    context = plan.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = batch_bytes  # So each batch leaves its task as soon as it is finished.
    ray_internals.pace(context, feed.plan.window_steps)
    context.execution_no_progress_timeout_s = -1  # The stream stands still through compiling and validation.
    context.memory_usage_poll_interval_s = None
    context.execution_options.preserve_order = True
    # Ray Data keeps half of the budget in reserve, and a later task's whole window waits for the one before it.
    budget = 2 * (tasks + 1) * feed.plan.window_steps * batch_bytes
    context.execution_options.resource_limits = ExecutionResources.for_limits(object_store_memory=budget)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # Placement has no named parameter yet.
    dataset: ray.data.Dataset = plan.map_batches(
        _make_window,
        fn_args=(shared, first_step),
        batch_size=None,
        batch_format="pyarrow",
        compute=TaskPoolStrategy(size=tasks),
        num_cpus=cpus_per_task,
        scheduling_strategy=ray_internals.here_while_there_is_room(),
    )
    return dataset


def _make_window(rows: pa.Table, shared: "ray.ObjectRef[Feed]", first_step: int) -> Iterator[pa.Table]:
    cv2.setNumThreads(1)
    feed = ray.get(shared)
    try:
        for window in rows["window"].to_pylist():
            for batch in feed.batches(window, first_step):
                yield pa.table({name: _cell(array) for name, array in vars(batch).items() if array is not None})
    except StorageUnavailable as error:
        raise StorageUnavailable(f"A Mosaic worker on {socket.gethostname()} cannot read images. {error}") from None


def _cell(array: NDArray[Any]) -> pa.Array:
    """A column of one row that holds the array's memory, uncopied."""
    offsets = pa.py_buffer(np.array([0, array.nbytes], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(array.reshape(-1))])


def _unpack(block: pa.Table, size: int) -> Iterator[Batch]:
    layouts = {"images": (np.uint8, (size, size, 3)), "boxes": (np.float32, (6,)), "colours": (np.float32, (3, 3))}
    for row in range(len(block)):
        arrays: dict[str, Any] = {}
        for name in block.column_names:
            dtype, shape = layouts[name]
            # Straight from the column's memory: an Arrow scalar would be a copy.
            (cell,) = (chunk for chunk in block[name].slice(row, 1).chunks if len(chunk))
            _, offsets, values = cell.buffers()
            start, stop = np.frombuffer(offsets, np.int64)[cell.offset : cell.offset + 2].tolist()
            arrays[name] = np.frombuffer(values[start:stop] if stop else b"", dtype).reshape(-1, *shape)
        yield Batch(**arrays)
