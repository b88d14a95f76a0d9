"""The `retrain` section of a job: when a pass trains, on what mixture, and whom it tells."""

from pydantic import Field

from rayolo.config.section import Section


class RetrainSettings(Section):
    min_changes: int = Field(default=1, ge=1)
    """Wait until this many images have been added, relabelled or removed."""
    epochs: int | None = Field(default=None, ge=1)
    """Epochs when starting from a champion. By default, a third of the job's."""
    rate: float = Field(default=0.002, gt=0)
    """The peak learning rate from a champion that knows every class, which a higher one would partly unlearn."""
    old_per_new: float = Field(default=2.0, gt=0, le=1000)
    """Old images in an epoch for each new or relabelled one."""
    max_attempts: int = Field(default=3, ge=1)
    """After this many failures a pass gives up its snapshot, and the next one takes the newest data."""
    webhook_variable: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The environment variable that holds a URL to post each outcome to. Such a URL is a secret; a job is not."""
