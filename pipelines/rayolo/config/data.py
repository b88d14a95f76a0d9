"""The `data` section of a job: how a source is read and split."""

from typing import Literal

from pydantic import Field, field_validator

from rayolo.config.section import Section

# Each is a module of `rayolo.ingest.readers` with a `LAYOUT`, which is all that ingest knows about the format.
LAYOUTS = ["yolo", "darknet", "coco", "voc"]


class DataSettings(Section):
    train: str = "train"
    """The split to train on."""
    val: str = "val"
    """The split to validate on."""
    val_share: float = Field(default=0.2, gt=0, lt=1)
    """The share of images held out, by hash, when the source has no validation images of its own."""
    layout: str = Field(default="auto", description=f"Which to read in a folder with several: {', '.join(LAYOUTS)}.")
    paths: Literal["auto", "inside", "as-written"] = "auto"
    """Which to read when a path in a dataset's file fits a place inside its folder and one outside."""
    wrong_size: Literal["auto", "keep", "scale"] = "auto"
    """What happens to boxes whose COCO or VOC file declares another size than their image has."""
    max_unusable: float = Field(default=0.1, ge=0, le=1)
    """Ingest fails if a larger share of the images is unusable."""

    @field_validator("layout")
    @classmethod
    def _known_layout(cls, name: str) -> str:
        if name not in ("auto", *LAYOUTS):
            raise ValueError(f"layout is {name!r:.80}, but it should be one of auto, {', '.join(LAYOUTS)}")
        return name
