"""When a retraining pass trains, on what mixture, and whom it tells."""

from pydantic import Field

from pipelines.config.section import Section


class RetrainSettings(Section):
    """Read by `rayolo retrain` only."""

    min_changes: int = Field(1, ge=1, description="Wait until this many images are added, relabelled or removed.")
    epochs: int | None = Field(None, ge=1, description="Epochs from a champion. Default: half the job's epochs.")
    old_per_new: float = Field(2.0, gt=0, le=1000, description="Old images in an epoch for each new or relabelled one.")
    max_attempts: int = Field(3, ge=1, description="After this many failures on one snapshot, wait for other data.")
    # A webhook's URL is its password, and jobs are logged and stored: so a job holds only a name.
    webhook_variable: str | None = Field(
        None,
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$",
        description="The environment variable that holds a URL to post each outcome to.",
    )
