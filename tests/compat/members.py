"""Describing an object by what a program can do with it, whatever its class or module is called."""

import inspect

import numpy as np
import torch


def signature(function):
    """[name, kind, default] for each parameter. The default is None where there is none."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def members(name, instance):
    """Signatures of its methods and kinds of its attributes, but for those of other libraries."""
    inherited = {each for base in foreign_bases(type(instance)) for each in dir(base)}
    own = {each for cls in type(instance).__mro__ if _is_ours(cls) for each in vars(cls)}
    found = {}
    for member in set(dir(instance)) - (inherited - own):
        if not member.startswith(("_", "model_")):  # pydantic copies model_* into each class
            value = getattr(instance, member)
            found[f"{name}.{member}"] = (
                signature(value) if inspect.isroutine(value) else kind(value)
            )
    for special in {"__len__", "__iter__", "__fspath__"} & set(dir(instance)):
        found[f"{name}.{special}"] = signature(getattr(instance, special))
    if isinstance(instance, tuple):  # a program may unpack it, so it cannot even grow
        found[name] = f"unpacks as {', '.join(instance._fields)}"
    return found


def kind(value):
    """Without sizes, which follow the settings."""
    if isinstance(value, torch.Tensor | np.ndarray):
        library = "tensor" if isinstance(value, torch.Tensor) else "array"
        return f"{value.ndim}-D {str(value.dtype).removeprefix('torch.')} {library}"
    plain = (bool, int, float, str, dict, list, tuple)
    return next((each.__name__ for each in plain if isinstance(value, each)), "present")


def foreign_bases(cls):
    return [base for base in cls.__mro__ if not _is_ours(base)]


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "outrider"
