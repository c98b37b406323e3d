"""Compiling the loop around a user's functions, and naming their line when that fails.

Machine code is kept only in this process, under a key that covers all the code and constants in
it. So an edit, on disk or in a notebook, can never run stale code.
"""

import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.types import NumpyFlatType

from outrider.envs.compiled.env import CompiledEnv
from outrider.envs.compiled.lines import quote
from outrider.envs.compiled.loop import play
from outrider.envs.compiled.translating import Translation
from outrider.errors import UsageError

USE_RNG = (
    "Draw from rng, with random(), uniform(a, b), normal(), integers(a, b) or shuffle(array), so"
    " that a run repeats and resumes."
)
IN_STATE = "Keep all that changes in `state`. Parameters, tables and constants are read-only."
REMEDIES = {  # by a pattern in numba's message
    r"Generator|'(np_random|_?rng)'": USE_RNG,
    r"'state' of|read-only|STORE_GLOBAL|setitem\(readonly|Cannot modify|attribute 'args'": IN_STATE,
    r"slice<a:b>, Tuple": "Give the items of the tuple one type, as with float(...).",
    r"getitem\(Tuple.*\), int64\)$": "Give the items of the list one type, or make it an array.",
    r"etitem\(.*\), (\w*Tuple\([^()]*)?float": "An index must be an int, so put it in int(...).",
    r"name 'super'": "Name the class instead, as in Base.step_state(self, state, action, rng).",
    r"_finder_of": "Call a method with positional arguments.",
    r"scipy": "Install SciPy, or write it as a loop.",
    r"Untyped global|Unknown attribute": (
        "Check the name. A constant or an attribute can be a number, a string, a list, an array,"
        " a function of your own, or an object that holds those."
    ),
    r"unify": "Give a variable, and each return of a function, one type.",
    r"": "Write it with numbers, arrays, loops, math and the NumPy functions that numba supports.",
}
RETURN_THEM = "Check that step_state returns (reward, terminated), and is_success a bool."
PLACE = re.compile(r'(?:File "|Raised from |" at )(.+?)(?:", line | \()(\d+)')
AS_PYTHON = "--backend gymnasium runs it as Python."

# With each loop are the functions that own its constants. A refusal is kept too, since the probes
# before training each try again.
_compiled: dict[Hashable, tuple[Callable[..., None] | UsageError, object]] = {}


def compile_loop(env: CompiledEnv, *arguments: Any) -> Callable[..., None]:
    """Return `play` for the environment as it is now, given arguments of the types to come."""
    translation, kinds = Translation(env), (*map(numba.typeof, arguments),)
    if (key := (translation.key, kinds)) not in _compiled:
        _compiled[key] = _compile(env, translation, kinds), translation.functions
    if isinstance(loop := _compiled[key][0], UsageError):
        raise loop
    return partial(loop, translation.env)


def _compile(env: CompiledEnv, translation: Translation, kinds: tuple[Any, ...]) -> Any:
    """Return the loop's entry point, which skips numba's choice by types, or else the refusal."""
    loop = numba.njit(play, nogil=True, no_cfunc_wrapper=True)
    try:
        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            entry = loop.compile((numba.typeof(translation.env), *kinds))
    except Exception as error:
        return _explain(error, env, translation)
    for place, cause, remedy in _unsafe_uses(translation):
        return _refusal(env, place.filename, place.line, cause, remedy)
    return entry


def _explain(error: Exception, env: CompiledEnv, translation: Translation) -> UsageError:
    """Return the innermost cause in numba's message, with the user's line that led to it."""
    text = re.sub(r"\x1b\[[\d;]*m|- Resolution failure.*", "", str(error))
    files = {Path(f.__code__.co_filename).resolve() for f in translation.functions}
    places = (place for place in PLACE.finditer(text) if Path(place[1]).resolve() in files)
    place = next(places, None)
    innermost = re.split(r"Failed in nopython mode.*", text[: place and place.start()])[-1]
    cause = " ".join(re.split(r"During:|File \"|There are \d", innermost)[0].split()).rstrip(".:")
    remedy = next(remedy for sign, remedy in REMEDIES.items() if re.search(sign, cause))
    if place:
        return _refusal(env, place[1], int(place[2]), f"{cause:.300}", remedy)
    code = getattr(env.step_state, "__code__", play.__code__)  # it failed in the loop's own lines
    remedy = IN_STATE if remedy == IN_STATE else RETURN_THEM  # `table += 1` has no line either
    return _refusal(env, code.co_filename, code.co_firstlineno, f"{cause:.300}", remedy)


def _unsafe_uses(translation: Translation) -> Iterator[tuple[Any, str, str]]:
    """Yield the place, cause and remedy of what numba accepts, but would give wrong numbers."""
    for function in translation.functions.values():
        for version in function.overloads.values():
            typed = version.type_annotation
            for call, signature in typed.calltypes.items():
                operation, kinds = getattr(call, "op", ""), signature.args if signature else ()
                if operation != "getiter" and kinds and isinstance(kinds[0], NumpyFlatType):
                    yield call.loc, "an index into .flat is not checked", "Use .ravel() instead."
                callee = typed.typemap[call.func.name] if operation == "call" else None
                if _is_global_random(getattr(callee, "typing_key", None)):
                    yield call.loc, "it draws from a global generator", USE_RNG


def _is_global_random(function: Any) -> bool:
    owner = type(getattr(function, "__self__", None)).__module__
    modules = owner, getattr(function, "__module__", None) or ""
    return any(module.startswith(("numpy.random", "random")) for module in modules)


def _refusal(env: CompiledEnv, file: str, line: int, cause: str, remedy: str) -> UsageError:
    where = quote(str(Path(file).resolve()), line)
    return UsageError(
        f"cannot compile {type(env).__name__} at {where}{cause[:1].upper()}{cause[1:]}. {remedy}"
        f" {AS_PYTHON}"
    )
