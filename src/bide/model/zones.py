"""Time zones by name."""

from zoneinfo import ZoneInfo, available_timezones

from bide.model.errors import InvalidInput
from bide.model.units import did_you_mean


def find_zone(given: str | ZoneInfo) -> ZoneInfo:
    name = str(given).strip()
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = available_timezones()
    for candidate in known:
        if candidate.lower() == name.lower().replace(" ", "_"):
            return ZoneInfo(candidate)
    city = next((zone for zone in sorted(known) if zone.lower().endswith(f"/{name.lower()}")), None)
    hint = f" (did you mean {city!r}?)" if city else did_you_mean(name, known)
    raise InvalidInput(f"unknown time zone {name!r}{hint}: use a name such as 'Europe/Berlin' or 'UTC'")


def local_zone() -> ZoneInfo:
    import tzlocal

    try:
        return find_zone(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError, OSError) as error:
        raise InvalidInput(f"the local time zone has no name that Bide knows ({error}): give a zone") from None
