"""From an image's bands to RGB: which are colour, and whether the one that is called alpha is transparency."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolo_core.depth import to_eight_bits

_CLEAR, _OPAQUE = 8, 248  # Lossy formats blur 0 and 255 a little.
_TEXTURED_SHARE = 0.1


class Bands(NamedTuple):
    """An image's samples, at their own depth."""

    colours: NDArray[Any]
    """(height, width, 1 or 3)"""
    alpha: NDArray[Any] | None = None
    """(height, width): the band that the file calls alpha."""
    unused: int = 0
    """How many more bands the file has."""
    premultiplied: bool = False
    alpha_is_default: bool = False
    """Whether the format's writers call any further band alpha, as TIFF's do."""


def interleaved(samples: NDArray[Any]) -> Bands:
    """Of grey or RGB samples, with or without alpha: (height, width) or (height, width, 1 to 4)."""
    samples = np.atleast_3d(samples.astype(samples.dtype.newbyteorder("="), copy=False))
    return Bands(samples) if samples.shape[2] % 2 else Bands(samples[..., :-1], samples[..., -1])


def bands_to_rgb(bands: Bands) -> tuple[NDArray[np.uint8], int]:
    """8-bit RGB with what is transparent made white, and how many bands that leaves unused."""
    colours = np.ascontiguousarray(to_eight_bits(bands.colours))
    if colours.shape[2] == 1:
        colours = np.asarray(cv2.cvtColor(colours, cv2.COLOR_GRAY2RGB), np.uint8)
    if bands.alpha is None:
        return colours, bands.unused
    alpha = _opacity(bands.alpha)
    if alpha.min() == 255:
        return colours, bands.unused
    if not _is_transparency(alpha, colours, bands.alpha_is_default):
        return colours, bands.unused + 1
    mode = "RGBa" if bands.premultiplied else "RGBA"
    return on_white(Image.frombytes(mode, alpha.shape[::-1], np.dstack([colours, alpha]).tobytes())), bands.unused


def on_white(image: Image.Image) -> NDArray[np.uint8]:
    """Any of Pillow's 8-bit modes as RGB."""
    if image.has_transparency_data:
        colours = image.convert("RGBA")
        image = Image.new("RGB", colours.size, "white")
        image.paste(colours, mask=colours)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _opacity(alpha: NDArray[Any]) -> NDArray[np.uint8]:
    """In a deep file, opaque may be 1.0, 255, 4,095 or 65,535."""
    if alpha.dtype == np.uint8:
        return np.ascontiguousarray(alpha)
    values = np.nan_to_num(alpha.astype(np.float32)).clip(0, 0xFFFF)
    highest = float(values.max())
    full = 1 if highest <= 1 else 1 << max(8, int(highest).bit_length())
    return np.asarray((values * (256 / full)).clip(0, 255), np.uint8)


def _is_transparency(alpha: NDArray[np.uint8], colours: NDArray[np.uint8], alpha_is_default: bool) -> bool:
    """Transparency is mostly clear or opaque, and smooth elsewhere. Infrared or depth is a picture of its own."""
    if alpha.max() < _CLEAR:  # Nobody means a wholly invisible picture.
        return False
    opaque = np.count_nonzero(alpha >= _OPAQUE)
    partial = np.count_nonzero(alpha >= _CLEAR) - opaque
    if partial <= opaque or partial <= alpha.size / 4:
        return True
    if alpha_is_default:
        return False
    drawn_in_alpha = (colours == colours[0, 0]).all()
    textured = np.count_nonzero(np.abs(np.diff(alpha.astype(np.int16), 2)) > 1) > _TEXTURED_SHARE * partial
    return bool(drawn_in_alpha or not textured)
