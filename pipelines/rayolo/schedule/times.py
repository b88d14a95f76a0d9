"""When a cron expression is next due."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from yolo_core.errors import InputError

MAX_CRON_LENGTH = 500
EXAMPLE = 'Give minute, hour, day, month and weekday in quotes, such as "0 3 * * *" for 03:00 every day.'


def has_seconds(cron: str) -> bool:
    """A sixth field is the year to some programs and the second to cronsim, for which "0 3 * * * *" is hourly."""
    return len(cron.split()) == 6


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    """The first time later than `after`, in UTC. The expression is read on the zone's wall clock."""
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(f"{timezone!r} is not a time zone. Give a name such as Europe/Berlin or UTC.") from error
    if len(cron) > MAX_CRON_LENGTH:
        raise InputError(f"A cron expression may have up to {MAX_CRON_LENGTH} characters.")
    try:
        # While clocks go back an hour, a later wall-clock time can be an earlier instant.
        times = (time.astimezone(UTC) for time in CronSim(cron, after.astimezone(zone)))
        return next(time for time in times if time > after)
    except CronSimError as error:
        raise InputError(f"{cron!r} is not a cron expression: {str(error).lower()}. {EXAMPLE}") from error
    except StopIteration:
        raise InputError(f"The cron expression {cron!r} matches no date.") from None
