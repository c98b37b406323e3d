"""What an environment's code does with the class, module and closure variables that it names.

Every copy in a process reaches those. Play cannot show that they are harmless, since their effect
may come at any later step, so this reads the source of `reset`, `step` and all that they call.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np

from outrider.envs.families.base import Env
from outrider.envs.objects import (
    GENERATORS,
    SCALARS,
    attributes,
    differing,
    digest,
    is_users_class,
    is_users_module,
    packages_of,
    users_layers,
)

# To fill is to write only what is missing, as a cache does. To set is to assign to self.NAME.
Use = Literal["read", "write", "fill", "set"]
PLAY = ("reset", "step", "observation", "reward", "action", "action_masks", "__call__")
MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "put", "fill", "clear"}
MUTATORS |= {"pop", "popleft", "popitem", "remove", "discard", "sort", "reverse", "rotate"}


class Variables:
    """The variables that an environment's code reads, writes and fills while it plays."""

    def __init__(self, env: Env) -> None:
        self.uses: dict[Use, set[str]] = {use: set() for use in get_args(Use)}
        self._packages, self._seen = packages_of(env), set[int]()
        self._owners: dict[str, Any] = {}  # each common variable's class, namespace or cell
        self._functions: dict[str, list[FunctionType]] = {}
        self._names, self._own = set(PLAY), set[str]()
        for layer in users_layers(env):
            self._meet(layer)
        done: set[FunctionType] = set()
        while todo := {f for name in self._names for f in self._functions.get(name, ())} - done:
            for function in sorted(todo, key=lambda each: each.__qualname__):
                self._read(function)
            done |= todo

    def common(self) -> dict[str, Any]:
        """Return the common variables that the code names, with their values."""
        names = sorted(self._names.intersection(self._owners) - self._own)
        return {name: _get(self._owners[name], name) for name in names}

    def state(self) -> dict[str, Any]:
        """Return the common variables that the code both changes and reads, apart from caches."""
        return {
            name: value
            for name, value in self.common().items()
            if name in self.uses["read"]
            and (name in self.uses["write"] or type(value) in GENERATORS)
        }

    def assign(self, name: str, value: Any) -> None:
        if isinstance(owner := self._owners[name], CellType):
            owner.cell_contents = value
        elif isinstance(owner, dict):
            owner[name] = value
        else:
            setattr(owner, name, value)

    def _meet(self, value: Any, name: str = "", owner: Any = None) -> None:
        """Note a variable, and the user's functions that can be reached through its value."""
        value = getattr(value, "__func__", value) if inspect.isroutine(value) else value
        if isinstance(value, property):
            for accessor in (value.fget, value.fset):
                self._meet(accessor, name)
        elif isinstance(value, FunctionType):
            if is_users_module(value.__module__ or "", self._packages):
                self._functions.setdefault(name, []).append(value)
        elif isinstance(value, gym.Wrapper) and not is_users_class(type(value), self._packages):
            self._meet(value.env)
        elif isinstance(value, type | ModuleType):
            for each in value.__mro__ if isinstance(value, type) else [value]:
                module = each.__module__ if isinstance(each, type) else each.__name__
                if is_users_module(module, self._packages) and self._is_new(each):
                    for key, member in [*vars(each).items()]:
                        if isinstance(each, type) or not isinstance(member, ModuleType):
                            self._meet(member, key, each)
        else:
            if owner is not None and not (name.startswith("__") or inspect.isroutine(value)):
                self._owners.setdefault(name, owner)
            if is_users_class(type(value), self._packages) and self._is_new(value):
                self._meet(type(value))
                for key, member in attributes(value).items():
                    if owner is None:  # it hides a class's variable of that name
                        self._own.add(key)
                    self._meet(member, key, None if owner is None else value)

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen.add(id(value))
        return is_new

    def _read(self, function: FunctionType) -> None:
        code = function.__code__
        self._names |= (names := _names_in(code))
        for name in sorted(names.intersection(function.__globals__)):
            self._meet(function.__globals__[name], name, function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._meet(_get(cell, name), name, cell)
        for name, use in _uses_in(code):
            self.uses[use].add(name)


class Watch:
    """Notes which variables change while an environment in this process plays."""

    def __init__(self, env: Env | None) -> None:
        self._variables = Variables(env) if env else None
        self._layers = users_layers(env) if env else []
        self._before, self._changed = self._digests(), set[str]()
        self._common = set(self._variables.common() if self._variables else ())

    def look(self) -> None:
        self._changed.update(differing(self._before, self._digests()))  # they may change back

    def meet(self, other: Env | None) -> None:
        """Take as common, too, each attribute whose value another copy also has."""
        for ours, theirs in zip(self._layers, users_layers(other) if other else (), strict=False):
            for name, value in attributes(ours).items():
                is_mutable = not isinstance(value, (*SCALARS, tuple, bytes, Enum, np.generic))
                if is_mutable and value is vars(theirs).get(name):
                    self._common.add(name)

    def shared(self, with_caches: bool = False) -> list[str]:
        """Return the common variables that play both changes and reads."""
        if not self._variables:
            return []
        uses = self._variables.uses
        changed = self._changed - uses["set"]  # an attribute that is set anew stops being common
        changed = changed | uses["fill"] if with_caches else changed - uses["fill"]
        names, values = (changed | uses["write"]) & uses["read"] & self._common, self._values()
        return sorted(e for e in names if not isinstance(values[e], Iterator))  # it deals out items

    def is_generator(self, name: str) -> bool:
        return type(self._values().get(name)) in GENERATORS

    def _values(self) -> dict[str, Any]:
        values = {k: each for layer in self._layers for k, each in attributes(layer).items()}
        return values | (self._variables.common() if self._variables else {})

    def _digests(self) -> dict[str, str]:
        values = self._values()
        return {
            name: digest(each) for name, each in values.items() if not isinstance(each, gym.Env)
        }


def _get(owner: Any, name: str) -> Any:
    with suppress(ValueError):  # an empty cell
        if isinstance(owner, CellType):
            return owner.cell_contents
        return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner)


@lru_cache(1024)
def _uses_in(code: CodeType) -> list[tuple[str, Use]]:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):  # without its source, any name may be read
        return [(name, "read") for name in _names_in(code)]
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    local, nodes = {*code.co_varnames, *code.co_cellvars}, [*ast.walk(tree)]
    named: list[tuple[str, Any]] = [(e.attr, e) for e in nodes if isinstance(e, ast.Attribute)]
    named += [(e.id, e) for e in nodes if isinstance(e, ast.Name) and e.id not in local]
    probed = {name for name, node in named if _is_looked_up(node, parents)}
    return [(name, use) for name, e in named for use in _uses(e, parents, name in probed)]


def _uses(node: Any, parents: dict[Any, Any], is_probed: bool) -> Iterator[Use]:
    top = node  # of a chain such as node.rows[i].count
    while isinstance(parents[top], ast.Attribute | ast.Subscript) and parents[top].value is top:
        top = parents[top]
    parent = parents[top]
    if not isinstance(top.ctx, ast.Load):
        if top is node and getattr(getattr(node, "value", None), "id", None) == "self":
            yield "set"
        else:
            yield "fill" if is_probed and isinstance(parent, ast.Assign) else "write"
    elif top is not node and isinstance(parent, ast.Call) and parent.func is top:
        if (method := getattr(top, "attr", "")) in MUTATORS:
            yield "write"
        elif method == "setdefault":
            yield "fill"
        if not isinstance(parents[parent], ast.Expr) or "self" in map(ast.unparse, parent.args):
            yield "read"
    else:
        yield "read"


def _is_looked_up(node: ast.AST, parents: dict[Any, Any]) -> bool:
    """Return whether the code asks here if a value is missing, as before filling a cache."""
    match parents[node]:
        case ast.Compare(ops=[ast.In() | ast.NotIn() | ast.Is()]) | ast.UnaryOp(op=ast.Not()):
            return not isinstance(parents[parents[node]], ast.BoolOp)  # or it is also set otherwise
        case ast.Attribute(attr="get") as method:
            return len(getattr(parents[method], "args", ())) == 1
    while node in parents and not isinstance(node, ast.Try):
        node = parents[node]
    return "KeyError" in (ast.unparse(e.type) for e in getattr(node, "handlers", ()) if e.type)
