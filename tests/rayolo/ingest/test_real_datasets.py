from concurrent.futures import ThreadPoolExecutor

import pytest

from rayolo.ingest.api import ingest
from rayolo.runtime.storage.roots import locate

# Images by split, boxes as published, boxes with no area, classes.
PUBLISHED = {
    "bccd": ({"train": 205, "val": 87, "test": 72, "trainval": 292}, 4888, 2, 3),
    "aquarium": ({"train": 448, "val": 127, "test": 63}, 4817, 2, 7),
    "chess-sample": ({"test": 29}, 376, 0, 13),
    "coco-val129": ({"val": 129}, 1196, 0, 80),
    "yolo-mark": ({"train": 10, "val": 10}, 35, 0, 2),
}
REPEATING_SPLITS = {"bccd": "trainval", "yolo-mark": "val"}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_dataset_has_its_counts_from_a_folder_and_from_s3(name, real_data, home, bucket):
    images, boxes, flat, classes = PUBLISHED[name]
    snapshot = ingest(real_data / name)
    assert {split: counts["images"] for split, counts in snapshot.splits.items()} == images
    assert (
        sum(c["boxes"] for split, c in snapshot.splits.items() if split != REPEATING_SPLITS.get(name)) == boxes - flat
    )
    assert (snapshot.report.counts.get("no-area", 0), len(snapshot.classes)) == (flat, classes)
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda file: locate(f"{bucket}/set/{file.path}").write(file.location.read()),
                locate(real_data / name).list(),
            )
        )
    from_s3 = ingest(f"{bucket}/set")
    assert (from_s3.id, from_s3.report.problems) == (snapshot.id, snapshot.report.problems)
