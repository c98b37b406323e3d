"""What of a run's settings may leave its folder: in a published agent, report, dataset or tracker.

Only what is listed here may, since no rule can tell a secret by its name or its look:
Outrider's own numbers and options, the names of code and of its arguments, and short numbers.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import numpy as np

from outrider.config.keys import has, setting_at, values_of
from outrider.config.relevance import unmet_needs
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.settings import keywords
from outrider.settings.traits import Trait
from outrider.system.references import is_reference, keywords_of, split_call, without_folder
from outrider.types import Values

WITHHELD = "<withheld>"  # stands in the place of a value, so that no default can take it unnoticed
MAX_DIGITS, MAX_NUMBERS = 5, 4  # more digits may be an account's id, and more numbers a text
# The keys of an observation are the agent's interface. The others take only Outrider's own words.
NAMES = (
    "preset",
    "run.device",
    "env.observation_keys",
    "env.critic_keys",
    "bonus.observation_keys",
)
PUBLIC_CHOICES = {  # of Gymnasium, ALE, Gymnasium-Robotics and MiniGrid
    "map_name": ("4x4", "8x8"),
    "obs_type": ("rgb", "grayscale", "ram"),
    "render_mode": ("rgb_array", "ansi", "human"),
    "reward_type": ("sparse", "dense"),
    "obstacle_type": ("wall",),
    "first_color": ("red",),
    "second_color": ("blue",),
    "select_by": ("color", "loc"),
}


def shareable(settings: Values) -> Values:
    """Return settings by full key, with `WITHHELD` for all that may be the user's own."""
    return {key: _setting(key, value) for key, value in settings.items()}


def is_withheld(value: Any) -> bool:
    """Return whether a setting lacks its value, or one of its arguments."""
    return WITHHELD in str(value)


def laid_over(saved: Values, given: Values) -> Values:
    """Merge keyword arguments. Each new name replaces one name that was itself withheld."""
    replaced = [*filter(is_withheld, saved)][: len(given.keys() - saved.keys())]
    return {name: value for name, value in saved.items() if name not in replaced} | given


def flags_to_give(config: Config) -> dict[str, str]:
    """Return the flag for each setting that has an effect and lacks what was withheld."""
    unused, settings = unmet_needs(config), values_of(config).items()
    return {k: _flag(k, value) for k, value in settings if k not in unused and is_withheld(value)}


def refuse_withheld(key: str, value: Any) -> None:
    if is_withheld(value):
        raise UsageError(
            f"a value in {(name := setting_at(key).short)} was withheld when the agent was"
            f" published. Give your own in the place of the dots: {_flag(key, value)} (in Python,"
            f" as {name})."
        )


def _flag(key: str, value: Any) -> str:
    """Return the flag that gives a setting again, with dots for what was withheld."""
    flag = "--" + [key, *setting_at(key).short_names][-1].replace("_", "-")
    if key.endswith("kwargs"):
        names = [name for name, argument in keywords.read(value).items() if is_withheld(argument)]
        pairs = ", ".join(f'"{"..." if is_withheld(name) else name}": ...' for name in names)
        return f"{flag} '{{{pairs}}}'"
    if not has(key, Trait.CODE):
        return f"{flag} ..."
    listed = value if isinstance(value, list | tuple) else [value]
    return " ".join(f'{flag} "{reference}"' for reference in listed).replace(repr(WITHHELD), "...")


def _setting(key: str, value: Any) -> Any:
    setting = setting_at(key)
    if key.endswith("kwargs"):
        return keywords.store(_arguments(keywords.read(value)))
    if isinstance(value, list | tuple):
        return type(value)(_setting(key, item) for item in value)
    words = ("auto", "none", *setting.choices, *_literals(setting.field.annotation))
    if isinstance(value, int | float) or value in words or key in NAMES:
        return value
    if not has(key, Trait.CODE):
        return WITHHELD
    return _reference(value) if is_reference(value) else value  # or a registered id


def _literals(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        return [*get_args(kind)]
    return [word for member in get_args(kind) for word in _literals(member)]


def _reference(reference: str) -> str:
    """Return the name of the code, without its folder or identity, and its plain arguments."""
    code, call = split_call(without_folder(reference))
    if re.fullmatch(r"([^:]+\.py|[\w.<>]+):[\w.<>/#-]+", code):
        with suppress(UsageError):
            arguments = _arguments(keywords_of(call)).items() if call else ()
            call = call and f"({', '.join(f'{name}={argument!r}' for name, argument in arguments)})"
            return re.sub(r"#\w+$", "", code) + call
    return f"{WITHHELD}:{WITHHELD}"  # it was never used, or it would have been refused


def _arguments(arguments: Mapping[str, Any]) -> Values:
    """Keep or withhold each argument whole. A name that is no identifier is withheld too."""
    shown = {}
    for i, (name, value) in enumerate(arguments.items(), start=1):
        items = [*_items(value)]
        is_choice = isinstance(value, str) and value in PUBLIC_CHOICES.get(name, ())
        is_plain = is_choice or (len(items) <= MAX_NUMBERS and all(map(_is_plain, items)))
        if name.isidentifier():
            shown[name] = value if is_plain else WITHHELD
        else:
            shown[f"{WITHHELD} {i}"] = WITHHELD
    return shown


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray | np.generic):
        yield from value.ravel().tolist()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from (item for part in value for item in _items(part))
    elif value != {}:
        yield value


def _is_plain(value: Any) -> bool:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return True
    return isinstance(value, int | float) and len(str(abs(int(value))).rstrip("0")) <= MAX_DIGITS
