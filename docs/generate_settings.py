"""Write settings.md from the settings' types."""

import json
from pathlib import Path

from outrider.config.files import preset_summaries
from outrider.config.keys import SETTINGS, settings_of, values_of
from outrider.config.schema import Config
from outrider.sweeps.file import SweepSettings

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


def row(setting, default):
    meaning, name = setting.text, setting.key.rpartition(".")[2]
    if setting.choices:
        meaning += f" One of {', '.join(f'`{each}`' for each in setting.choices)}."
    names = dict.fromkeys([name, *[setting.short] * (setting.short != setting.key)])
    shown = default if isinstance(default, str) else json.dumps(default)
    return f"| {', '.join(f'`{each}`' for each in names)} | `{shown}` | {meaning} |"


def page():
    lines = [INTRODUCTION, *(f"| `{name}` | {text} |" for name, text in preset_summaries().items())]
    heading = None
    for key, default in values_of(Config()).items():
        section = key.rpartition(".")[0]
        if section != heading:
            lines.append(HEADING.format(f"[{section}]" if section else "Top level"))
        heading = section
        lines.append(row(SETTINGS[key], default))
    lines.append(HEADING.format("[sweep], in a sweep file"))
    defaults = SweepSettings().model_dump()
    lines += [row(setting, defaults[setting.key]) for setting in settings_of(SweepSettings)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
