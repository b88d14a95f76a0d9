"""The one way, other than by hand, for a version to become the champion."""

from rayolo.config.gate import GateSettings
from rayolo.registry.champions import move_champion, moves, settle_moves, version_to_beat
from rayolo.registry.lock import model_lock
from rayolo.registry.references import Version, all_versions, find_version
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import client
from rayolo.registry.verdicts import Verdict, mark_decided, read_verdict, write_evidence


def gate(name: str, version: int, settings: GateSettings) -> Verdict:
    """Judge a version against the champion, record why, and promote it if it wins.

    A later call returns that verdict and moves nothing, even after a rollback. Only a version that has never been the
    champion is judged again, and only under other settings.
    """
    rules = settings.model_dump_json(exclude_defaults=True)
    while True:
        challenger = find_version(f"{name}/{version}")
        if _is_decided(challenger, rules):
            return read_verdict(challenger)
        champion = version_to_beat(name)
        if (champion and champion.number == version) or moves([challenger]):
            with model_lock(name):
                return _acknowledge(challenger)
        from rayolo.registry.judging import judge  # It loads torch.

        # Judging can take minutes, and a rollback must not wait for it. So it is repeated if the champion changes.
        verdict = judge(challenger, champion, settings)
        with model_lock(name) as lock:
            now = version_to_beat(name)
            if (now and now.number) != verdict.champion or find_version(challenger.uri).tags != challenger.tags:
                continue
            if Tag.VERDICT in challenger.tags:
                client().delete_model_version_tag(name, str(version), Tag.VERDICT)
            write_evidence(challenger, verdict)
            client().set_model_version_tag(name, str(version), Tag.GATE_SETTINGS, rules)
            lock.confirm()
            if verdict.promoted:
                move_champion(challenger, "gate")
            mark_decided(challenger, verdict)
            return verdict


def _is_decided(version: Version, rules: str) -> bool:
    if version.tags.get(Tag.VERDICT) != "rejected":
        return Tag.VERDICT in version.tags
    return version.tags.get(Tag.GATE_SETTINGS, "{}") == rules or version.number in _past_champions(version.name)


def _past_champions(name: str) -> set[int | None]:
    return {number for move in moves(all_versions(name)) for number in (move.previous, move.version)}


def _acknowledge(version: Version) -> Verdict:
    """Finish the record of a version that has been the champion: by hand, or by a gate that was then cut short."""
    settle_moves(version.name)
    verdict = read_verdict(version) if Tag.REASON in version.tags else None
    if verdict is None or not verdict.promoted:
        verdict = Verdict(True, "It was promoted by hand.")
        write_evidence(version, verdict)
    mark_decided(version, verdict)
    return verdict
