"""The `gate` section of a job: what a version must show to become the champion."""

from pydantic import Field

from rayolo.config.section import Section


class GateSettings(Section):
    """Every AP here is a fraction, and every difference is absolute."""

    min_ap: float = Field(default=0.02, ge=0, le=1)
    """Below this AP a model, or a new class, has learned nothing."""
    margin: float = Field(default=0.005, ge=0, le=1)
    """How much AP on the shared classes must improve."""
    tolerance: float = Field(default=0.01, ge=0, le=1)
    """How far AP on the shared classes may fall and still count as holding."""
    max_class_drop: float = Field(default=0.05, ge=0, le=1)
    """How far the AP of any one class may fall."""
    min_boxes: int = Field(default=20, ge=1)
    """A class with fewer held-out boxes is not judged by itself."""
    resamples: int = Field(default=200, ge=20, le=10_000)
    """Bootstrap resamples behind the recorded interval."""
