"""Numbers and durations as people type them. What could mean two things is refused."""

import datetime
import re
from decimal import Decimal
from typing import Any

DECIMAL = r"(?:\d+(?:\.\d*)?|\.\d+)"
NUMBER = re.compile(rf"([+-]?{DECIMAL}(?:e[+-]?\d{{1,3}})?) ?([kMG]?)", re.IGNORECASE)
MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
DOTTED_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}(\.\d{3})+")
CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")  # with Slurm's days
SPAN = re.compile(rf"({DECIMAL}) ?([a-z]+) ?")
UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}


class Dotted(float):
    """A number that a file spells like 500.000. As a count, it may mean 500000."""


def read_float(text: str) -> float:
    return Dotted(text) if DOTTED_THOUSANDS.fullmatch(text) else float(text)


def whole(value: Any) -> Any:
    text = f"{value:.3f}" if isinstance(value, Dotted) else value
    if isinstance(text, str) and DOTTED_THOUSANDS.fullmatch(text.strip()):
        meant = text.strip().replace(".", "")
        raise ValueError(f"a dot in a whole number is ambiguous; if you mean {meant}, write that")
    return _number(value)


def real(value: Any) -> Any:
    if isinstance(value, str) and (match := NUMBER.fullmatch(value.strip())) and match[2] == "m":
        raise ValueError(f"m is ambiguous; write {match[1]}e-3, or {match[1]}M for millions")
    return _number(value)


def seconds(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.time):  # TOML reads 01:30:00 as one
        value = value.isoformat()
    if not isinstance(value, str):
        return _number(value)
    text = value.strip().lower()
    if clock := CLOCK.fullmatch(text):
        parts = zip(clock.groups("0"), "dhms", strict=True)
        return sum(float(count) * UNITS[unit] for count, unit in parts)
    if re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"that is ambiguous; write {text}:00 for hours, or 0:{text:0>5}")
    if re.fullmatch(f"(?:{SPAN.pattern})+", text):
        spans = SPAN.findall(text)
        if all(unit in UNITS for _, unit in spans):
            return sum(float(count) * UNITS[unit] for count, unit in spans)
    if NUMBER.fullmatch(text.replace("_", "")) and not text.endswith("m"):
        return _number(text)
    raise ValueError("expected seconds, or a duration such as 90s, 10m, 1h30m or 1:30:00")


def items(value: Any) -> Any:
    """Read a list, which may be typed as `64,64`, `[64, 64]` or a single item."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float | Dotted) else value
    # 64,128 is surely a list. 1,024 and 1,536 may be one number, the latter unless in brackets.
    grouped = r"(?<![\w.])\d+,0\d\d\b"
    if "[" not in value:
        grouped += r"|(?<![\w.])[1-9],\d{3}\b"
    if match := re.search(grouped, value):
        first, second = match[0].split(",")
        raise ValueError(
            f"{match[0]} is ambiguous; write {first}{second} for one number, or"
            f" [{first}, {int(second)}] for two"
        )
    return [item for item in re.split(r"""[\s,\[\]"']+""", value) if item]


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if not isinstance(value, str):
        return float(value) if isinstance(value, Dotted) else value
    if "," in value:
        raise ValueError("a comma in a number is ambiguous; write 1000, 1k or 0.5")
    if not (match := NUMBER.fullmatch(value.strip().replace("_", ""))):
        raise ValueError("expected a number such as 0.5, 1e6 or 500k")
    number = Decimal(match[1]) * MULTIPLES[match[2].lower()]
    return int(number) if number == number.to_integral() and abs(number) < 2**64 else float(number)
