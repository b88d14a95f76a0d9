"""Deep samples, further bands and pages, and the formats beside JPEG and PNG."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageOps

from yolo_core.depth import to_eight_bits
from yolo_core.errors import InputError
from yolo_core.images import decode_image, image_size, read_image

RANDOM = np.random.default_rng(0)
PHOTO = cv2.resize(RANDOM.integers(0, 256, (9, 13, 3), np.uint8), (104, 72), interpolation=cv2.INTER_CUBIC)
GREY = np.repeat(PHOTO[..., :1], 3, axis=2)
INFRARED = (PHOTO[::-1, :, 1] // 2 + RANDOM.integers(40, 50, (72, 104))).astype(np.uint8)
CUT_OUT = np.pad(np.full((40, 60), 255, np.uint8), ((16, 16), (22, 22)))


def by_opencv(samples, suffix):
    ordered = samples[..., [2, 1, 0, 3][: samples.shape[2]]] if samples.ndim == 3 else samples
    return cv2.imencode(suffix, ordered)[1].tobytes()


def by_pillow(pixels, file_format, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def by_tifffile(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def distance(pixels, expected):
    assert pixels.dtype == np.uint8 and pixels.shape == expected.shape
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("factor", [1, 4, 16, 4095 / 255, 64, 256, 257])
def test_deep_data_gives_its_eight_bit_copy(suffix, factor):
    deep = np.round(PHOTO * float(factor)).astype(np.uint16)
    assert distance(decode_image(by_opencv(deep, suffix)), PHOTO) == 0
    assert distance(decode_image(by_opencv(deep[..., 0], suffix)), GREY) == 0


def test_a_dark_picture_of_full_range_stays_dark():
    assert distance(decode_image(by_opencv((PHOTO // 20).astype(np.uint16) * 257, ".png")), PHOTO // 20) == 0


@pytest.mark.parametrize(("low", "high"), [(7400, 8600), (29_000, 31_000), (3500, 4200)])
@pytest.mark.parametrize("flaw", [None, "pixels", "column", 0, 65535])
def test_a_thermal_band_fills_the_grey_levels_whatever_flaws_it_has(low, high, flaw):
    band = np.round(low + GREY[..., 0] / 255 * (high - low)).astype(np.uint16)
    sound = np.ones(band.shape, bool)
    if flaw == "pixels":
        band[3::9, 3::11], band[7::9, 7::11] = 60_000, 12
        sound = (band >= low) & (band <= high)
    elif flaw == "column":
        band[:, 50], sound[:, 50] = 100, False
    elif flaw is not None:
        band[:, :30], sound[:, :30] = flaw, False
    assert distance(decode_image(by_opencv(band, ".png"))[sound], GREY[sound]) < 3


def test_a_flame_leaves_the_scene_its_contrast_and_a_speck_in_the_sky_is_seen():
    band = 7400 + GREY[..., :1].astype(np.uint16)
    band[:4, :4] = 16_000
    assert to_eight_bits(band)[4:].std() > 0.4 * GREY.std()
    sky = RANDOM.integers(7400, 7410, (72, 104, 1)).astype(np.uint16)
    sky[30:33, 30:33] = 7900
    pixels = to_eight_bits(sky)
    assert pixels[31, 31] == 255 and np.median(pixels) < 128


@pytest.mark.parametrize(
    "samples",
    [
        GREY[..., 0].astype(np.float32) / 255,
        GREY[..., 0].astype(np.float64),
        GREY[..., 0].astype(np.float32) / 20 - 5,
        GREY[..., 0].astype(np.int16) * 9 - 1000,
        GREY[..., 0].astype(np.uint32) * 16_843_009,
    ],
    ids=["unit", "double", "celsius", "signed", "32-bit"],
)
def test_other_number_types_follow_the_same_rule(samples):
    assert distance(decode_image(by_tifffile(samples)), GREY) < 2


@pytest.mark.parametrize("nothing", [np.nan, -9999, np.finfo(np.float32).min])
def test_floats_with_no_data(nothing):
    samples = GREY[..., 0].astype(np.float32) / 20 + 290
    samples[:20] = nothing
    pixels = decode_image(by_tifffile(samples))
    assert distance(pixels[20:], GREY[20:]) < 3 and not pixels[:20].any()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(arrays(st.sampled_from(["u2", "i2", "u4", "f4", "f8"]), array_shapes(min_dims=2, max_dims=2, max_side=6)))
@pytest.mark.filterwarnings("error")
def test_a_higher_sample_is_never_darker(samples):
    pixels, known = to_eight_bits(samples[..., None])[..., 0], np.abs(samples.astype(float)) < 1e29
    assert (np.diff(pixels[known][np.argsort(samples[known], kind="stable")].astype(int)) >= 0).all()


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("chunks", [{"rowsperstrip": 7}, {"tile": (32, 48)}, {"tile": (16, 128)}, {"bigtiff": True}])
@pytest.mark.parametrize("coding", [{}, {"compression": "zlib"}, {"compression": "zlib", "predictor": 2}])
@pytest.mark.parametrize("order", "<>")
def test_every_layout_of_five_deep_bands(planar, chunks, coding, order):
    samples = np.dstack([PHOTO, INFRARED, INFRARED]).astype(np.uint16) * 16
    layout = {"photometric": "minisblack", "planarconfig": "separate" if planar else "contig", "byteorder": order}
    data = by_tifffile(samples.transpose(2, 0, 1) if planar else samples, **layout, **chunks, **coding)
    decoded = read_image(data)
    assert distance(decoded.pixels, PHOTO) == 0 and image_size(data) == (104, 72)
    assert (decoded.extra_bands, decoded.extra_pages) == (2, 0)


def test_floats_with_their_own_predictor():
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 5, cv2.IMWRITE_TIFF_PREDICTOR, 3]
    data = cv2.imencode(".tif", PHOTO[..., ::-1].astype(np.float32), options)[1].tobytes()
    assert tifffile.TiffFile(io.BytesIO(data)).pages[0].predictor == 3
    assert distance(decode_image(data), PHOTO) == 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_tiffs_and_avifs_come_out_upright(orientation):
    stored = Image.fromarray(PHOTO)
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    tiff = by_tifffile(PHOTO.astype(np.uint16) * 16, extratags=[(0x0112, "H", 1, orientation)])
    for data in (tiff, by_pillow(PHOTO, "AVIF", exif=stored.getexif(), quality=95, subsampling="4:4:4")):
        assert image_size(data) == upright.size and distance(decode_image(data), np.asarray(upright)) < 3


FOUR_BAND_FILES = {
    "png": lambda samples: by_opencv(samples, ".png"),
    "deep png": lambda samples: by_opencv(samples.astype(np.uint16) * 16, ".png"),
    "tiff that says nothing": lambda samples: by_opencv(samples, ".tif"),
    "tiff with alpha": lambda samples: by_tifffile(samples, photometric="rgb", extrasamples=["unassalpha"]),
    "deep tiff": lambda samples: by_opencv(samples.astype(np.uint16) * 257, ".tif"),
}


@pytest.mark.parametrize("kind", FOUR_BAND_FILES)
def test_a_fourth_band_is_transparency_only_if_it_looks_like_it(kind):
    for band in (INFRARED, INFRARED & CUT_OUT, np.zeros_like(INFRARED)):
        decoded = read_image(FOUR_BAND_FILES[kind](np.dstack([PHOTO, band])))
        assert distance(decoded.pixels, PHOTO) == 0 and decoded.extra_bands == 1
    decoded = read_image(FOUR_BAND_FILES[kind](np.dstack([PHOTO, CUT_OUT])))
    assert distance(decoded.pixels, np.where(CUT_OUT[..., None], PHOTO, 255)) == 0 and decoded.extra_bands == 0


def test_a_band_that_is_not_called_alpha_never_is():
    data = by_tifffile(np.dstack([PHOTO, CUT_OUT]), photometric="rgb", extrasamples=["unspecified"])
    assert distance(decode_image(data), PHOTO) == 0
    two = read_image(by_tifffile(np.dstack([GREY[..., 0], CUT_OUT]), photometric="minisblack", planarconfig="contig"))
    assert distance(two.pixels, GREY) == 0 and two.extra_bands == 1


def test_a_fade_and_a_drawing_in_alpha_are_transparency():
    fade = np.tile(np.linspace(0, 255, 104).astype(np.uint8), (72, 1))
    for colours, alpha in ((PHOTO, fade), (np.zeros_like(PHOTO), INFRARED)):
        expected = 255 - (255 - colours) * (alpha[..., None] / 255)
        assert distance(decode_image(by_pillow(np.dstack([colours, alpha]), "PNG")), expected) < 0.5


def test_the_first_rule_keeps_the_high_byte_and_any_alpha():
    deep = PHOTO.astype(np.uint16) * 16
    for suffix in (".png", ".tif"):
        assert distance(decode_image(by_opencv(deep, suffix), rule=1), PHOTO // 16) == 0
        assert distance(decode_image(by_opencv(deep[..., 0], suffix), rule=1), GREY // 16) == 0
        assert (decode_image(by_opencv(np.dstack([PHOTO, 0 * INFRARED]), suffix), rule=1) == 255).all()
    assert distance(decode_image(by_tifffile(GREY[..., 0].astype(np.float32)), rule=1), GREY) == 0


@pytest.mark.parametrize("file_format", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_pages_and_frames_are_counted(file_format):
    more = [Image.fromarray(255 - GREY), Image.fromarray(GREY // 2)]
    decoded = read_image(by_pillow(GREY, file_format, save_all=True, append_images=more))
    assert distance(decoded.pixels, GREY) < 4 and "first of its 3 pages" in decoded.pages_note


def test_overviews_thumbnails_and_masks_are_not_pages():
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        tiff.write(PHOTO)
        tiff.write(PHOTO[:20, :20], subfiletype=1)
        tiff.write(PHOTO[::5, ::5])
        tiff.write(CUT_OUT > 0, subfiletype=4, photometric="mask")
    assert read_image(file.getvalue()).pages_note is None


def test_jpeg_2000_is_read():
    assert distance(decode_image(by_pillow(PHOTO, "JPEG2000")), PHOTO) == 0
    assert distance(decode_image(by_opencv(PHOTO.astype(np.uint16) * 16, ".jp2")), PHOTO) < 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
        (b"", "empty"),
        (b"\n<!DOCTYPE html><title>403</title>", "web page"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*convert it"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC.*convert it"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (bytes(128) + b"DICM", "DICOM"),
        (by_pillow(PHOTO, "AVIF")[:100], "damaged or cut short"),
        (by_opencv(PHOTO.astype(np.uint16), ".tif")[:5000], "damaged or cut short"),
    ],
    ids=range(9),
)
def test_what_is_not_read_is_named(data, message):
    with pytest.raises(InputError, match=message):
        read_image(data)


SOUND_FILES = [
    by_tifffile(PHOTO[:8, :8].astype(np.uint16), compression="zlib", predictor=2, tile=(16, 16)),
    by_tifffile(np.stack([PHOTO[:8, :8]] * 2).astype(np.float32), photometric="rgb"),
    *(by_pillow(PHOTO[:16, :16], "JPEG", progressive=progressive) for progressive in (False, True)),
    *(by_pillow(PHOTO[:8, :8], file_format) for file_format in ("AVIF", "GIF", "PPM", "JPEG2000")),
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(SOUND_FILES), st.dictionaries(st.integers(0, 700), st.integers(0, 255), max_size=4))
def test_a_damaged_file_gives_pixels_of_its_stated_size_or_a_message(sound, changes):
    data = bytes(changes.get(position, byte) for position, byte in enumerate(sound))
    try:
        pixels = decode_image(data)
    except InputError as error:
        assert str(error)
    else:
        assert pixels.dtype == np.uint8 and pixels.shape == (*image_size(data)[::-1], 3)
