"""Write settings.md from the settings' types."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from outrider.config.files import preset_summaries
from outrider.config.keys import FIELDS, short_name, values_of
from outrider.config.settings import Config
from outrider.results.sweep.file import SweepSettings

INTRODUCTION = """# Settings

Later wins: the defaults below, the preset, a `--config` file, flags. Each setting is a flag
(`--ppo.clip 0.1`), a key of a TOML table (`clip = 0.1` under `[ppo]`) and a keyword in Python
(`ppo={"clip": 0.1}`). Some also have a short name, which works in all three places. A setting that
would have no effect is refused. A run's `config.toml` shows what each `auto` became.

Numbers may be written `1e6`, `"500k"` or `1_000_000`. Dashes, underscores and letter case do not
matter. A config file may be UTF-8 or UTF-16, with any line endings, and up to 256 KiB.

`make docs` writes this page from the types.

## Presets

`outrider presets NAME` prints one in full.

| Preset | Purpose |
|---|---|"""
HEADING = "\n## {}\n\n| Setting | Default | Meaning |\n|---|---|---|"


def row(names, default, field):
    meaning = " ".join(field.description.split())
    if get_origin(field.annotation) is Literal:
        meaning += f" One of {', '.join(f'`{each}`' for each in get_args(field.annotation))}."
    shown = default if isinstance(default, str) else json.dumps(default)
    return f"| {', '.join(f'`{name}`' for name in dict.fromkeys(names))} | `{shown}` | {meaning} |"


def page():
    lines = [INTRODUCTION, *(f"| `{name}` | {text} |" for name, text in preset_summaries().items())]
    heading = None
    for key, default in values_of(Config()).items():
        section, _, name = key.rpartition(".")
        if section != heading:
            lines.append(HEADING.format(f"[{section}]" if section else "Top level"))
        heading, short = section, short_name(key)
        lines.append(row([name, *([short] if short != key else [])], default, FIELDS[key]))
    lines.append(HEADING.format("[sweep], in a sweep file"))
    defaults = SweepSettings().model_dump()
    lines += [
        row([name], defaults[name], field) for name, field in SweepSettings.model_fields.items()
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
