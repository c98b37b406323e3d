"""The class, module and closure variables that an environment's code uses while it plays.

All environments in a process share those. A write may come at any late step, which no short trial
would reach, so this reads the source of `reset`, `step` and the user's functions that they call.
"""

import ast
import inspect
import textwrap
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym

from outrider.envs.families.base import Env
from outrider.envs.introspection.objects import (
    GENERATORS,
    attributes,
    is_users_class,
    is_users_module,
    packages_of,
    users_layers,
)

ENTRY_POINTS = (
    "reset",
    "step",
    "observation",
    "reward",
    "action",
    "action_masks",
    "__call__",
    "observe",
)
MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "put", "fill", "clear"}
MUTATORS |= {"pop", "popleft", "popitem", "remove", "discard", "sort", "reverse", "rotate"}


class Variables:
    """The names that an environment's code uses, and the shared variables among them.

    Attributes:
        uses: The names that the code may "read", "write", "assign" as `self.NAME`, or "divide" by.
    """

    def __init__(self, env: Env) -> None:
        self.uses: dict[str, set[str]] = defaultdict(set)
        self._packages, self._seen = packages_of(env), set[int]()
        self._owners: dict[str, Any] = {}  # each shared variable's class, namespace or cell
        self._functions: dict[str, list[FunctionType]] = defaultdict(list)
        self._names, self._instance_names = set(ENTRY_POINTS), set[str]()
        for layer in users_layers(env):
            self._visit(layer)
        done: set[FunctionType] = set()
        while todo := {f for name in self._names for f in self._functions[name]} - done:
            for function in sorted(todo, key=lambda function: function.__qualname__):
                self._read(function)
            done |= todo

    def shared(self) -> dict[str, Any]:
        """Return the values of the shared variables that the code reads."""
        names = self.uses["read"].intersection(self._owners) - self._instance_names
        return {name: _get(self._owners[name], name) for name in sorted(names)}

    def changing(self) -> dict[str, Any]:
        """Return the values of the shared variables that the code both reads and writes."""
        items, written = self.shared().items(), self.uses["write"]
        return {
            name: value for name, value in items if name in written or type(value) in GENERATORS
        }

    def assign(self, name: str, value: Any) -> None:
        if isinstance(owner := self._owners[name], CellType):
            owner.cell_contents = value
        elif isinstance(owner, dict):
            owner[name] = value
        else:
            setattr(owner, name, value)

    def _visit(self, value: Any, name: str = "", owner: Any = None) -> None:
        """Note a variable, and the user's functions that can be reached through its value."""
        value = getattr(value, "__func__", value) if inspect.isroutine(value) else value
        if isinstance(value, property):
            for accessor in (value.fget, value.fset):
                self._visit(accessor, name)
        elif isinstance(value, FunctionType):
            if is_users_module(value.__module__ or "", self._packages):
                self._functions[name].append(value)
        elif isinstance(value, gym.Wrapper) and not is_users_class(type(value), self._packages):
            self._visit(value.env)
        elif isinstance(value, type | ModuleType):
            for scope in value.__mro__ if isinstance(value, type) else [value]:
                module = scope.__module__ if isinstance(scope, type) else scope.__name__
                if is_users_module(module, self._packages) and id(scope) not in self._seen:
                    self._seen.add(id(scope))
                    for key, member in [*vars(scope).items()]:
                        if not isinstance(member, ModuleType):
                            self._visit(member, key, scope)
        else:
            if owner is not None and not (name.startswith("__") or inspect.isroutine(value)):
                self._owners.setdefault(name, owner)
            if is_users_class(type(value), self._packages) and id(value) not in self._seen:
                self._seen.add(id(value))
                self._visit(type(value))
                for key, member in attributes(value).items():
                    if owner is None:  # it hides a class variable of that name
                        self._instance_names.add(key)
                    self._visit(member, key, None if owner is None else value)

    def _read(self, function: FunctionType) -> None:
        code = function.__code__
        for name, use in _uses_in(code):
            self._names.add(name)
            self.uses[use].add(name)
            if name in function.__globals__:
                self._visit(function.__globals__[name], name, function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit(_get(cell, name), name, cell)


def _get(owner: Any, name: str) -> Any:
    with suppress(ValueError):  # an empty cell
        if isinstance(owner, CellType):
            return owner.cell_contents
        return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


@lru_cache(1024)
def _uses_in(code: CodeType) -> list[tuple[str, str]]:
    """Return each name that a function mentions, with how it uses it."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):  # without its source, any name may be read
        inner = [use for c in code.co_consts if isinstance(c, CodeType) for use in _uses_in(c)]
        return [(name, "read") for name in (*code.co_names, *code.co_freevars)] + inner
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    local = {*code.co_varnames, *code.co_cellvars}
    named: list[tuple[str, Any]] = [(n.attr, n) for n in parents if isinstance(n, ast.Attribute)]
    named += [(n.id, n) for n in parents if isinstance(n, ast.Name) and n.id not in local]
    # Filling a cache after `if NAME is None` or `if key not in NAME` is no write.
    tests = [(name, parents[node]) for name, node in named if _is_lookup(parents[node])]
    caches = {name for name, test in tests if not isinstance(parents[test], ast.BoolOp)}
    divisors = {inner for node in parents if _is_divisor(node, parents) for inner in ast.walk(node)}
    uses = [(name, use) for name, node in named for use in _uses(node, parents, name in caches)]
    return uses + [(name, "divide") for name, node in named if node in divisors]


def _is_divisor(node: ast.AST, parents: dict[Any, Any]) -> bool:
    """Return whether this is a denominator, or a square root, which often becomes one."""
    if isinstance(parent := parents[node], ast.BinOp | ast.AugAssign):
        last = parent.right if isinstance(parent, ast.BinOp) else parent.value
        if isinstance(parent.op, ast.Div) and node is last:
            return True
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith("sqrt")


def _is_lookup(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn | ast.Is)


def _uses(node: Any, parents: dict[Any, Any], is_cache: bool) -> list[str]:
    top = node  # of a chain such as node.rows[i].count
    while isinstance(parents[top], ast.Attribute | ast.Subscript) and parents[top].value is top:
        top = parents[top]
    parent = parents[top]
    if not isinstance(top.ctx, ast.Load):
        if top is node and ast.unparse(node).rpartition(".")[0] == "self":
            return ["assign"]
        return ["read" if is_cache and isinstance(parent, ast.Assign) else "write"]
    if top is node or not isinstance(parent, ast.Call) or parent.func is not top:
        return ["read"]
    # A method whose result is dropped, such as a logger's, tells the environment nothing.
    is_read = not isinstance(parents[parent], ast.Expr) or "self" in map(ast.unparse, parent.args)
    use = "write" if getattr(top, "attr", "") in MUTATORS else "call"
    return [use, "read"] if is_read else [use]
