"""Reading TOML as people save it, and the presets that ship with the package."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from outrider.config.keys import flatten
from outrider.config.migrate import FORMAT, check_format, migrate_settings
from outrider.errors import UsageError, suggest
from outrider.settings.numbers import read_float

MAX_BYTES = 256 * 1024
PRESETS = Path(__file__).parent / "presets"
# Text that is copied from a web page has no-break spaces. In a string, one may be part of a path.
STRING_OR_NO_BREAK_SPACE = re.compile(
    r"""(#[^\n]*|"{3}(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|'{3}.*?(?:'{3,5}|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?)|\xa0""",
    re.DOTALL,
)
# tomllib's memory grows with the square of a key's dotted parts.
LONG_KEY = re.compile(r"(?:\.[\w \t-]++){100}")
SYNTAX = (
    "Each line is a [table], a # comment, or name = value. Values look like 500000, 0.5, true,"
    ' [64, 64] and {size = 8}, and any other text needs quotes, as in "500k".'
)


def read_toml(path: Path) -> dict[str, Any]:
    """Return the settings in a config file, in today's format."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over the {MAX_BYTES // 1024} KiB limit for a config file.")
    try:
        text = re.sub("\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is neither UTF-8 nor UTF-16 text. Save it as UTF-8.") from None
    text = STRING_OR_NO_BREAK_SPACE.sub(lambda match: match[1] or " ", text)
    if LONG_KEY.search(STRING_OR_NO_BREAK_SPACE.sub("_", text)):
        raise UsageError(f"{path} has a name of over 100 dotted parts. Flatten it.")
    try:
        settings = tomllib.loads(text + "\n", parse_float=read_float)
    except RecursionError:
        raise UsageError(f"{path} is not valid TOML: it nests too deeply.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. {SYNTAX}") from None
    check_format(version := settings.pop("format", FORMAT), FORMAT, path)
    migrate_settings(settings, version)
    return settings


def preset_summaries() -> dict[str, str]:
    """Return the comment on each preset's first line, by the preset's name."""
    files = sorted(PRESETS.glob("*.toml"), key=lambda file: file.stem)
    return {file.stem: file.read_text("utf-8").splitlines()[0].lstrip("# ") for file in files}


def read_preset(name: str) -> dict[str, Any]:
    """Return a preset's settings by dotted key, with those of any preset that it `extends`."""
    names = preset_summaries()
    if name not in names:
        hint = suggest(name, names) or " `outrider presets` lists them."
        raise UsageError(f"unknown preset {name!r}.{hint}")
    settings = read_toml(PRESETS / f"{name}.toml")
    inherited = read_preset(settings.pop("extends")) if "extends" in settings else {}
    return inherited | flatten(settings, f"the preset {name}")
