"""What only a GPU needs: replayed kernels, copies that overlap the step, and a batch size that fits."""

import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from yolo_core.augment.sample import Batch
from yolo_core.models.network import Network
from yolo_core.precision import fast_dtype
from yolo_core.training.transfer import DeviceBatch, to_device

USABLE_MEMORY = 0.7


def recorded(function: Callable[[], None]) -> Callable[[], None]:
    """`function`, which works in place on fixed tensors, run once as it is and from then on as a CUDA graph."""
    graph: torch.cuda.CUDAGraph | None = None

    def call() -> None:
        nonlocal graph
        if graph is not None:
            graph.replay()
            return
        function()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            function()

    return call


def on_device(batches: Iterable[Batch], device: torch.device) -> Iterator[DeviceBatch]:
    """On a GPU, a thread pins and copies the next batch, on a stream of its own, while this one is trained on."""
    if device.type != "cuda":
        yield from (to_device(batch, device) for batch in batches)
        return
    source, stream = iter(batches), torch.cuda.Stream(device)

    def fetch() -> tuple[DeviceBatch, torch.cuda.Event] | None:
        if (batch := next(source, None)) is None:
            return None
        with torch.cuda.device(device), torch.cuda.stream(stream):
            return to_device(batch, device), stream.record_event()

    with ThreadPoolExecutor(1) as thread:
        ahead = [thread.submit(fetch), thread.submit(fetch)]
        while fetched := ahead.pop(0).result():
            ahead.append(thread.submit(fetch))
            batch, copied = fetched
            torch.cuda.current_stream(device).wait_event(copied)
            for tensor in batch:
                if tensor is not None:
                    tensor.record_stream(torch.cuda.current_stream(device))
            yield batch


def largest_batch(network: Network, device: torch.device) -> int:
    """How many images a step can hold, from the memory that a pass over two takes."""
    probe, size = copy.deepcopy(network).to(device).train(), network.config.image_size
    images = torch.zeros(2, 3, size, size, device=device)
    before = torch.cuda.memory_allocated(device)
    with torch.autocast("cuda", fast_dtype(device), cache_enabled=False):
        outputs = probe(images)
    weights = sum(parameter.nbytes for parameter in probe.parameters())
    # The pass also holds a half-size copy of the weights; the optimiser and the average hold about ten more.
    per_image = (torch.cuda.memory_allocated(device) - before - weights / 2) / len(images)
    del outputs
    free, _ = torch.cuda.mem_get_info(device)
    return max(1, int((USABLE_MEMORY * free - 10 * weights) / per_image))
