"""Reading and writing video, with the FFmpeg inside OpenCV."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from rayolo.predict.containers import is_whole
from rayolo.runtime.defaults import library_defaults
from rayolo.runtime.storage.location import Location
from yolo_core.drawing import shrunk
from yolo_core.errors import InputError, RunError

# OpenCV answers alike at the end of a file and at a frame that it cannot decode, so only asking again tells which.
_MOST_BAD_FRAMES_IN_A_ROW = 1000
_MPEG4_LONGEST_SIDE = 8190


class Frame(NamedTuple):
    number: int
    seconds: float
    pixels: NDArray[np.uint8]
    """Upright RGB (height, width, 3)."""


class Video(ExitStack):
    """An open video, and an annotated copy that is built frame by frame. Use it in a `with`."""

    def __init__(self, source: Location, every: int):
        super().__init__()
        self.enter_context(library_defaults())  # One of them is for OpenCV, and this may be a worker of Ray's.
        self._source, self._every = source, every
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._capture = cv2.VideoCapture()
        self._writer = cv2.VideoWriter()
        self.callback(self._capture.release)
        self.callback(self._writer.release)

    def frames(self) -> Iterator[Frame]:
        """Every `every`th frame. After the last one, raises InputError if the file is damaged."""
        path = self.local_path
        if not self._capture.open(str(path), cv2.CAP_FFMPEG):
            raise InputError("not a video that can be read: it is damaged, cut short or of an unknown kind")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        expected = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        number, skipped = 0, False
        while True:
            if not self._capture.grab():
                if not any(self._capture.grab() for _ in range(min(expected - number, _MOST_BAD_FRAMES_IN_A_ROW))):
                    break
                skipped = True
            if number % self._every == 0:
                decoded, bgr = self._capture.retrieve()
                if not decoded:
                    raise InputError(f"frame {number} of the video cannot be decoded")
                pixels = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
                yield Frame(number, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, pixels)
            number += 1
        frames_may_be_missing = not 0 < expected <= number
        if not number or (skipped and frames_may_be_missing) or not is_whole(path, frames_may_be_missing):
            raise InputError(f"the video is damaged or cut short: {number} of its frames could be read")

    def append(self, pixels: NDArray[np.uint8]) -> None:
        pixels = shrunk(pixels, _MPEG4_LONGEST_SIDE)
        if not self._writer.isOpened():
            rate = self._capture.get(cv2.CAP_PROP_FPS) / self._every
            size = pixels.shape[1], pixels.shape[0]
            if not self._writer.open(str(self._scratch / "copy.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), rate, size):
                raise RunError(f"MPEG-4 cannot hold {size[0]}x{size[1]} pixels at {rate:g} frames a second")
        self._writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))

    def finish_copy(self) -> bytes | None:
        """The annotated copy; None if it has no frames."""
        if not self._writer.isOpened():
            return None
        self._writer.release()
        return (self._scratch / "copy.mp4").read_bytes()

    @cached_property
    def local_path(self) -> Path:
        """A plain name in the scratch folder, since FFmpeg reads patterns into names such as `50%d.mp4`."""
        path = self._scratch / f"source{Path(self._source.name).suffix}"
        if self._source.is_local:
            path.symlink_to(str(self._source))
        else:
            with self._source.open() as remote, path.open("wb") as local:
                shutil.copyfileobj(remote, local, 16 << 20)
        return path
