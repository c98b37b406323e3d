"""Code by reference: `package.module:Name` or `file.py:Name`. `config.code` says what may run.

A part, such as an encoder or a wrapper, may have keyword arguments: `file.py:Name(size=3)`.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import re
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

import cloudpickle

from outrider.errors import UsageError, suggest

UNNAMED = "<python>:"  # marks a lambda or a local class, which a config cannot lead back to
CALL = re.compile(r"(.*?:[\w.<>#]+) ?(\(.*\))", re.DOTALL)

_imported: dict[str, tuple[Path, bytes]] = {}  # the file and the text of each such module


class Instance:
    """An environment that the user has already made, in the place of its factory."""

    def __init__(self, env: Any) -> None:
        self.env, self.__qualname__ = env, type(getattr(env, "unwrapped", env)).__name__

    def __call__(self) -> Any:
        return self.env

    def __reduce__(self) -> Any:
        raise TypeError("the environment is an instance; pass a function that makes one")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def reference_to(target: Any) -> str:
    """Return what a config calls a Python callable: `module:Name`, if that leads back to it."""
    module = getattr(target, "__module__", None) or "__main__"
    name = getattr(target, "__qualname__", type(target).__name__)
    with suppress(KeyError, AttributeError):
        if module != "__main__" and _attribute(sys.modules[module], name) is target:
            return f"{module}:{name}"
    return UNNAMED + name.rpartition(".")[2]


def reference_to_part(target: Any) -> str:
    """Return `reference_to` it, with the keywords of a `functools.partial` if they are literals."""
    if isinstance(target, partial) and not target.args:
        call = f"({', '.join(f'{key}={value!r}' for key, value in target.keywords.items())})"
        with suppress(UsageError):
            if keywords_of(call) == target.keywords:
                return reference_to(target.func) + call
    return reference_to(target)


def split_call(reference: str) -> tuple[str, str]:
    """Return the code that a reference names, and any keyword arguments in their brackets."""
    return (match[1], match[2]) if (match := CALL.fullmatch(reference)) else (reference, "")


def absolute(reference: str) -> str:
    """Return a reference to a file by its absolute path, and any other as it is."""
    code, call = split_call(reference)
    where, _, name = code.rpartition(":")
    is_file = where.endswith(".py")
    return f"{Path(where).expanduser().resolve()}:{name}{call}" if is_file else reference


def without_folder(reference: str) -> str:
    """Return a reference to a file by the file's name alone, and any other as it is."""
    code, call = split_call(reference)
    where, colon, name = code.rpartition(":")
    return PureWindowsPath(where).name + colon + name + call  # which splits at both slashes


def is_given_again(given: str, saved: str) -> bool:
    """Return whether a reference means the saved code, whose folder publishing may have removed."""
    where, _, name = saved.rpartition(":")
    has_lost_folder = where.endswith(".py") and without_folder(saved) == saved
    return given == saved or (has_lost_folder and given.rpartition(":")[2] == name)


def home_of(reference: str) -> str | None:
    """Return where a reference's code is found from here, if anywhere, without importing it."""
    where = split_call(absolute(reference))[0].rpartition(":")[0]
    if where.endswith(".py"):
        return where if Path(where).is_file() else None
    _search_working_folder()
    try:
        spec = importlib.util.find_spec(where.partition(".")[0])
    except ValueError:  # no name at all, or a module that the program made in memory
        return "memory" if where in sys.modules else None
    if spec is None:
        return None
    home = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).resolve()
    installed = [Path(folder).resolve() for folder in site.getsitepackages()]
    return "installed" if home.parent in installed else str(home)


def import_module(reference: str) -> ModuleType:
    """Import the module or file that a reference names before its colon."""
    where = reference.rpartition(":")[0]
    if where.endswith(".py"):
        return _import_file(Path(where).expanduser().resolve())
    if not all(part.isidentifier() for part in where.split(".")):
        raise UsageError(f"{reference!r} should look like package.module:Name or file.py:Name.")
    _search_working_folder()
    try:
        return importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise  # the user's module lacks a dependency of its own
        raise UsageError(
            f"there is no module {where!r}. Install it, run from its folder, or name its file."
        ) from None


def load_reference(reference: str) -> Callable[..., Any]:
    """Return the function or class that a reference names."""
    module, name = import_module(reference), reference.rpartition(":")[2]
    try:
        target: Callable[..., Any] = _attribute(module, name)
    except AttributeError:
        hint = suggest(name, (public for public in vars(module) if not public.startswith("_")))
        raise UsageError(f"{reference!r}: that module has no {name!r}.{hint}") from None
    if not callable(target):
        raise UsageError(f"{reference!r} is a {type(target).__name__}. Name a function or a class.")
    return target


def load_part(reference: str) -> Callable[..., Any]:
    """Return the function or class that a reference names, with its keyword arguments bound."""
    code, call = split_call(reference)
    keywords = keywords_of(call) if call else {}
    return partial(load_reference(code), **keywords) if keywords else load_reference(code)


def refuse_unfit(name: str, part: Callable[..., Any], *parameters: str) -> None:
    """Raise unless `part` can be called with an argument for each of `parameters`."""
    try:
        inspect.signature(part.func if isinstance(part, partial) else part).bind(
            *parameters, *getattr(part, "args", ()), **getattr(part, "keywords", {})
        )
    except ValueError:  # a built-in without a signature
        return
    except TypeError as error:
        raise UsageError(
            f"{name} cannot be called with ({', '.join(parameters)}): {error}. Keyword arguments"
            " follow its name, as in module:Name(size=3)."
        ) from None


def keywords_of(call: str) -> dict[str, Any]:
    """Return the arguments in a reference's brackets. Only literals are read, so nothing runs."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(f"part{call}", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords) if all(keyword.arg for keyword in keywords):
                found = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                if len(found) == len(keywords):
                    return found
    raise UsageError(
        f"cannot read the arguments {call:.200}. Give each once, by keyword, as a Python literal:"
        " (size=3, mode='hard', noisy=True)."
    )


def forget_edited_files() -> None:
    """Have each file that has changed since its import be imported anew, as in a notebook."""
    for name, (path, source) in _imported.items():
        if not path.is_file() or path.read_bytes() != source:
            sys.modules.pop(name, None)


def _search_working_folder() -> None:
    if str(Path.cwd()) not in sys.path:  # `python -m` looks here, but a console script does not
        sys.path.append(str(Path.cwd()))


def _attribute(module: ModuleType, name: str) -> Any:
    return reduce(getattr, name.split("."), module)


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{digest(str(path))[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if not path.is_file() or spec is None:
            raise UsageError(f"there is no file {path}. Check the path.")
        sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
        sys.modules[name] = importlib.util.module_from_spec(spec)
        _imported[name] = path, (source := path.read_bytes())
        try:  # Python's cache of bytecode would miss an edit within the same second
            exec(compile(source, path, "exec", dont_inherit=True), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
        # A subprocess could not import the file under this name, so its code travels whole.
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return sys.modules[name]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
