"""The one image decoder, for ingest, training and prediction alike."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.TiffImagePlugin import MAX_SAMPLESPERPIXEL, SAMPLESPERPIXEL
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory

from yolo_core.bands import Bands, bands_to_rgb, interleaved, on_white
from yolo_core.errors import InputError
from yolo_core.image_formats import PILLOW_FORMATS, why_unread
from yolo_core.jpeg import decode_jpeg
from yolo_core.pixel_rules import FIRST_PIXEL_RULE, PIXEL_RULE
from yolo_core.tiff import (
    MAX_COUNTED_PAGES,
    TIFF_SIGNATURES,
    directories,
    extra_tiff_pages,
    has_raw_bands,
    read_bands,
    stored_size,
)

RARE_SUFFIXES = (".avif", ".gif", ".jpe", ".mpo", ".jp2", ".j2k", ".jpf", ".jpx", ".ppm", ".pgm", ".pbm", ".pnm")
"""Of formats that many tools do not read, so that people keep a converted copy beside the file."""
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", *RARE_SUFFIXES)
MAX_PIXELS = 80_000_000

_TOO_LARGE = f"the image has more than {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"
_DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    TypeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    struct.error,
)
# For each EXIF orientation, what makes the stored pixels upright: whether to swap the axes,
# then whether to mirror x, and y.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    """The upright size, and the EXIF orientation of the stored pixels."""

    width: int
    height: int
    orientation: int
    is_jpeg: bool


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    """Upright RGB, (height, width, 3)."""
    extra_pages: int = 0
    """Pages or frames after the first."""
    extra_bands: int = 0
    """Bands that are neither colour nor transparency."""
    plain: bool = True
    """Whether it is a kind of image that every pixel rule treats alike."""

    @property
    def pages_note(self) -> str | None:
        count = f"{self.extra_pages + 1:,}{' or more' if self.extra_pages >= MAX_COUNTED_PAGES else ''}"
        note = f"only the first of its {count} pages or frames is used; save each as a file to use them all"
        return note if self.extra_pages else None

    @property
    def bands_note(self) -> str | None:
        count = "1 band that is" if self.extra_bands == 1 else f"{self.extra_bands:,} bands that are"
        return f"it has {count} neither colour nor transparency, and not used" if self.extra_bands else None


def read_header(data: bytes) -> Header:
    with _faults_named(data):
        if tiff := _raw_tiff(data):
            return _header(stored_size(tiff), _tiff_orientation(tiff))
        with _opened(data) as image:
            if image.format == "TIFF":  # Pillow turns a TIFF upright by itself.
                return Header(*image.size, _orientation(image), False)
            return _header(image.size, _orientation(image), _is_jpeg(image))


def image_size(data: bytes) -> tuple[int, int]:
    """The upright width and height, without decoding."""
    return read_header(data)[:2]


def decode_image(
    data: bytes, long_side: int | None = None, rule: int = PIXEL_RULE, checked: bool = False
) -> NDArray[np.uint8]:
    """The pixels of `read_image`."""
    return read_image(data, long_side, rule, checked).pixels


def read_image(data: bytes, long_side: int | None = None, rule: int = PIXEL_RULE, checked: bool = False) -> Decoded:
    """An image file as upright 8-bit RGB, and what that leaves out. What is transparent becomes white.

    Args:
        data: The file's bytes.
        long_side: A JPEG is decoded at 1/2, 1/4 or 1/8 if its long side stays at least this.
        rule: The pixel rule of the model that will see it.
        checked: The file is in a snapshot, so it is not searched for a cut, which its ingest may have let pass.
    """
    with _faults_named(data):
        if tiff := _raw_tiff(data):
            pixels, unused = bands_to_rgb(read_bands(data, tiff))
            found = Decoded(_upright(pixels, _tiff_orientation(tiff)), extra_tiff_pages(data), unused, plain=False)
        else:
            with _opened(data) as image:
                if _is_jpeg(image):  # An MPO's further pictures are previews, gain maps or the other eye's view.
                    return Decoded(_upright(decode_jpeg(data, image, long_side, checked), _orientation(image)))
                found = _decoded(image, _deep_colours(data, image))
                pages = extra_tiff_pages(data) if image.format == "TIFF" else getattr(image, "n_frames", 1) - 1
                found = found._replace(extra_pages=pages)
    if rule == FIRST_PIXEL_RULE and not found.plain and (first := by_first_rule(data)) is not None:
        return found._replace(pixels=first)
    return found


def by_first_rule(data: bytes) -> NDArray[np.uint8] | None:
    """The pixels that the first pixel rule gives, or None for a kind of file that it did not read."""
    if (tiff := _raw_tiff(data)) and tiff.get(SAMPLESPERPIXEL, 1) > MAX_SAMPLESPERPIXEL:
        return None  # Pillow would refuse it too, but with a line on the terminal.
    with suppress(*_DAMAGE), _opened(data) as image:
        if image.format in ("PNG", "BMP", "WEBP", "TIFF") and image.mode not in ("I", "F"):
            return pillow_to_rgb(image, FIRST_PIXEL_RULE)
    return None


def array_to_rgb(samples: NDArray[Any], rule: int) -> NDArray[np.uint8]:
    """16-bit grey or RGB samples, as a file of them would be read."""
    if rule == FIRST_PIXEL_RULE:
        samples = (samples >> 8).astype(np.uint8)
    return bands_to_rgb(interleaved(samples))[0]


def pillow_to_rgb(image: Image.Image, rule: int) -> NDArray[np.uint8]:
    """An image that Pillow holds, upright."""
    if rule != FIRST_PIXEL_RULE or image.mode in ("I", "F"):
        return _decoded(image, None).pixels
    orientation = _turn_to_make(image)
    return _upright(array_to_rgb(np.asarray(image), rule) if "16" in image.mode else on_white(image), orientation)


@contextmanager
def _faults_named(data: bytes) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise InputError(why_unread(data)) from error
    except (*_DAMAGE, cv2.error) as error:
        raise InputError(f"the image is damaged or cut short ({error})") from error


def _opened(data: bytes) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
    _check_size(*image.size)
    return image


def _raw_tiff(data: bytes) -> Directory | None:
    """The first directory of a TIFF whose bands are read without Pillow's modes."""
    first = next(directories(data), None) if data.startswith(TIFF_SIGNATURES) else None
    if first is None or not has_raw_bands(first):
        return None
    _check_size(*stored_size(first))
    return first


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(_TOO_LARGE)


def _is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _decoded(image: Image.Image, bands: Bands | None) -> Decoded:
    orientation = _turn_to_make(image)
    if bands is None and image.mode.partition(";")[0] in ("I", "F", "LA", "RGBA"):
        bands = interleaved(np.asarray(image))
    if bands is None:
        return Decoded(_upright(on_white(image), orientation))
    pixels, unused = bands_to_rgb(bands)
    return Decoded(_upright(pixels, orientation), 0, unused, plain=not unused and bands.colours.dtype == np.uint8)


def _deep_colours(data: bytes, image: ImageFile.ImageFile) -> Bands | None:
    """Pillow keeps only the high byte of 16-bit colour."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return None
    if image.format == "PNG":
        deep = ";16" in str(image.tile[0].args)
    else:  # Pillow's own decoder is for a PPM whose highest value is not 255. It hides a JPEG 2000's depth.
        deep = image.format == "JPEG2000" or (image.format == "PPM" and image.tile[0].codec_name == "ppm")
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if deep else None
    if samples is None or samples.dtype != np.uint16 or samples.ndim != 3:
        return None
    return interleaved(samples[..., [2, 1, 0, 3][: samples.shape[2]]])


def _header(size: tuple[int, int], orientation: int, is_jpeg: bool = False) -> Header:
    width, height = size[::-1] if ORIENTATIONS[orientation][0] else size
    return Header(width, height, orientation, is_jpeg)


def _turn_to_make(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)


def _tiff_orientation(directory: Directory) -> int:
    orientation = directory.get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in ORIENTATIONS else 1


def _orientation(image: Image.Image) -> int:
    # `getexif` would decode a whole PNG to look for a tag behind its pixels.
    # An AVIF is turned by its irot and imir boxes alone, which Pillow gives as this tag.
    exif = image.getexif() if image.format == "TIFF" else Image.Exif()
    try:
        if "exif" in image.info:
            exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1  # Viewers show an image with broken EXIF data as it is stored.
    return int(orientation) if orientation in ORIENTATIONS else 1


def _upright(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    swap, mirror_x, mirror_y = ORIENTATIONS[orientation]
    turned = cv2.transpose(pixels) if swap else pixels
    if mirror_x or mirror_y:
        turned = cv2.flip(turned, -1 if mirror_x and mirror_y else int(mirror_x))
    return np.asarray(turned, np.uint8)
