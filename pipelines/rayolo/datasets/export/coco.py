"""Writes COCO: `annotations/instances_SPLIT.json` and `images/SPLIT/`."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.export.writer import File, LabelledImage, Writer, with_few_decimals
from yolo_core.classes import ANY_CLASS

_BATCH_IMAGES = 256


class CocoWriter(Writer):
    """Ids count from 1, since pycocotools takes an annotation's id of 0 for no match. They run on across splits."""

    keeps_ignored = True

    def __init__(self, classes: Sequence[str], splits: Sequence[str]) -> None:
        super().__init__(classes, splits)
        self._images: dict[str, list[LabelledImage]] = {split: [] for split in splits}
        self._image_ids, self._annotation_ids = count(1), count(1)

    def paths(self, split: str, name: str) -> list[str]:
        return [f"images/{split}/{name}"]

    def add(self, split: str, image: LabelledImage) -> list[File]:
        self._images[split].append(image._replace(data=b""))
        return [(self.paths(split, image.name)[0], image.data)]

    def index_paths(self) -> list[str]:
        return [f"annotations/instances_{split}.json" for split in self.splits]

    def indexes(self) -> Iterator[File]:
        for split, path in zip(self.splits, self.index_paths(), strict=True):
            yield path, self._document(split, sorted(self._images.pop(split), key=lambda image: image.name))

    def _document(self, split: str, images: Sequence[LabelledImage]) -> bytes:
        ids = [next(self._image_ids) for _ in images]
        batches = (slice(start, start + _BATCH_IMAGES) for start in range(0, len(images), _BATCH_IMAGES))
        # Encoded a batch at a time, since as Python objects annotations take ten times the room.
        encoded = (msgspec.json.encode(list(self._annotations(ids[each], images[each])))[1:-1] for each in batches)
        document = {
            # This tells ingest that the split's name is meant as it stands, and that every category is a class.
            "info": {"description": "Exported by rayolo", "rayolo_split": split},
            "licenses": [],
            "categories": [
                {"id": number, "name": name, "supercategory": ""} for number, name in enumerate(self.classes, 1)
            ],
            "images": [
                {"id": number, "file_name": image.name, "width": image.size[0], "height": image.size[1]}
                for number, image in zip(ids, images, strict=True)
            ],
            "annotations": msgspec.Raw(b"[%b]" % b",".join(filter(None, encoded))),
        }
        return msgspec.json.encode(document)

    def _annotations(self, ids: Sequence[int], images: Sequence[LabelledImage]) -> Iterator[dict[str, Any]]:
        bboxes = iter(corners_to_xywh(np.concatenate([image.boxes for image in images])).tolist())
        for image_id, image in zip(ids, images, strict=True):
            scores = [None] * len(image.boxes) if image.scores is None else image.scores.tolist()
            for number, ignored, score in zip(image.classes.tolist(), image.ignored.tolist(), scores, strict=True):
                bbox = next(bboxes)
                # pycocotools honours a crowd region only for its own category.
                for category in range(len(self.classes)) if number == ANY_CLASS else (number,):
                    yield {
                        "id": next(self._annotation_ids),
                        "image_id": image_id,
                        "category_id": category + 1,
                        "bbox": bbox,
                        "area": round(bbox[2] * bbox[3], 4),
                        "iscrowd": int(ignored),
                        "segmentation": [],
                        **({} if score is None else {"score": round(score, 5)}),
                    }


def corners_to_xywh(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    """(m, 4) numbers from which a reader's double-precision sums give the same float32 corners."""

    def exact(rows: NDArray[np.float64]) -> NDArray[np.bool_]:
        corners = np.concatenate([rows[..., :2], rows[..., :2] + rows[..., 2:]], axis=-1)
        return np.asarray((corners.astype(np.float32) == boxes).all(axis=-1))

    values = boxes.astype(np.float64)
    values[:, 2:] -= values[:, :2]
    return with_few_decimals(values, exact)
