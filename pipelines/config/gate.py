"""What a version must show to become the champion."""

from pydantic import Field

from pipelines.config.section import Section


class GateSettings(Section):
    """Every AP here is a fraction, and every difference is absolute."""

    min_ap: float = Field(0.02, ge=0, le=1, description="Below this AP a model, or a new class, has learned nothing.")
    margin: float = Field(0.005, ge=0, le=1, description="How much AP on the shared classes must improve.")
    tolerance: float = Field(0.01, ge=0, le=1, description="How far AP may fall and still count as holding.")
    max_class_drop: float = Field(0.05, ge=0, le=1, description="How far the AP of any one class may fall.")
    min_boxes: int = Field(20, ge=1, description="A class with fewer held-out boxes is not judged by itself.")
    resamples: int = Field(200, ge=20, le=10_000, description="Bootstrap resamples behind the recorded interval.")
