import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from yolo_core.errors import InputError
from yolo_core.images import decode_image, image_size

BLOCKS = np.kron(np.random.default_rng(0).integers(0, 255, (3, 5, 3), np.uint8), np.ones((32, 32, 1), np.uint8))


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def distance(pixels, expected):
    assert pixels.dtype == np.uint8 and pixels.shape == np.shape(expected)
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_comes_out_upright(file_format, orientation):
    stored = Image.fromarray(BLOCKS)
    stored.getexif()[0x0112] = orientation
    data = saved(stored, file_format, exif=stored.getexif(), quality=98 if file_format != "TIFF" else None)
    upright = ImageOps.exif_transpose(stored)
    assert image_size(data) == upright.size
    assert distance(decode_image(data), np.asarray(upright)) < 3


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [
        ("RGB", "BMP"),
        ("L", "JPEG"),
        ("L", "PNG"),
        ("1", "PNG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("LAB", "TIFF"),
        ("LA", "TIFF"),
    ],
)
def test_every_colour_mode_becomes_rgb(mode, file_format):
    image = Image.fromarray(BLOCKS).convert(mode)
    assert distance(decode_image(saved(image, file_format)), np.asarray(image.convert("RGB"))) < 2


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled_not_clipped(suffix, channels):
    data = cv2.imencode(suffix, np.full((4, 6, channels), 100 * 257, np.uint16))[1].tobytes()
    assert distance(decode_image(data), np.full((4, 6, 3), 100)) == 0


def test_transparent_pixels_are_white():
    pixels = np.array([[[9, 9, 9, 0], [10, 20, 30, 255]]], np.uint8)
    assert decode_image(saved(Image.fromarray(pixels), "PNG")).tolist() == [[[255, 255, 255], [10, 20, 30]]]


@pytest.mark.parametrize(("long_side", "width"), [(160, 160), (81, 160), (80, 80), (40, 40), (5, 20)])
def test_a_jpeg_is_reduced_only_while_it_stays_large_enough(long_side, width):
    pixels = decode_image(saved(Image.fromarray(BLOCKS), "JPEG", subsampling=0), long_side)
    assert distance(pixels, BLOCKS[:: 160 // width, :: 160 // width]) < 2


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
@pytest.mark.parametrize("long_side", [None, 20])
def test_a_truncated_jpeg_is_refused_and_trailing_bytes_are_not(options, long_side):
    data = saved(Image.effect_noise((160, 96), 60).convert("RGB"), "JPEG", **options)
    assert distance(decode_image(data + b"\0 a phone's video clip", long_side), decode_image(data, long_side)) == 0
    with pytest.raises(InputError, match="cut short"):
        decode_image(data[: len(data) * 3 // 4], long_side)


@pytest.mark.parametrize("data", [b"", b"<html>404</html>", saved(Image.fromarray(BLOCKS), "PNG")[:200]])
def test_what_is_no_image_is_refused(data):
    with pytest.raises(InputError):
        decode_image(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(InputError, match="more than 80,000,000 pixels"):
        decode_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_broken_exif_data_leaves_the_image_as_stored():
    assert image_size(saved(Image.fromarray(BLOCKS), "JPEG", exif=b"Exif\0\0nonsense")) == (160, 96)
