"""What ingest stores and says of deep, layered and cut images."""

import hashlib
import io

import cv2
import numpy as np
import pytest
from PIL import Image

from rayolo.datasets.remapped import has_marks, has_stale_copies
from rayolo.ingest import packing
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import EpochOrder, Plan
from yolo_core.errors import InputError
from yolo_core.images import decode_image, read_image
from yolo_core.settings import Augmentation

ROW = "0 0.5 0.5 0.2 0.4"
PHOTO = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (300, 400), np.uint8), (3, 3), 0)


def deep(data, factor):
    file = cv2.imencode(".png", PHOTO.astype(np.uint16) * factor)[1].tobytes()
    data.write({"images/a.png": file, "labels/a.txt": ROW})
    return hashlib.sha256(file).hexdigest()[:32].encode()


def test_copies_of_twelve_bits_keep_their_contrast(data):
    digest = deep(data, 16)
    split = data.ingest().split("train")
    (copy,) = split.read([0], 160)
    assert copy.startswith(b"\xff\xd8") and np.abs(decode_image(copy)[..., 0].astype(int) - PHOTO).mean() < 3
    assert has_marks(split) and split.hashes[0][:31] == digest[:31] and not has_stale_copies(split)


def test_an_image_that_both_rules_read_alike_keeps_its_hash(data):
    digest = deep(data, 257)
    split = data.ingest().split("train")
    assert split.hashes.tolist() == [digest] and not has_stale_copies(split)


def test_a_snapshot_of_the_first_rule_is_not_reused_and_serves_either_rule(data, monkeypatch):
    deep(data / "before", 16), deep(data / "now", 16)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(packing, "read_image", lambda file, side: read_image(file, side, rule=1))
        old = data.ingest("before")
    assert data.ingest("now").id != old.id
    split = old.split("train")
    assert has_stale_copies(split)
    plan = Plan(EpochOrder.of(split.groups, 0, np.zeros(1, bool), 0), steps=1, batch_size=1, workers=1, plain_from=0)
    still = Augmentation(strength=0, shift=0)
    for rule, use_copies, brightness in ((1, True, 8), (1, False, 8), (2, False, 128)):
        feed = Feed(split, plan, 0, 64, still.at_strength(), pixel_rule=rule, use_copies=use_copies)
        assert next(feed.batches(0)).images[0, 24:40, 24:40].mean() == pytest.approx(brightness, abs=3)


def test_pages_and_bands_are_reported_again_from_the_catalog(data):
    page = Image.fromarray(PHOTO)
    page.save(pages := io.BytesIO(), "TIFF", save_all=True, append_images=[page])
    Image.merge("RGBA", [page] * 4).save(bands := io.BytesIO(), "TIFF")
    data.write({"images/a.tif": pages.getvalue(), "images/b.tif": bands.getvalue(), "images/c.avif": None})
    data.write({f"labels/{name}.txt": ROW for name in "abc"})
    for name in ("first", "second"):
        snapshot = data.yolo([name]).ingest()
        assert snapshot.report.counts.items() >= {"extra-pages": 1, "extra-band": 1}.items()
        assert "images/a.tif: only the first of its 2 pages" in snapshot.report.text()
    assert len(snapshot.split("train")) == 5


def test_a_jpeg_without_its_marker_is_kept_and_a_cut_one_with_it_is_not(data):
    whole = data.picture("a")
    data.yolo([f"{number}" for number in range(40)])
    snapshot = data.write({"images/0.jpg": whole[:-2], "images/1.jpg": whole[:1500] + whole[-2:]}).ingest()
    assert set(data.labels_of(snapshot)["train"]) == {f"images/{number}.jpg" for number in range(40) if number != 1}


def test_a_clone_without_its_large_files_is_named(data):
    data.write({"images/a.jpg": "version https://git-lfs.github.com/spec/v1\n", "labels/a.txt": ROW})
    with pytest.raises(InputError, match="git lfs pull"):
        data.ingest()


def test_a_file_that_was_converted_in_place_is_one_image(data):
    data.yolo(["a"]).write({"images/a.avif": None, "images/a.ppm": None})
    assert list(data.labels()["train"]) == ["images/a.jpg"]
