"""The one way, other than by hand, for a version to become the champion."""

from pipelines.config.gate import GateSettings
from pipelines.references import Version, find_champion, find_version
from pipelines.register.champions import move_champion, moves
from pipelines.register.turns import turn_at
from pipelines.register.verdicts import REASON_TAG, VERDICT_TAG, Verdict, mark_decided, read_verdict, write_evidence


def gate(name: str, version: int, settings: GateSettings) -> Verdict:
    """Judge a version against the champion, record why, and promote it if it wins.

    A version is judged once: a later call returns that verdict and moves nothing, even after a rollback.
    """
    while True:
        challenger = find_version(f"{name}/{version}")
        if VERDICT_TAG in challenger.tags:
            return read_verdict(challenger)
        champion = find_champion(name)
        if (champion and champion.number == version) or moves([challenger]):
            return _acknowledge(challenger)
        from pipelines.register.judging import judge  # It loads torch.

        # Judging can take minutes, and a rollback must not wait for it. So it is repeated if the champion changes.
        verdict = judge(challenger, champion, settings)
        with turn_at(name):
            now = find_champion(name)
            if (now and now.number) != verdict.champion or VERDICT_TAG in find_version(challenger.uri).tags:
                continue
            write_evidence(challenger, verdict)
            if verdict.promoted:
                move_champion(challenger, "gate")
            mark_decided(challenger, verdict)
            return verdict


def _acknowledge(version: Version) -> Verdict:
    """Finish the record of a version that has been the champion: by hand, or by a gate that was then cut short."""
    verdict = read_verdict(version) if REASON_TAG in version.tags else None
    if verdict is None or not verdict.promoted:
        verdict = Verdict(True, "It was promoted by hand.")
        write_evidence(version, verdict)
    mark_decided(version, verdict)
    return verdict
