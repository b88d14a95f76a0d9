"""A split's images, each exactly once, through a detector."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.split import Split
from rayolo.runtime.cores import keep_torch_to_usable_cores
from rayolo.runtime.outages import patiently
from rayolo.runtime.progress import progress
from yolo_core.detections import VALIDATION, Detections, detection_limit
from yolo_core.metrics import Truth

if TYPE_CHECKING:
    from yolo_core.detector import Detector
    from yolo_core.letterbox import Letterboxed

CHUNK_IMAGES = 64
CACHE_BYTES = 1 << 30
DECODING_THREADS = 4


def truths(split: Split) -> list[Truth]:
    """Each image's labels, in the split's order."""
    boxes, classes, ignored, offsets = split.boxes, split.classes, split.ignored, split.box_offsets
    spans = map(slice, offsets[:-1], offsets[1:])
    return [Truth(boxes[span], classes[span], ignored[span]) for span in spans]


def max_detections_for(*splits: Split) -> int:
    """How many boxes to keep for an image, so that the fullest image of these splits loses none."""
    return detection_limit(max(int(np.diff(split.box_offsets).max(initial=0)) for split in splits))


class ValidationImages:
    """Reads a split's original files, and keeps them letterboxed while they fit `cache_bytes`.

    The labels decide how many boxes are kept, so that every model is scored alike. Where `split` is only a part
    of what is scored, give the `max_detections` of the whole.
    """

    def __init__(self, split: Split, cache_bytes: int = CACHE_BYTES, max_detections: int | None = None) -> None:
        self._split = split
        self._thresholds = VALIDATION.with_default_limit(max_detections or max_detections_for(split))
        self._cache_bytes = cache_bytes
        self._chunks = list(_chunks(split.groups))
        self._cache: dict[int, list[Letterboxed]] = {}
        self._cached_bytes = 0
        self._cached_geometry: object = None

    def detect(self, detector: "Detector", advance: Callable[[int], object] | None = None) -> list[Detections]:
        """Detections in the split's order. `advance` is told how many more images are done."""
        geometry = (
            detector.image_size,
            detector.square,
            detector.fast,
            detector.config.strides,
            detector.config.pixel_rule,
        )
        if geometry != self._cached_geometry:
            self._cache, self._cached_bytes, self._cached_geometry = {}, 0, geometry
        found: dict[int, Detections] = {}
        for indices, images in zip(self._chunks, self._prepared(detector), strict=True):
            found.update(zip(indices.tolist(), detector.detect(images, self._thresholds), strict=True))
            if advance:
                advance(len(images))
        return [found[index] for index in range(len(self._split))]

    def _prepared(self, detector: "Detector") -> Iterator[list["Letterboxed"]]:
        """Each chunk's images, read and decoded one chunk ahead of the detector."""
        with ThreadPoolExecutor(DECODING_THREADS) as decoders, ThreadPoolExecutor(1) as reader:

            def load(chunk: int) -> list["Letterboxed"]:
                if chunk in self._cache:
                    return self._cache[chunk]
                files = patiently(lambda: self._split.read(self._chunks[chunk]))
                images = list(decoders.map(lambda file: detector.prepare_file(file, checked=True)[0], files))
                size = sum(image.pixels.nbytes for image in images)
                if self._cached_bytes + size <= self._cache_bytes:
                    self._cache[chunk] = images
                    self._cached_bytes += size
                return images

            pending = None
            for chunk in range(len(self._chunks)):
                ready, pending = pending, reader.submit(load, chunk)
                if ready:
                    yield ready.result()
            if pending:
                yield pending.result()


def detect_split(
    detector: "Detector", split: Split, description: str, max_detections: int | None = None
) -> list[Detections]:
    """One pass over a split, with a progress bar. `max_detections` is as for `ValidationImages`."""
    keep_torch_to_usable_cores()
    with progress(description, len(split)) as bar:
        return ValidationImages(split, 0, max_detections).detect(detector, bar.advance)


def _chunks(groups: NDArray[np.int64]) -> Iterator[NDArray[np.intp]]:
    """Image numbers, in runs of whole row groups, so that no row group is fetched twice."""
    order = np.argsort(groups, kind="stable")
    start = 0
    for end in (np.flatnonzero(np.diff(groups[order])) + 1).tolist():
        if end - start >= CHUNK_IMAGES:
            yield order[start:end]
            start = end
    if start < len(order):
        yield order[start:]
