"""Settings that name code, and the rule that only code which this user named is imported."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from outrider.config.settings import Config
from outrider.core.errors import UsageError, suggest

UNNAMED = "<python>:"  # marks a lambda or a local class, which a config cannot lead back to


def code_key(key: str) -> str | None:
    """The name under which a setting's code is kept, or None if the setting names no code."""
    if key.endswith(".extra_loss"):
        return "extra_loss"
    return key if key in ("env.id", "network.encoder", "bonus.name") else None


def references_of(config: Config) -> dict[str, str]:
    """The code that a run uses, by `code_key`."""
    named = {"env.id": config.env.id, "network.encoder": config.network.encoder}
    named |= {"bonus.name": config.bonus.name, "extra_loss": config.update.extra_loss}
    return {key: value for key, value in named.items() if value and is_reference(value)}


def is_reference(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def reference_to(target: Any) -> str:
    """What a config calls a Python callable: `module:Name` if that leads back to it."""
    module = getattr(target, "__module__", None) or "__main__"
    name = getattr(target, "__qualname__", type(target).__name__)
    with suppress(KeyError, AttributeError):
        if module != "__main__" and _attribute(sys.modules[module], name) is target:
            return f"{module}:{name}"
    return UNNAMED + name.rpartition(".")[2]


def absolute(reference: str) -> str:
    """A reference to a file by its absolute path; any other as it is."""
    where, _, name = reference.rpartition(":")
    return f"{Path(where).expanduser().resolve()}:{name}" if where.endswith(".py") else reference


@dataclass
class Code:
    """The code that one command may run: what it was handed, and what this user has named."""

    given: dict[str, Callable[..., Any]] = field(default_factory=dict)  # by setting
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
            keyword = {"env.id": "env", "bonus.name": "bonus"}.get(key, key.rpartition(".")[2])
            raise UsageError(
                f"this run's {key} was the Python object {reference.removeprefix(UNNAMED)}, which"
                f" cannot be imported. Give it again: {keyword}=... in Python, or file.py:name."
            )
        if not (self.trust_all or absolute(reference) in self.typed or _is_remembered(reference)):
            raise UsageError(
                f"{key} names the code {reference!r}, which you have not named before. If you"
                " trust it, pass --trust-code (trust_code=True in Python)."
            )

    def get(self, key: str, reference: str) -> Callable[..., Any]:
        self.authorize(key, reference)
        return self.given.get(key) or load(reference)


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


def import_module(reference: str) -> ModuleType:
    """The module or file before the colon."""
    where = reference.rpartition(":")[0]
    if where.endswith(".py"):
        return _import_file(Path(where).expanduser().resolve())
    if not all(part.isidentifier() for part in where.split(".")):
        raise UsageError(f"{reference!r} should look like package.module:Name or file.py:Name.")
    if str(Path.cwd()) not in sys.path:  # `python -m` looks here, but a console script does not
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise  # the user's module lacks a dependency of its own
        raise UsageError(
            f"there is no module {where!r}. Install it, run from its folder, or name its file."
        ) from None


def load(reference: str) -> Callable[..., Any]:
    """The function or class that a reference names."""
    module, name = import_module(reference), reference.rpartition(":")[2]
    try:
        target: Callable[..., Any] = _attribute(module, name)
    except AttributeError:
        hint = suggest(name, (each for each in vars(module) if not each.startswith("_")))
        raise UsageError(f"{reference!r}: that module has no {name!r}.{hint}") from None
    if not callable(target):
        raise UsageError(f"{reference!r} is a {type(target).__name__}. Name a function or a class.")
    return target


def _attribute(module: ModuleType, name: str) -> Any:
    return reduce(getattr, name.split("."), module)


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{_digest(str(path))[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise UsageError(f"there is no file {path}. Check the path.")
        sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
        # A subprocess could not import the file under this name, so its code travels whole.
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return sys.modules[name]


def _marker(reference: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "outrider" / "trusted" / _digest(absolute(reference))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
