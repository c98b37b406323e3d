"""What a setting says about itself, as `Annotated` metadata. `Section.traits` hold for all."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Trait(Enum):
    COMMON = "many runs set it, so --help shows it first"
    CHANGEABLE = "a resume may change it"
    INCIDENTAL = "runs that differ in it are still seeds of one experiment"
    INHERITED = "--init-from takes it from its source, so that the weights fit"
    HARDWARE = "it is chosen anew when a run resumes or is loaded on another device, or published"
    LOCAL = "it suits this machine, so a published config leaves it out"
    CODE = "it may name code, which needs trust"
    SWITCH = "it turns on the rest of its section, so it is never idle"


@dataclass(frozen=True)
class Short:
    """The setting also goes by a name without its section: this one, or else its own."""

    name: str = ""


@dataclass(frozen=True)
class Needs:
    """The setting is idle unless `holds(config)`. `what` finishes the sentence "it needs"."""

    what: str
    holds: Callable[[Any], object]


@dataclass(frozen=True)
class NeedsTask:
    """The setting is idle unless `holds(task, config)`."""

    what: str
    holds: Callable[[Any, Any], object]
