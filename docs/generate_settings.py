"""Write settings.md from the settings' types."""

import json
from pathlib import Path

from outrider.config.files import preset_summaries
from outrider.config.keys import SETTINGS, settings_of, values_of
from outrider.config.schema import Config
from outrider.tools.sweep.file import SweepSettings

INTRODUCTION = """# Settings

Flags override a `--config` file, which overrides the preset and these defaults. Each setting is
a flag (`--ppo.clip 0.1`), a key of a TOML table (`clip = 0.1` under `[ppo]`) and a keyword in
Python (`ppo={"clip": 0.1}`). Some also have a short name, which works in all three places. A
setting that would have no effect is refused. A run's `config.toml` shows what each `auto` became.

Dashes, underscores and letter case do not matter in a name. A config file may be UTF-8 or UTF-16,
with any line endings, and up to 256 KiB.

| Value | Write | Refused as ambiguous |
|---|---|---|
| A count | `500000`, `5e5`, `"500k"`, `"10M"`, `1_000_000` | `500.000`, `500,000` |
| Another number | `0.003`, `3e-3`, `"2k"` | `"3m"`, `0,003` |
| A time | Seconds, `"90s"`, `"10m"`, `"1h30m"`, `"2d"`, `"1:30:00"`, a `timedelta` | `"1:30"` |
| A list | `[64, 64]`, `64,64` | `1,024`, `8,128`; `seeds = 5` in a sweep |

`env_kwargs` reach the environment as they were given, also after a resume: None, numbers, text,
lists, tuples, sets, paths, numeric numpy values, and dicts with any of those as keys. A subclass,
such as a named tuple, arrives as its base. They may nest 64 deep and take 240 KiB as JSON. What
TOML cannot hold is stored as JSON text, in which `{"$tuple": [1, 2]}` stands for `(1, 2)`; the
other tags are `$dict`, `$set`, `$frozenset`, `$path` and `$numpy`. A second `--env-kwargs` is laid
over the first, key by key; together they replace those of a config file.

`make docs` writes this page from the types.

## Presets

`outrider presets NAME` prints one in full, as a file that works with `--config`.

| Preset | Purpose |
|---|---|"""
HEADING = "\n## {}\n\n| Setting | Default | Meaning |\n|---|---|---|"


def row(setting, default):
    meaning, name = setting.text, setting.key.rpartition(".")[2]
    if setting.choices:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in setting.choices)}."
    names = dict.fromkeys([name, *setting.short_names[:1]])
    shown = default if isinstance(default, str) else json.dumps(default)
    return f"| {', '.join(f'`{alias}`' for alias in names)} | `{shown}` | {meaning} |"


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
