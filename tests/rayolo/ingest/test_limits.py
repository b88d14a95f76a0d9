import io
import subprocess
import sys
import zipfile

import pytest

from rayolo.ingest import limits
from yolo_core.errors import InputError


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("name", ["../outside.txt", "images/../../outside.txt", "..\\outside.txt"])
def test_an_archive_that_points_outside_itself_is_refused(data, tmp_path, name):
    data.write({"set.zip": zipped({"a.jpg": data.picture(1), "a.txt": "0 .5 .5 .2 .4", name: "text"})})
    with pytest.raises(InputError, match="points outside the archive"):
        data.ingest("set.zip")
    assert not list(tmp_path.rglob("*outside.txt"))


def test_an_absolute_name_stays_inside_its_archive(data, tmp_path):
    data.write(
        {"set.zip": zipped({f"{tmp_path}/out/a.jpg": data.picture(1), f"{tmp_path}/out/a.txt": "0 .5 .5 .2 .4"})}
    )
    assert data.ingest("set.zip").splits == {"train": {"images": 1, "boxes": 1}}
    assert not (tmp_path / "out").exists()


def test_a_zip_is_read_from_s3(data_in_s3):
    image = data_in_s3.picture(1)
    data_in_s3.write({"set.zip": zipped({"set\\images\\é.jpg": image, "set\\labels\\é.txt": "0 .5 .5 .2 .4"})})
    split = data_in_s3.ingest("set.zip").split("train")
    assert (split.path(0), split.read([0])) == ("set/images/é.jpg", [image])


def test_an_archive_that_unpacks_to_far_more_than_its_size_is_refused(data, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_FREE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to 1 files and 2,097,152 bytes"):
        data.write({"set.zip": zipped({"a.jpg": bytes(2 << 20)})}).ingest("set.zip")


def test_a_damaged_member_is_blamed_on_the_archive(data):
    archive = bytearray(zipped({"a.jpg": data.picture(1), "a.txt": "0 .5 .5 .2 .4"}))
    archive[900] ^= 0xFF
    with pytest.raises(InputError, match=r"set.zip is damaged at 'a.jpg'"):
        data.write({"set.zip": bytes(archive)}).ingest("set.zip")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "0 .5 .5 .2 .4\n" * 10_001, "more than 10,000 boxes"),
        ("a.xml", "<annotation>" + "<object/>" * 10_001, "more than 10,000 boxes"),
        ("a.xml", "<annotation>" * 100_000, "nested more than 32"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "text">]><annotation>&e;</annotation>', "declares an XML entity"),
        ("labels.json", '{"images": [], "categories": [], "info": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=["rows", "objects", "xml depth", "entity", "json depth"],
)
def test_labels_past_a_limit_are_refused(data, name, content, cause):
    with pytest.raises(InputError, match=cause):
        data.write({"a.jpg": None, name: content}).ingest()


def test_a_coco_image_with_too_many_boxes_is_refused(data):
    document = data.coco({"a.jpg": [(1, 0, 0, 5, 5)] * 10_001}, {1: "cat"})
    with pytest.raises(InputError, match="more than 10,000 boxes"):
        data.write({"a.jpg": None, "labels.json": document}).ingest()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_oversized_files_are_refused_in_little_memory(data):
    jpeg = bytearray(data.picture(1))
    frame = jpeg.index(b"\xff\xc0") + 5
    jpeg[frame : frame + 4] = (60_000).to_bytes(2) * 2
    data.yolo(["a", "big image", "big labels", "many pixels"]).write({"images/many pixels.jpg": bytes(jpeg)})
    for path in ("images/big image.jpg", "labels/big labels.txt", "big.json"):
        with open(str(data.root / path), "ab") as file:
            file.truncate(3 << 30)
    script = f"""
from rayolo.ingest.api import DataSettings
from rayolo.ingest.api import InputError
from rayolo.ingest.api import ingest
print(ingest({str(data.root)!r}, DataSettings(max_unusable=1)).report.text())
try:
    ingest({str(data.root / "big.json")!r})
except InputError as error:
    print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    for cause in ("larger than 268,435,456", "larger than 8,388,608", "80,000,000 pixels", "is 2,147,483,648"):
        assert cause in output
    assert int(output.split()[-1]) < 400_000  # kB


def test_ingest_fails_past_the_share_of_unusable_images(data):
    data.yolo(range(10)).write({"images/0.jpg": data.picture(0)[:-500], "images/9.jpg": data.picture(9) + b"trailer"})
    snapshot = data.ingest()
    assert snapshot.splits["train"]["images"] == 9
    assert ("unreadable-image", "images/0.jpg") in [problem[:2] for problem in snapshot.report.problems]
    with pytest.raises(InputError, match=r"(?s)2 of 10 images are unusable.*max_unusable.*images/1.jpg: not a JPEG"):
        data.write({"images/1.jpg": b""}).ingest()
