import json
import os
import struct
import subprocess
import sys

import cv2
import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from rayolo.predict import worker
from rayolo.predict.api import predict
from rayolo.runtime import outages
from rayolo.runtime.storage.local import LocalLocation
from rayolo.runtime.storage.roots import locate
from yolo_core import detector
from yolo_core.detections import Thresholds
from yolo_core.detector import Detector
from yolo_core.errors import InputError, RunError
from yolo_core.images import decode_image, image_size
from yolo_core.weights.files import network_to_bytes


@pytest.fixture(scope="module")
def model(lively_network, tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "best.safetensors"
    file.write_bytes(network_to_bytes(lively_network()))
    return file


@pytest.fixture(scope="module")
def clip(photo, tmp_path_factory):
    """The bytes of a video of 20 frames, 10 a second."""
    file = tmp_path_factory.mktemp("video") / "clip.avi"
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"MJPG"), 10, (160, 90))
    for seed in range(20):
        writer.write(decode_image(photo(160, 90, seed)))
    writer.release()
    return file.read_bytes()


@pytest.fixture(params=["tmp_path", "bucket"])
def root(request):
    return locate(request.getfixturevalue(request.param))


def frames_of(data, folder):
    (folder / "frames.mp4").write_bytes(data)
    capture = cv2.VideoCapture(str(folder / "frames.mp4"))
    return [capture.retrieve()[1][..., ::-1] for _ in iter(capture.grab, False)]


def assert_row_is(row, expected):
    assert len(row["detections"]) == len(expected) > 0
    assert [found["name"] for found in row["detections"]] == [("cat", "dog", "fish")[i] for i in expected.classes]
    np.testing.assert_allclose([found["box"] for found in row["detections"]], expected.boxes, atol=0.03)


def test_a_folder_gives_the_detectors_boxes_and_a_picture_of_each(model, photo, root):
    photos = {"a 'b'.JPG": photo(300, 200, 1, orientation=6), "sub/c.jpg": photo(100, 250, 2)}
    for name, data in (photos | {"notes.txt": b"", "._a.jpg": b"", ".cache/d.jpg": b""}).items():
        (root / f"in/{name}").write(data)
    result = predict(model, str(root / "in"), str(root / "out"))
    document = json.loads((root / "out/predictions.json").read())
    assert (document["format_version"], result.images, result.problems) == (1, 2, [])
    assert document["predictions"] == result.predictions
    assert sum(result.counts.values()) == sum(len(row["detections"]) for row in result.predictions)
    for row, (name, data), size in zip(result.predictions, photos.items(), [(300, 200), (100, 250)], strict=True):
        assert (row["source"], row["width"], row["height"]) == (str(root / f"in/{name}"), *size)
        assert_row_is(row, Detector.load(model)(data)[0])
        picture = decode_image(locate(row["annotated"]).read())
        assert np.abs(picture.astype(int) - decode_image(data)).max() > 100


def test_a_video_gives_a_row_for_each_nth_frame_and_an_annotated_copy(model, clip, root, tmp_path):
    (root / "50%d.avi").write(clip)
    result = predict(model, str(root / "50%d.avi"), str(root / "out"), every=2)
    assert [(row["frame"], row["seconds"]) for row in result.predictions] == [(n, n / 10) for n in range(0, 20, 2)]
    assert_row_is(result.predictions[9], Detector.load(model)(frames_of(clip, tmp_path)[18])[0])
    copy = frames_of((root / "out/annotated/50%d.mp4").read(), tmp_path)
    assert [frame.shape for frame in copy] == [(90, 160, 3)] * 10


def test_a_phones_sideways_video_is_turned_upright(model, photo, tmp_path):
    file = tmp_path / "phone.mp4"
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"mp4v"), 10, (160, 96))
    writer.write(decode_image(photo(160, 96)))
    writer.release()
    data = bytearray(file.read_bytes())
    matrix = data.rindex(b"tkhd") + 44  # The track header's display matrix, set to a quarter turn.
    struct.pack_into(">5i", data, matrix, 0, 1 << 16, 0, -(1 << 16), 0)
    file.write_bytes(data)
    (row,) = predict(model, file).predictions
    assert (row["width"], row["height"]) == (96, 160)


def test_parquet_holds_the_same_rows_and_replaces_the_json(model, photo, tmp_path):
    (tmp_path / "a.jpg").write_bytes(photo(200, 100))
    (row,) = predict(model, tmp_path / "a.jpg", tmp_path / "out", pictures=False).predictions
    predict(model, tmp_path / "a.jpg", tmp_path / "out", format="parquet", pictures=False)
    table = pyarrow.parquet.read_table(tmp_path / "out/predictions.parquet")
    assert table["detections"].to_pylist() == [row["detections"]]
    assert json.loads(table.schema.metadata[b"rayolo"])["format_version"] == 1
    assert [entry.path for entry in locate(tmp_path / "out").list()] == ["predictions.parquet"]


def test_unreadable_files_are_reported_and_the_rest_kept(model, photo, clip, tmp_path):
    files = {
        "a.jpg": b"",
        "b.jpg": photo(99, 99),
        "c.heic": b"ftypheic",
        "d.mp4": b"text",
        "e.avi": clip[: len(clip) // 2],
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    result = predict(model, tmp_path)
    assert [problem.partition(": ")[0][-5:] for problem in result.problems] == ["a.jpg", ".heic", "d.mp4", "e.avi"]
    assert "cut short" in result.problems[-1]
    assert 5 < result.images < 15


@pytest.mark.parametrize("size", [(70_000, 20), (20, 70_000), (1, 1)])
def test_an_image_of_any_shape_gets_its_boxes_and_a_picture(model, photo, tmp_path, size):
    Image.fromarray(decode_image(photo(99, 99))).resize(size).save(tmp_path / "a.png")
    (row,) = predict(model, tmp_path / "a.png", tmp_path / "out", confidence=0.05).predictions
    assert_row_is(row, Detector.load(model)(tmp_path / "a.png", Thresholds(0.05))[0])
    assert max(image_size(locate(row["annotated"]).read())) == min(max(size), 65_500)


@pytest.mark.parametrize("stage", ["prepare", "detect", "draw", "write"])
def test_a_failure_at_any_stage_costs_no_other_file(model, photo, clip, tmp_path, monkeypatch, stage):
    """The wide image and the video fail, and the square images around them do not."""
    files = {"a.jpg": photo(99, 99), "b.jpg": photo(160, 90), "c.jpg": photo(99, 99), "d.avi": clip}
    for name, data in (files | {"e.jpg": files["a.jpg"]}).items():
        (locate(tmp_path) / f"in/{name}").write(data)

    def sabotage(owner, name, is_doomed):
        original = getattr(owner, name)

        def failing(*arguments):
            if is_doomed(*arguments):
                raise MemoryError("no room")
            return original(*arguments)

        monkeypatch.setattr(owner, name, failing)

    sabotage(
        *{
            "prepare": (detector, "letterbox", lambda image, *_: image.shape[1] == 160),
            "detect": (Detector, "detect", lambda _, images, __: any(i.original_size[0] == 160 for i in images)),
            "draw": (worker, "draw_boxes", lambda image, *_: image.shape[1] == 160),
            "write": (LocalLocation, "write", lambda file, _: file.name in ("b.jpg", "d.mp4")),
        }[stage]
    )
    result = predict(model, tmp_path / "in", tmp_path / "out", every=2)

    assert [problem.partition(": ")[0][-5:] for problem in result.problems] == ["b.jpg", "d.avi"]
    assert all("MemoryError: no room" in problem for problem in result.problems)
    assert sorted(os.listdir(tmp_path / "out/annotated")) == ["a.jpg", "c.jpg", "e.jpg"]
    # Boxes that were found are kept, even if their picture is lost.
    assert result.images == (14 if stage in ("draw", "write") else 3)
    assert json.loads((tmp_path / "out/predictions.json").read_text())["predictions"] == result.predictions


def test_files_of_one_name_get_a_picture_each(model, photo, tmp_path):
    names = ["x/a.jpg", "x/a.png", "y/A.jpg", "y/a-2.jpg", os.fsdecode(b"y/caf\xe9.jpg")]
    for width, name in enumerate(names, 50):
        (locate(tmp_path) / name).write(photo(width, 40))
    result = predict(model, [tmp_path / "x", tmp_path / "y", tmp_path / "x/a.jpg"], tmp_path / "out")
    assert result.images == 5
    assert sorted(image_size(path.read_bytes())[0] for path in tmp_path.glob("out/annotated/*")) == [50, 51, 52, 53, 54]


def test_its_own_pictures_are_never_inputs(model, photo, tmp_path):
    (tmp_path / "a.jpg").write_bytes(photo(60, 40))
    assert [predict(model, tmp_path, tmp_path).images for _ in range(2)] == [1, 1]
    with pytest.raises(InputError, match="among the annotated copies"):
        predict(model, tmp_path / "annotated/a.jpg", tmp_path)


@pytest.mark.parametrize("name", ["annotated/a.jpg", "predictions.json"])
def test_a_users_own_files_are_never_overwritten(model, photo, tmp_path, name):
    (tmp_path / "a.jpg").write_bytes(photo(60, 40))
    (locate(tmp_path) / name).write(b"mine")
    with pytest.raises(InputError, match="did not write it"):
        predict(model, tmp_path / "a.jpg", tmp_path)
    assert (tmp_path / name).read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("absent", {}, "no file or folder"),
        ("empty", {}, "holds no images or videos"),
        ("a.jpg", {"format": "csv"}, "json or parquet"),
        ("a.jpg", {"confidence": 25}, "from 0 to 1"),
        ("a.jpg", {"image_size": 100}, "Try 96 or 128"),
        ("a.jpg", {"every": 0}, "1 or more"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(model, photo, tmp_path, inputs, options, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.jpg").write_bytes(photo(60, 40))
    with pytest.raises(InputError, match=message):
        predict(model, tmp_path / inputs, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_ray_workers_give_the_rows_of_one_process_in_order(model, photo, clip, tmp_path, ray_session):
    for index in range(70):
        (locate(tmp_path) / f"in/{index:02}.jpg").write(photo(80 + index, 60, index) if index != 40 else b"")
    (tmp_path / "in/10.avi").write_bytes(clip)
    spread = predict(model, tmp_path / "in", tmp_path / "out", workers=2)
    assert len(list(tmp_path.glob("out/annotated/*"))) == 70
    alone = predict(model, tmp_path / "in", tmp_path / "out", workers=1)
    assert spread.images == 89
    assert spread.table.drop_columns("detections") == alone.table.drop_columns("detections")
    best = [[row["detections"][0]["box"] for row in r.predictions if row.get("detections")] for r in (spread, alone)]
    assert len(best[0]) > 80
    np.testing.assert_allclose(*best, atol=0.05)


def test_the_command_needs_no_ray_or_mlflow_and_exits_2_after_a_bad_file(model, photo, tmp_path):
    (tmp_path / "good.jpg").write_bytes(photo(200, 100))
    (tmp_path / "bad.jpg").write_bytes(b"")
    command = [sys.executable, "-X", "importtime", "-m", "rayolo", "predict", model, tmp_path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"torch", "ray", "mlflow", "boto3"} == {"torch"}
    assert (done.returncode, json.loads(done.stdout)["images"]) == (2, 1)
    assert "bad.jpg: not a JPEG" in done.stderr


@pytest.fixture
def remote(photo, clip, bucket, gateway, monkeypatch):
    """A prefix of 40 images and a video, behind the gateway, with no pause between tries."""
    for number in range(40):
        (locate(bucket) / f"in/{number:02}.jpg").write(photo(32, 32))
    (locate(bucket) / "in/clip.avi").write(clip)
    monkeypatch.setattr("rayolo.runtime.storage.s3_client.ATTEMPTS", 1)
    monkeypatch.setattr(outages, "RETRY_SECONDS", 0)
    return f"{bucket}/in"


def test_passing_outages_cost_no_file_and_a_file_that_alone_is_refused_no_other(model, remote, bucket, gateway):
    starts, left = {"in/03.jpg", "in/clip.avi", "annotated/35.jpg", "annotated/clip.mp4", "predictions.json"}, [0]

    def refusal(request):
        if request.command != "HEAD" and (start := next((s for s in starts if request.path.endswith(s)), None)):
            starts.discard(start)
            left[0] = 3
        if left[0] > 0:
            left[0] -= 1
            return 503, "ServiceUnavailable"
        return request.path.endswith("in/20.jpg") and (403, "AccessDenied")

    gateway.refusal = refusal
    result = predict(model, remote, f"{bucket}/out", every=10)
    assert ([problem.partition(": ")[0] for problem in result.problems], starts) == ([f"{remote}/20.jpg"], set())
    assert result.images == 39 + 2
    assert len(list((locate(bucket) / "out/annotated").list())) == 39 + 1


@pytest.mark.parametrize("output", ["bucket", "tmp_path", None])
def test_a_lasting_outage_ends_it_soon_and_keeps_what_was_found(
    model, remote, gateway, monkeypatch, request, tmp_path, output
):
    refused = []

    def refusal(request):
        if refused or request.path.endswith(tuple(f"in/{number}.jpg" for number in range(32, 40))):
            refused.append(request.path)
            return 503, "ServiceUnavailable"
        return None

    gateway.refusal = refusal
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(RunError, match="9 of the files were not finished") as raised:
        predict(model, remote, output and f"{request.getfixturevalue(output)}/out")
    rows = json.loads(locate(str(raised.value).rpartition(" is in ")[2][:-1]).read())["predictions"]
    assert ["detections" in row for row in rows] == [True] * 32 + [False] * 9
    assert not any("clip" in path for path in refused)
