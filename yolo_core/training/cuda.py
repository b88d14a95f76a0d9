"""What only a GPU needs: replayed kernels, copies that overlap the step, and a batch size that fits."""

import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from yolo_core.augment.sample import Batch
from yolo_core.models.network import Network
from yolo_core.precision import fast_dtype
from yolo_core.training.device_batch import DeviceBatch, padded_length, to_device

USABLE_MEMORY = 0.7


class CudaGraph:
    """A function of tensors, run as it is when their shapes are new, and from then on as a CUDA graph.

    It holds one graph at a time, since each keeps a whole step's memory.
    """

    def __init__(self, function: Callable[..., Tensor | None]) -> None:
        self._function = function
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._output: Tensor | None = None

    def __call__(self, *tensors: Tensor | None) -> Tensor | None:
        given = [each for each in tensors if each is not None]
        if [each.shape for each in given] != [each.shape for each in self._inputs]:
            self._graph, self._output = torch.cuda.CUDAGraph(), None
            torch.cuda.empty_cache()
            result = self._function(*tensors)
            fixed = [None if each is None else each.clone() for each in tensors]
            self._inputs = [each for each in fixed if each is not None]
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._output = self._function(*fixed)
            return result
        for fixed_input, tensor in zip(self._inputs, given, strict=True):
            fixed_input.copy_(tensor, non_blocking=True)
        self._graph.replay()
        return None if self._output is None else self._output.clone()


def on_device(batches: Iterable[Batch], device: torch.device) -> Iterator[DeviceBatch]:
    """On a GPU, a thread pins and copies the next batch, on a stream of its own, while this one is trained on."""
    if device.type != "cuda":
        yield from (to_device(batch, device) for batch in batches)
        return
    source, stream, length = iter(batches), torch.cuda.Stream(device), 0

    def fetch() -> tuple[DeviceBatch, torch.cuda.Event] | None:
        nonlocal length
        if (batch := next(source, None)) is None:
            return None
        length = max(length, padded_length(len(batch.boxes)))  # Never shorter again, so shapes seldom change.
        with torch.cuda.device(device), torch.cuda.stream(stream):
            return to_device(batch, device, length), stream.record_event()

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
    # The pass also holds a half-size copy of the weights; the optimiser and the EMA hold about ten more.
    per_image = (torch.cuda.memory_allocated(device) - before - weights / 2) / len(images)
    del outputs
    free, _ = torch.cuda.mem_get_info(device)
    return max(1, int((USABLE_MEMORY * free - 10 * weights) / per_image))
