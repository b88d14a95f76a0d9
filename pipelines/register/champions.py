"""Moving the champion alias, and the record of its moves, which is kept in the versions' tags."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from pipelines.references import CHAMPION, Version, aliases, all_versions
from pipelines.storage.documents import decode_document, encode_document
from pipelines.tracking import client

_MOVE_TAG = "rayolo.move."
_FORMAT = ("champion move", 1)

Cause = Literal["gate", "promote", "rollback"]


@dataclass(frozen=True)
class Move:
    """The champion alias went from `previous` to `version`."""

    sequence: int
    time: str
    cause: Cause
    version: int
    previous: int | None


def moves(versions: Sequence[Version]) -> list[Move]:
    """Every recorded move to one of these versions, oldest first."""
    found = [
        Move(**decode_document(value.encode(), f"Tag {key} of {version.uri}", *_FORMAT))
        for version in versions
        for key, value in version.tags.items()
        if key.startswith(_MOVE_TAG)
    ]
    return sorted(found, key=lambda move: move.sequence)


def move_champion(version: Version, cause: Cause) -> Move:
    """Make `version` the champion. The caller holds `turn_at(version.name)`."""
    earlier = moves(all_versions(version.name))
    move = Move(
        sequence=earlier[-1].sequence + 1 if earlier else 1,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        cause=cause,
        version=version.number,
        previous=aliases(version.name).get(CHAMPION),
    )
    # The alias goes first: a move that is missing from the record does no harm, unlike one that never happened.
    client().set_registered_model_alias(version.name, CHAMPION, str(version.number))
    record = encode_document(*_FORMAT, asdict(move)).decode()
    client().set_model_version_tag(version.name, str(version.number), f"{_MOVE_TAG}{move.sequence}", record)
    return move


def earlier_champion(versions: Sequence[Version], champion: int | None) -> Version | None:
    """Where a rollback from `champion` leads: the last champion before it that was not itself rolled back."""
    reigns: list[int | None] = []
    for move in moves(versions):
        # Somebody may have moved the alias in MLflow itself, between our moves.
        reigns += [move.previous, move.version]
        if move.cause == "rollback":
            reigns = [number for number in reigns if number != move.previous]
    by_number = {version.number: version for version in versions}
    return next((by_number[number] for number in reversed(reigns) if number != champion and number in by_number), None)
