"""What the gate found, and how it is recorded on a version."""

import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from rayolo.registry.references import Version
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import client, run_artifacts
from rayolo.runtime.storage.documents import Format

_FORMAT = Format("verdict", 1)
_FOLDER = "verdicts"
_DESCRIPTION_LENGTH = 5000  # The width of MLflow's column.
_TABLE_ROWS = 20


@dataclass(frozen=True)
class ClassComparison:
    name: str
    boxes: int
    champion_ap: float | None
    """None for a class that the champion was not trained on."""
    challenger_ap: float


@dataclass(frozen=True)
class Comparison:
    """Two models on the same images. The APs are over the classes that both were trained on."""

    snapshot: str
    images: int
    champion_ap: float
    challenger_ap: float
    interval: tuple[float, float]
    """A paired bootstrap's 95% interval for `gain`."""
    classes: tuple[ClassComparison, ...]

    @property
    def gain(self) -> float:
        return self.challenger_ap - self.champion_ap

    @property
    def summary(self) -> str:
        low, high = self.interval
        return (
            f"AP {self.gain:+.3f} (95% interval {low:+.3f} to {high:+.3f}) "
            f"on {self.images:,} held-out images of snapshot {self.snapshot}."
        )


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    champion: int | None = None
    """The version that it was compared with."""
    current: Comparison | None = None
    """On the challenger's held-out images and labels."""
    earlier: Comparison | None = None
    """On the champion's own, if those are different."""

    @property
    def outcome(self) -> Literal["promoted", "rejected"]:
        return "promoted" if self.promoted else "rejected"


def write_evidence(version: Version, verdict: Verdict) -> None:
    """Put the whole verdict among the run's files, and what fits on the version itself."""
    registry, number = client(), str(version.number)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, _file_name(version))
        file.write_bytes(_FORMAT.encode(asdict(verdict)))
        run_artifacts(version.run_id).log_artifact(str(file), _FOLDER)
    registry.update_model_version(version.name, number, _markdown(verdict))
    tags: dict[str, object] = {Tag.REASON: verdict.reason}
    if verdict.current:
        low, high = verdict.current.interval
        tags[Tag.COMPARED_WITH] = verdict.champion
        tags[Tag.GAIN] = f"{verdict.current.gain:+.4f}"
        tags[Tag.GAIN_INTERVAL] = f"{low:+.4f} {high:+.4f}"
    for key, value in tags.items():
        registry.set_model_version_tag(version.name, number, key, str(value))


def mark_decided(version: Version, verdict: Verdict) -> None:
    """The gate's last write: a version that has this tag is never judged again."""
    client().set_model_version_tag(version.name, str(version.number), Tag.VERDICT, verdict.outcome)


def read_verdict(version: Version) -> Verdict:
    """What `write_evidence` stored."""
    with tempfile.TemporaryDirectory() as scratch:
        file = run_artifacts(version.run_id).download_artifacts(f"{_FOLDER}/{_file_name(version)}", scratch)
        return _FORMAT.decode(Path(file).read_bytes(), f"The verdict on {version.uri}", Verdict)


def _file_name(version: Version) -> str:
    return f"{version.name}-{version.number}.json"


def _markdown(verdict: Verdict) -> str:
    lines = [f"**{verdict.outcome.capitalize()}.** {_escaped(verdict.reason)}"]
    for title, comparison in (("Current data", verdict.current), ("The champion's own data", verdict.earlier)):
        if comparison is None:
            continue
        lines += [
            f"\n{title}: {comparison.summary}\n",
            f"| class | boxes | version {verdict.champion} | this version |\n|---|---|---|---|",
        ]
        worst_first = sorted(comparison.classes, key=lambda row: row.challenger_ap - (row.champion_ap or 0))
        for row in worst_first[:_TABLE_ROWS]:
            before = "new" if row.champion_ap is None else f"{row.champion_ap:.3f}"
            lines.append(f"| {_escaped(row.name)} | {row.boxes} | {before} | {row.challenger_ap:.3f} |")
        if len(worst_first) > _TABLE_ROWS:
            lines.append(f"\n{len(worst_first) - _TABLE_ROWS} classes that did better are in the run's `verdicts/`.")
    return "\n".join(lines)[:_DESCRIPTION_LENGTH]


def _escaped(text: str) -> str:
    """Class names come from label files, and must not turn into links or table cells."""
    return re.sub(r"([\\`*_\[\]<>|&~!:@$])", r"\\\1", " ".join(text.split()))
