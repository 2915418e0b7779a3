"""Parse dates and durations, and derive a date's weekday, season and hour."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from mini_tabpfn.tables.cells import Floats, RawColumn, as_number

EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
HOUR, DAY, YEAR = 3600, 86_400, 365.2425 * 86_400  # in seconds
MIN_CALENDAR_TIMES = 14  # fewer distinct times cannot show a cycle
MIN_COMPACT_DATES = 5
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th|\.)?"
# Dates with one meaning: the year comes first, or the month has a name.
YEAR_FIRST = re.compile(r"\d{4}(-\d\d$|[-/.]\d\d?[-/.]\d|-[A-Za-z]{3}-\d)")
COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[-/ ]?(\d{4})")
NUMBERED_MONTH = re.compile(r"(0?[1-9]|1[0-2])[-/]((?:19|20)\d\d)")
NAMED_MONTH = re.compile(
    rf"(?:[a-z]{{3,9}},? )??(?P<start>{DAY_OF_MONTH}[-/ ]?{MONTH}|{MONTH}[- ]{DAY_OF_MONTH}|"
    rf"(?P<month>{MONTH})(?=-|\s\d{{4}})),?(?:[-/ ]|(?<=[a-z]))(?P<year>\d{{4}}|\d\d)"
    r"(?P<time>,? .*)?",
    re.IGNORECASE,
)
NUMBERED_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?:,?( +\d\d?:\d\d.*))?")
CLOCK = re.compile(
    r"(?P<minus>-?)(?P<first>\d+)(?::(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?P<fraction>[.,]\d+)?|(?= ?[ap])) ?(?:(?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
SPELLED_DURATION = re.compile(r"\d+ ?(d|days?|h|hrs?|hours?|m|mins?|minutes?),? ?\d+( ?[a-z]|:)")


def possible_dates(word: str) -> dict[str, pd.Timestamp]:
    """Parse a date such as 01/02/2024 in both orders of day and month, and keep what exists."""
    dates = {}
    if match := NUMBERED_DATE.fullmatch(word):
        first, second, year, time = match.groups("")
        for order, day, month in [("day_first", first, second), ("month_first", second, first)]:
            with suppress(ValueError):
                dates[order] = pd.Timestamp(f"{_full_year(year)}-{month:0>2}-{day:0>2}{time}")
    return dates


def _full_year(year: str) -> str:
    """Complete a two-digit year as POSIX does: 69 is 1969, and 68 is 2068."""
    return year if len(year) == 4 else f"{19 if int(year) > 68 else 20}{year}"


def unambiguous_date(word: str) -> str | None:
    """Return a date that has one meaning in a form that pandas reads, or None for other words."""
    if YEAR_FIRST.match(word) or COMPACT_DATE.fullmatch(word):
        return word
    if match := QUARTER.fullmatch(word):
        return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2:02}"
    if match := NUMBERED_MONTH.fullmatch(word):
        return f"{match[2]}-{match[1]:0>2}"
    if match := NAMED_MONTH.fullmatch(word):
        day = "1 " if match["month"] else ""
        return f"{day}{match['start']} {_full_year(match['year'])}{match['time'] or ''}"
    return None


def are_compact_dates(numbers: Floats) -> bool:
    """Tell whether numbers are all written like 20240131, and are too many to be so by chance."""
    if not 19e6 < numbers.min() <= numbers.max() < 21e6 or (numbers % 1).any():
        return False
    words = [f"{number:.0f}" for number in np.unique(numbers)]
    return len(words) >= MIN_COMPACT_DATES and not np.isnan(as_seconds(words)).any()


def as_seconds(words: list[str]) -> Floats:
    """Convert unambiguous dates to seconds since 1970, and all other words to NaN."""
    dates = [unambiguous_date(word) for word in words]
    if not any(dates):
        return np.full(len(words), np.nan)
    return seconds(pd.to_datetime(dates, format="mixed", errors="coerce", utc=True))


def seconds(times: RawColumn | pd.Index) -> Floats:
    """Convert durations to seconds, and datetimes (UTC by default) to seconds since 1970."""
    if times.dtype.kind == "M":
        times = pd.to_datetime(pd.Index(times), utc=True) - EPOCH
    return np.array(pd.to_timedelta(pd.Index(times)).total_seconds(), dtype=np.float64)


def is_duration(word: str) -> bool:
    """Tell whether a word is written like 1:23, 1:23 PM or 1h 23m."""
    return bool(CLOCK.fullmatch(word) or SPELLED_DURATION.match(word))


def clock_notation(words: list[str]) -> str:
    """Read 1:23 as "m:ss" beside 1:23.4, or beside 59:00 and 1:00:00, and otherwise as "h:mm"."""
    clocks = [match for word in words if (match := CLOCK.fullmatch(word))]
    short = [match for match in clocks if not match["third"]]
    past_a_day = len(short) < len(clocks) and any(int(match["first"]) > 24 for match in short)
    return "m:ss" if past_a_day or any(match["fraction"] for match in short) else "h:mm"


def as_duration(word: str, notation: str) -> float:
    """Convert a duration or a time of day to seconds, or return NaN. A plain number is seconds."""
    if not (match := CLOCK.fullmatch(word)):
        if np.isnan(number := as_number(word)) and word[0].isdigit():
            with suppress(ValueError, OverflowError):
                return pd.Timedelta(re.sub(r"(?<=hr)s|(?<=min)s", "", word)).total_seconds()
        return number
    first, second, third = (int(part or 0) for part in match.group("first", "second", "third"))
    if match["half"]:
        first = first % 12 + 12 * (match["half"].lower() == "p")
    elif not match["third"] and (notation == "m:ss" or match["fraction"]):
        first, second, third = 0, first, second
    total = first * HOUR + second * 60 + third + float(f"0.{(match['fraction'] or '')[1:]}")
    return -total if match["minus"] else total


def zone_of(column: RawColumn) -> str:
    """Return the name of a column's time zone, or "" if it has none that can be stored."""
    if (zone := getattr(column.dtype, "tz", None)) is not None:
        with suppress(KeyError, ValueError):
            return str(EPOCH.tz_convert(str(zone)).tz)
    return ""


def calendar_parts(times: Floats, zone: str) -> tuple[str, ...]:
    """Choose the calendar features whose cycle the training times cover, and in which they vary.

    Half a year of rows gets no season: it would only repeat the trend, and bend its forecast.
    """
    times = _local(np.unique(times[np.isfinite(times)]), zone)
    if len(times) < MIN_CALENDAR_TIMES:
        return ()
    span, step = np.ptp(times), np.median(np.diff(times))
    parts = []
    if span >= 13 * DAY and step < 27 * DAY and np.ptp(times // DAY % 7):
        parts += ["weekday"]
    if span >= 0.9 * YEAR and step < 0.9 * YEAR:
        parts += ["season sine", "season cosine"]
    if span >= DAY and np.ptp(times % DAY) > HOUR:  # summer time alone moves midnight by an hour
        parts += ["hour", "hour sine", "hour cosine"]
    return tuple(parts)


def calendar_features(times: Floats, parts: tuple[str, ...], zone: str) -> Floats:
    """Return the [rows, parts] features of times in seconds since 1970.

    A sine and a cosine put 31 December beside 1 January, and 23:59 beside 00:00.
    """
    times = _local(times, zone)
    season, day = 2 * np.pi * (times % YEAR) / YEAR, 2 * np.pi * (times % DAY) / DAY
    features = {
        "weekday": (times // DAY + 3) % 7,  # 1 January 1970 was a Thursday
        "season sine": np.sin(season),
        "season cosine": np.cos(season),
        "hour": times % DAY / HOUR,
        "hour sine": np.sin(day),
        "hour cosine": np.cos(day),
    }
    # Rounding makes sin(pi) equal sin(0), so that a model cannot scale up their difference.
    return np.column_stack([features[part] for part in parts]).round(12)


def _local(times: Floats, zone: str) -> Floats:
    """Shift times to what the clocks of a time zone showed."""
    if not zone:
        return times
    instants = pd.to_datetime(np.floor(times), unit="s", utc=True, errors="coerce")
    return seconds(instants.tz_convert(zone).tz_localize(None)) + times % 1
