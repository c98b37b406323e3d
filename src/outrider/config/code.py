"""Settings that name code, and the rule that only code which this user named is imported."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs.unix import Unix

from outrider.config.keys import for_algorithm, general, has, keys_with, setting_at, values_of
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.settings.traits import Trait
from outrider.system.references import (
    UNNAMED,
    absolute,
    digest,
    is_reference,
    load_reference,
    reference_to,
)


def code_key(key: str) -> str | None:
    """The keyword under which a setting's code is kept, or None if the setting names no code."""
    return setting_at(key).short if has(key, Trait.CODE) else None


def references_of(config: Config) -> dict[str, str]:
    """The code that a run uses, by `code_key`."""
    values = values_of(config)
    keys = [for_algorithm(general(key), config.algo) for key in keys_with(Trait.CODE)]
    return {setting_at(key).short: values[key] for key in keys if is_reference(values[key])}


@dataclass
class Code:
    """The code that one command may run: what it was handed, and what this user has named."""

    given: dict[str, Callable[..., Any]] = field(default_factory=dict)  # by `code_key`
    trust_all: bool = False
    typed: set[str] = field(default_factory=set)

    def take(self, key: str, value: Any) -> Any:
        """Note a value that the user has just typed, and give what the config should hold."""
        if callable(value):
            self.given[key], value = value, reference_to(value)
        if is_reference(value) and not value.startswith(UNNAMED):
            self.typed.add(value := absolute(value))
            _remember(value)
        return value

    def authorize(self, key: str, reference: str | None) -> None:
        """Raise unless the setting names no code, or code that may be run."""
        if reference is None or not is_reference(reference) or key in self.given:
            return
        if reference.startswith(UNNAMED):
            raise UsageError(
                f"this run's {key} was the Python object {reference.removeprefix(UNNAMED)}, which"
                f" cannot be imported. Give it again: {key}=... in Python, or file.py:name."
            )
        if not (self.trust_all or absolute(reference) in self.typed or _is_remembered(reference)):
            raise UsageError(
                f"{key} names the code {reference!r}, which you have not named before. If you"
                " trust it, pass --trust-code (trust_code=True in Python)."
            )

    def get(self, key: str, reference: str) -> Callable[..., Any]:
        self.authorize(key, reference)
        return self.given.get(key) or load_reference(reference)


def _remember(reference: str) -> None:
    """Note that this user typed `reference`, so that their saved runs may import it."""
    with suppress(OSError, RuntimeError):  # without a state folder, --trust-code still works
        marker = _marker(reference)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.write_text(absolute(reference), "utf-8")


def _is_remembered(reference: str) -> bool:
    try:
        return _marker(reference).exists()
    except (OSError, RuntimeError):
        return False


def _marker(reference: str) -> Path:
    # Unix's folder on every system, since that is where releases have kept what was typed.
    return Unix("outrider").user_state_path / "trusted" / digest(absolute(reference))
