"""Settings that name code, and the rule that only code which this user named is imported.

Code that is given as a flag, a keyword or a callable runs, and is trusted from then on. Code that
is named in a Config or a section runs too, but those may have been read from a file, so it is
trusted only in the run that the call writes. Code that a file or a checkpoint names runs only if
it is trusted already, or with --trust-code.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from platformdirs.unix import Unix

from outrider.config.keys import (
    for_algorithm,
    full_key,
    general,
    has,
    keys_with,
    setting_at,
    values_of,
)
from outrider.config.schema import Config
from outrider.config.sharing import refuse_withheld
from outrider.errors import UntrustedCodeError, UsageError
from outrider.settings.traits import Trait
from outrider.system.atomic import reporting_full_disk, write_atomically
from outrider.system.identity import identity_of, keep_identity
from outrider.system.references import (
    UNNAMED,
    absolute,
    digest,
    home_of,
    is_reference,
    load_part,
    reference_to,
    reference_to_part,
    split_call,
)
from outrider.types import Values

IDENTITIES = "code.json"  # in a run's folder: which unnamed code it was given, as `entries`


def code_key(key: str) -> str | None:
    """Return the keyword under which a setting's code is kept, or None if it names no code."""
    return setting_at(key).short if has(key, Trait.CODE) else None


def entries(key: str, value: Any) -> dict[str, Any]:
    """Return a setting's value by its `code_key`. A list has a key per item: wrappers[0]."""
    if isinstance(value, list | tuple):
        return {f"{key}[{i}]": item for i, item in enumerate(value)}
    return {key: value}


def setting_of(entry: str) -> str:
    return entry.partition("[")[0]


def references_of(config: Config) -> dict[str, str]:
    """Return the code that a run uses, as `entries`."""
    values = values_of(config)
    keys = [for_algorithm(general(key), config.algo) for key in keys_with(Trait.CODE)]
    found = [entries(setting_at(key).short, values[key]) for key in keys]
    return {name: value for part in found for name, value in part.items() if is_reference(value)}


def identities_in(run: Path) -> dict[str, str]:
    """Return the identities of the unnamed code that a run began with, as far as they are known."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run / IDENTITIES).read_bytes()))
    return {}


@dataclass
class Code:
    """The code that one command may run: what it was handed, and what this user has named."""

    given: dict[str, Callable[..., Any]] = field(default_factory=dict)  # as `entries`
    trust_all: bool = False
    typed: set[str] = field(default_factory=set)  # remembered once it is about to run
    passed: set[str] = field(default_factory=set)  # remembered for the run that is written
    allowed: set[str] = field(default_factory=set)  # never remembered
    runs: set[Path] = field(default_factory=set)  # those whose settings are being read
    identities: dict[str, str] = field(default_factory=dict)  # of given code that has no name
    task: Values = field(default_factory=dict)  # a saved agent's settings that make its environment

    def take(self, key: str, value: Any, is_typed: bool = True) -> Any:
        """Note a value that the caller has just given, and return what the config holds."""
        if callable(value) or hasattr(value, "on_update"):  # or a Callback
            name = reference_to if key.endswith("env") else reference_to_part
            self.given[key], value, is_typed = value, name(value), True
            if value.startswith(UNNAMED):  # before its use can change it
                self.identities[key] = identity_of(self.given[key])
        if _is_importable(value):
            (self.typed if is_typed else self.passed).add(split_call(value := absolute(value))[0])
        return value

    def authorize(self, key: str, reference: str | None) -> None:
        """Raise unless the setting names no code, or code that may run and has its arguments."""
        for setting, value in self.task.items() if key == "env" else ():
            refuse_withheld(setting, value)
        if reference is None or not is_reference(reference):
            return
        refuse_withheld(full_key(setting_of(key), "the settings"), reference)
        reference = split_call(reference)[0]  # arguments are data
        if reference in self.typed:
            _remember(reference)
        if key in self.given:
            return
        if reference.startswith(UNNAMED):
            name = setting_of(key)
            hint = " To go on without any, use --callback none." if name == "callbacks" else ""
            raise UsageError(
                f"this run's {key} was the Python object {reference.removeprefix(UNNAMED)}, which"
                f" cannot be imported. Give it again: {name}=... in Python, or file.py:name.{hint}"
            )
        if not self._trusts(reference):
            absent = "" if home_of(reference) else " It is not found from this folder either."
            raise UntrustedCodeError(
                f"{key} names the code {reference!r}, which you have not named before.{absent}"
                " If you trust it, pass --trust-code (trust_code=True in Python)."
            )

    def get(self, key: str, reference: str) -> Callable[..., Any]:
        self.authorize(key, reference)
        return self.given[key] if key in self.given else load_part(reference)

    def get_all(self, key: str, references: tuple[str, ...]) -> list[Any]:
        return [self.get(*entry) for entry in entries(key, references).items()]

    def only(self, key: str) -> Self:
        return replace(self, given={key: self.given[key]} if key in self.given else {})

    def without(self, key: str) -> Self:
        given = {name: code for name, code in self.given.items() if setting_of(name) != key}
        return replace(self, given=given)

    def remember_for(self, run: Path) -> None:
        """Let a run that this command writes import what was passed, and note its unnamed code."""
        for reference in self.passed:
            _remember(reference, run)
        earlier = identities_in(run) if (run / "checkpoints").exists() else {}
        if (identities := self.identities | earlier) != earlier:
            with reporting_full_disk(run):
                write_atomically(run / IDENTITIES, json.dumps(identities, indent=2).encode())

    def keep_identities(self) -> None:
        """Note the unnamed objects' identities at a run's end, so the next seed may reuse them."""
        for key, identity in self.identities.items():
            keep_identity(self.given[key], identity)

    def _trusts(self, reference: str) -> bool:
        if any(_is_remembered(reference, run) for run in self.runs):
            self.passed.add(absolute(reference))  # a run that comes from that one inherits it
        is_named = absolute(reference) in self.typed | self.passed | self.allowed
        return self.trust_all or is_named or _is_remembered(reference)


def trust_flag(config: Config, run: Path) -> str:
    """Return the flag that a later command on this run needs, if its code is not trusted."""
    references = filter(_is_importable, references_of(config).values())
    code = Code(runs={run})
    return "" if all(code._trusts(split_call(name)[0]) for name in references) else " --trust-code"


def _is_importable(value: Any) -> bool:
    return is_reference(value) and not value.startswith(UNNAMED)


def _remember(reference: str, run: Path | None = None) -> None:
    with suppress(OSError, RuntimeError):  # without a state folder, --trust-code still works
        if home_of(reference):  # or else whatever later takes that name would be trusted
            marker = _marker(entry := _entry(reference, run))
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(entry, "utf-8")


def _is_remembered(reference: str, run: Path | None = None) -> bool:
    try:
        return _marker(_entry(reference, run)).exists()
    except (OSError, RuntimeError):
        return False


def _entry(reference: str, run: Path | None) -> str:
    """Identify code by its place too, since `my_env:Env` is other code in another folder."""
    return json.dumps([absolute(reference), home_of(reference), run and str(run.resolve())])


def _marker(entry: str) -> Path:
    return Unix("outrider").user_state_path / "trusted" / digest(entry)
