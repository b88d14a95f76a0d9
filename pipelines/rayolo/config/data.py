"""The `data` section of a job: how a source is read and split."""

from typing import Literal

from pydantic import Field

from rayolo.config.section import Section


class DataSettings(Section):
    train: str = "train"
    """The split to train on."""
    val: str = "val"
    """The split to validate on."""
    val_share: float = Field(default=0.2, gt=0, lt=1)
    """The share of images held out, by hash, when the source has no validation images of its own."""
    layout: Literal["auto", "yolo", "darknet", "coco", "voc"] = "auto"
    """Which labels to read in a folder that holds more than one kind."""
    paths: Literal["auto", "inside", "as-written"] = "auto"
    """Which to read when a path in a dataset's file fits a place inside its folder and one outside."""
    wrong_size: Literal["auto", "keep", "scale"] = "auto"
    """What happens to boxes whose COCO or VOC file declares another size than their image has."""
    max_unusable: float = Field(default=0.1, ge=0, le=1)
    """Ingest fails if a larger share of the images is unusable."""
