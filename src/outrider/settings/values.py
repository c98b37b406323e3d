"""Types for setting values that read what people type: `500k`, `1e6`, `GRU`, `none`."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from outrider.errors import suggest

T = TypeVar("T")

NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?([kMG]?)", re.IGNORECASE)
MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if not isinstance(value, str):
        return value
    if "," in value:
        raise ValueError("a comma in a number is ambiguous; write 1000, 1k or 0.5")
    if not (match := NUMBER.fullmatch(value.strip().replace("_", ""))):
        raise ValueError("expected a number such as 0.5, 1e6 or 500k")
    number = Decimal(match[1]) * MULTIPLES[match[2].lower()]
    return int(number) if number == number.to_integral() and abs(number) < 2**64 else float(number)


def _choice(value: Any) -> Any:
    if value is None:
        return "none"
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


@dataclass(frozen=True)
class OneOf:
    """Metadata of a text that is one of `names`, or with `or_class` also module:Class."""

    names: Collection[str]
    or_class: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def _check(self, value: Any) -> Any:
        if self.or_class and isinstance(value, str) and ":" in value:
            return value
        if (name := _choice(value)) not in list(self.names):
            names = ", ".join(self.names) + " or module:Class" * self.or_class
            raise ValueError(f"choose {names}.{suggest(str(name), self.names)}")
        return name


def _absent_as(word: str) -> tuple[BeforeValidator, PlainSerializer]:
    """TOML has no null, so a word stands for it."""
    return (
        BeforeValidator(lambda value: None if _choice(value) == word else value),
        PlainSerializer(lambda value: word if value is None else value),
    )


def _items(value: Any) -> Any:
    """A list may be typed as `64,64`, `[64, 64]` or a single item."""
    if isinstance(value, str):
        return [item for item in re.split(r"""[\s,\[\]"']+""", value) if item]
    return [value] if isinstance(value, int) else value


def _json_object(value: Any) -> Any:
    """Values are kept as JSON gives them back, so that a saved config means the same run."""
    try:
        text = value if isinstance(value, str) else json.dumps(value)
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f'expected a JSON object such as {{"size": 8}} ({error})') from None


def _table_or_json(value: dict[str, Any]) -> dict[str, Any] | str:
    text = json.dumps(value)
    return text if "null" in text else value


def _printable(value: str) -> str:
    if not value.isprintable():
        raise ValueError("expected text without control characters")
    return value


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_number)]
Size = Annotated[int, Field(ge=1, le=2**16), BeforeValidator(_number)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_number)]
Text = Annotated[str, AfterValidator(_printable)]
Keywords = Annotated[dict[str, Any], BeforeValidator(_json_object), PlainSerializer(_table_or_json)]

Choice = Annotated[T, BeforeValidator(_choice)]
Items = Annotated[tuple[T, ...], BeforeValidator(_items)]
_NONE, _AUTO = _absent_as("none"), _absent_as("auto")
OrNone = Annotated[T | None, _NONE[0], _NONE[1]]
OrAuto = Annotated[T | None, _AUTO[0], _AUTO[1]]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)
    traits: ClassVar[tuple[object, ...]] = ()


def resolved(value: T | None) -> T:
    """An `auto` setting, once the plan has chosen it."""
    if value is None:
        raise ValueError("a setting that should be resolved is still auto")
    return value
