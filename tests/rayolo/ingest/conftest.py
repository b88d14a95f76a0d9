import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image

from rayolo.config.data import DataSettings
from rayolo.ingest.api import ingest
from rayolo.runtime.storage.roots import locate


class Folder:
    """A dataset under construction. Its images are 200x100 and differ with their path."""

    def __init__(self, root):
        self.root = locate(root)

    def __truediv__(self, path):
        return Folder(self.root / path)

    def write(self, files):
        """path -> bytes, text, a JSON document, or None for an image."""
        for path, content in files.items():
            if content is None:
                content = self.picture(
                    f"{self.root.name}/{path}",
                    file_format=Image.registered_extensions()["." + path.rpartition(".")[2].lower()],
                )
            elif not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            (self.root / path).write(content)
        return self

    def yolo(self, names, images="images", labels="labels", row="0 0.5 0.5 0.2 0.4"):
        """The default row is the box 80, 30, 120, 70."""
        self.write({f"{images}/{name}.jpg": None for name in names})
        return self.write({f"{labels}/{name}.txt": row for name in names})

    def ingest(self, named="", hold_unlabelled=False, known=None, **settings):
        return ingest(str(self.root / named), DataSettings(**settings), hold_unlabelled=hold_unlabelled, known=known)

    def labels(self, named="", **settings):
        return self.labels_of(self.ingest(named, **settings))

    @staticmethod
    def labels_of(snapshot):
        """split -> path -> (class, x1, y1, x2, y2), with "ignored" after a box that is."""
        found = {}
        for name in snapshot.splits:
            split = snapshot.split(name)
            rows = zip(split.classes, split.boxes.astype(float).round(2).tolist(), split.ignored, strict=True)
            boxes = [(snapshot.classes[number], *box, *["ignored"] * int(ignored)) for number, box, ignored in rows]
            found[name] = {split.path(i): boxes[slice(*split.box_offsets[i : i + 2])] for i in range(len(split))}
        return found

    @staticmethod
    def picture(seed, size=(200, 100), file_format="JPEG", **options):
        blocks = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 255, (10, 10, 3), np.uint8)
        file = io.BytesIO()
        Image.fromarray(blocks).resize(size).save(file, file_format, **options)
        return file.getvalue()

    @staticmethod
    def voc(*boxes, size=(200, 100)):
        """An annotation with each (name, x1, y1, x2, y2[, more XML]) on a line of its own, from line 2."""
        objects = [
            f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for name, x1, y1, x2, y2, *more in boxes
        ]
        start = f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return "\n".join([start, *objects, "</annotation>"])

    @staticmethod
    def coco(images, categories, size=(200, 100)):
        """images: file name -> (category id, x, y, width, height) rows. categories: id -> name."""
        return {
            "images": [{"id": n, "file_name": f, "width": size[0], "height": size[1]} for n, f in enumerate(images)],
            "categories": [{"id": number, "name": name} for number, name in categories.items()],
            "annotations": [
                {"image_id": number, "category_id": row[0], "bbox": row[1:]}
                for number, rows in enumerate(images.values())
                for row in rows
            ],
        }


@pytest.fixture
def data(tmp_path, home):
    return Folder(tmp_path / "data")


@pytest.fixture
def data_in_s3(bucket, home):
    return Folder(f"{bucket}/data")
