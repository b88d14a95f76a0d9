"""Images in, boxes out."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile

from yolo_core import images as image_files
from yolo_core.detections import PREDICTION, Detections, Thresholds
from yolo_core.errors import InputError
from yolo_core.letterbox import Letterboxed, letterbox
from yolo_core.models.config import check_image_size
from yolo_core.models.fusion import fused_copy
from yolo_core.models.network import Network
from yolo_core.nms import suppress
from yolo_core.precision import fast_dtype
from yolo_core.weights.files import load_network

ImageSource = NDArray[np.uint8] | NDArray[np.uint16] | Image.Image | bytes | str | os.PathLike[str]
"""RGB pixels (height, width, 3), which with 16 bits may also be grey; a Pillow image; a file's bytes; or its path."""

_IMAGES_IN_MEMORY = 64
# A CPU is quickest while a batch's activations stay in its cache; a GPU wants to be filled.
_CPU_BATCH_PIXELS = 4 * 640 * 640
_GPU_BATCH_PIXELS = 32 * 640 * 640


class Detector:
    """Finds objects with its own copy of a network.

    By default it computes in float32. With `fast` it runs the convolutions in the device's quickest
    type and decodes large JPEGs at a reduced size, which moves boxes slightly.
    """

    def __init__(
        self,
        network: Network,
        device: torch.device | str | None = None,
        image_size: int | None = None,
        square: bool = False,
        fast: bool = False,
    ):
        self.config = network.config
        self.image_size = self.config.image_size if image_size is None else image_size
        check_image_size(self.image_size, self.config.strides)
        self.square = square
        self.fast = fast
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._dtype = fast_dtype(self.device) if fast else torch.float32
        self._network = fused_copy(network).to(self.device, self._dtype).to(memory_format=torch.channels_last)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: torch.device | str | None = None,
        image_size: int | None = None,
        square: bool = False,
        fast: bool = False,
    ) -> "Detector":
        """From a weights file of any supported kind, or a folder that holds `model.safetensors`."""
        file = Path(path, "model.safetensors") if Path(path).is_dir() else Path(path)
        return cls(load_network(_read(file), str(file)), device, image_size, square, fast)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    def __call__(
        self, images: ImageSource | Iterable[ImageSource], thresholds: Thresholds = PREDICTION
    ) -> list[Detections]:
        """The detections of each image, in order. A lone image counts as a list of one."""
        remaining = _each_image(images)
        found: list[Detections] = []
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            while chunk := list(islice(remaining, _IMAGES_IN_MEMORY)):
                found += self.detect(list(threads.map(self.prepare, chunk)), thresholds)
        return found

    def prepare(self, image: ImageSource) -> Letterboxed:
        """Decode and letterbox one image, by the model's pixel rule. Safe to call from several threads."""
        if isinstance(image, str | os.PathLike):
            data = _read(Path(image))
            try:
                return self.prepare(data)
            except InputError as error:
                raise InputError(f"{image}: {error}") from error
        if isinstance(image, bytes):
            return self.prepare_file(image)[0]
        if (
            isinstance(image, ImageFile.ImageFile)
            and image.tile
            and image.fp
            and image.format in ("PNG", "TIFF")
            and not image.tell()
        ):
            image.fp.seek(0)  # It is not loaded yet, and loading would keep only 8 bits of deep colour.
            return self.prepare(image.fp.read())
        if isinstance(image, Image.Image):
            return self._letterbox(image_files.pillow_to_rgb(image, self.config.pixel_rule))
        return self._letterbox(_as_rgb(image, self.config.pixel_rule))

    def prepare_file(self, data: bytes, checked: bool = False) -> tuple[Letterboxed, list[str]]:
        """As `prepare`, with a note on each thing in the file that is not searched. `checked` is as in `read_image`."""
        decoded = image_files.read_image(data, self.image_size if self.fast else None, self.config.pixel_rule, checked)
        size = image_files.image_size(data) if self.fast else None
        return self._letterbox(decoded.pixels, size), [
            note for note in (decoded.pages_note, decoded.bands_note) if note
        ]

    def _letterbox(self, pixels: NDArray[np.uint8], original_size: tuple[int, int] | None = None) -> Letterboxed:
        return letterbox(pixels, self.image_size, max(self.config.strides), self.square, original_size)

    def detect(self, images: Sequence[Letterboxed], thresholds: Thresholds = PREDICTION) -> list[Detections]:
        """The detections of each prepared image, in order. Images of one shape run together."""
        thresholds = thresholds.with_default_limit(self.config.max_detections)
        by_shape: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for position, image in enumerate(images):
            by_shape[image.pixels.shape].append(position)
        budget = _CPU_BATCH_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS
        found: dict[int, Detections] = {}
        for (height, width, _), positions in by_shape.items():
            batch_size = math.ceil(budget / (height * width))
            for start in range(0, len(positions), batch_size):
                batch = positions[start : start + batch_size]
                pixels = np.stack([images[position].pixels for position in batch])
                for position, detections in zip(batch, self._detect_batch(pixels, thresholds), strict=True):
                    found[position] = images[position].restore(detections)
        return [found[position] for position in range(len(images))]

    @torch.inference_mode()
    def _detect_batch(self, pixels: NDArray[np.uint8], thresholds: Thresholds) -> list[Detections]:
        """pixels: (batch, height, width, 3). Boxes come back in those pixels."""
        inputs = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).to(self._dtype).div_(255)
        candidates = self._network.heads.candidates(self._network(inputs), thresholds.confidence)
        return [suppress(boxes, scores, thresholds) for boxes, scores in candidates]


def _each_image(images: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    if isinstance(images, bytes | str | os.PathLike | Image.Image) or (
        isinstance(images, np.ndarray) and images.ndim < 4
    ):
        yield images
    else:
        yield from images


def _as_rgb(image: object, rule: int) -> NDArray[np.uint8]:
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"An image is an array, a Pillow image, the bytes of a file or a path, not {type(image).__name__}."
        )
    if image.size and image.dtype == np.uint8 and image.shape[2:] == (3,):
        return image
    if image.size and image.dtype.type is np.uint16 and image.ndim > 1 and image.shape[2:] in ((), (1,), (3,)):
        return image_files.array_to_rgb(image, rule)
    raise InputError(
        f"An image array must be uint8 RGB (height, width, 3), or uint16 RGB or grey, not {image.dtype} {image.shape}."
    )


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
