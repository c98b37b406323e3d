"""Types for setting values that read what people type: `500k`, `1e6`, `2h`, `GRU`, `none`."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from outrider.errors import suggest
from outrider.settings import keywords, numbers

T = TypeVar("T")


def _choice(value: Any) -> Any:
    if value is None:
        return "none"
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


@dataclass(frozen=True)
class OneOf:
    """Metadata of a text that is one of `names`, or with `or_class` also module:Class."""

    names: Collection[str]
    or_class: bool = False
    form: str = "module:Class"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def _check(self, value: Any) -> Any:
        if self.or_class and isinstance(value, str) and ":" in value:
            return value
        if (name := _choice(value)) not in list(self.names):
            names = ", ".join(self.names) + (f" or {self.form}" if self.or_class else "")
            raise ValueError(f"choose {names}.{suggest(str(name), self.names)}")
        return name


def _absent_as(word: str) -> tuple[BeforeValidator, PlainSerializer]:
    """Let a word stand for None, since TOML has no null."""
    return (
        BeforeValidator(lambda value: None if _choice(value) == word else value),
        PlainSerializer(lambda value: word if value is None else value),
    )


def _printable(value: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in value):
        raise ValueError("expected valid Unicode without control characters")
    return value


def _references(value: Any) -> Any:
    """Read one reference or a list. Commas do not separate them, since arguments have commas."""
    listed = value if isinstance(value, list | tuple) else [value]
    listed = [item for item in listed if _choice(item) != "none"]
    if not all(isinstance(item, str) and ":" in item for item in listed):
        raise ValueError("expected a list of classes, each as module:Class or file.py:Class")
    return listed


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(numbers.whole)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(numbers.whole)]
Size = Annotated[int, Field(ge=1, le=2**16), BeforeValidator(numbers.whole)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(numbers.real)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(numbers.real)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(numbers.real)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(numbers.real)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(numbers.real)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(numbers.seconds)]
Text = Annotated[str, AfterValidator(_printable)]
Keywords = Annotated[
    dict[str, Any], BeforeValidator(keywords.read), PlainSerializer(keywords.store)
]

Choice = Annotated[T, BeforeValidator(_choice)]
Items = Annotated[tuple[T, ...], BeforeValidator(numbers.items)]
References = Annotated[tuple[Text, ...], BeforeValidator(_references)]
_NONE, _AUTO = _absent_as("none"), _absent_as("auto")
OrNone = Annotated[T | None, _NONE[0], _NONE[1]]
OrAuto = Annotated[T | None, _AUTO[0], _AUTO[1]]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)
    traits: ClassVar[tuple[object, ...]] = ()


def resolved(value: T | None) -> T:
    """Return an `auto` setting's value, which planning must have chosen."""
    if value is None:
        raise ValueError("a setting that should be resolved is still auto")
    return value
