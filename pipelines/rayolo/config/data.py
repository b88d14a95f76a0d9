"""The `data` section of a job: how a source is read and split."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from rayolo.config.class_map import checked_class_map
from rayolo.config.section import Section

# Each is a module of `rayolo.ingest.readers` (with `_` for `-`), whose `LAYOUT` is all that ingest knows of the format.
LAYOUTS = ["yolo", "darknet", "coco", "voc", "cvat", "labelme", "label-studio", "kitti", "csv"]


class DataSettings(Section):
    train: str = "train"
    """The split to train on."""
    val: str = "val"
    """The split to validate on."""
    val_share: float = Field(default=0.2, gt=0, lt=1)
    """The share of images held out when the source has no validation images of its own."""
    val_max: int = Field(default=5000, ge=0)
    """The most images to hold out in that case; 0 is no limit."""
    group_by: str = "auto"
    """What stays on one side then: auto (related images), folder, none, or a regular expression for the path."""
    classes: dict[str, str] = Field(default={})
    """From a source's class name to a new name, to `drop` (background) or to `ignore` (neither taught nor scored)."""
    layout: str = Field(default="auto", description=f"Which to read in a folder with several: {', '.join(LAYOUTS)}.")
    paths: Literal["auto", "inside", "as-written"] = "auto"
    """Which to read when a path in a dataset's file fits a place inside its folder and one outside."""
    wrong_size: Literal["auto", "keep", "scale"] = "auto"
    """What happens to boxes whose label file declares another size than their image has."""
    max_unusable: float = Field(default=0.1, ge=0, le=1)
    """Ingest fails if a split loses a larger share of its images or labels."""

    @field_validator("layout")
    @classmethod
    def _known_layout(cls, name: str) -> str:
        if name not in ("auto", *LAYOUTS):
            raise ValueError(f"layout is {name!r:.80}, but it should be one of auto, {', '.join(LAYOUTS)}")
        return name

    @field_validator("classes", mode="before")
    @classmethod
    def _class_map(cls, given: Any) -> dict[str, str]:
        return checked_class_map(given)

    @field_validator("group_by")
    @classmethod
    def _pattern(cls, text: str) -> str:
        try:
            re.compile(text)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(
                f"group_by is {text!r:.80}, which is not auto, folder, none or a regular expression ({error})"
            ) from None
        return text.lower() if text.lower() in ("auto", "folder", "none") else text
