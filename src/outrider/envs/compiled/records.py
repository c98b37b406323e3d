"""Records: read-only stand-ins for a user's objects, whose fields and methods numba can use."""

from functools import cache
from typing import Any, ClassVar

import numba
from numba import extending, types


class Record(tuple[Any, ...]):
    """Unlike a named tuple, it may have a field with a leading underscore."""

    _fields: ClassVar[tuple[str, ...]]
    _methods: ClassVar[dict[str, Any]]  # compiled functions, which take the record first


def make_record(name: str, fields: dict[str, Any], methods: dict[str, Any]) -> Record:
    kind: type[Record] = type(name, (Record,), {"_fields": (*fields,), "_methods": methods})
    return kind(fields.values())


class _RecordType(types.NamedTuple):  # type: ignore[misc]
    def __init__(self, record: Record) -> None:
        super().__init__([*map(numba.typeof, record)], type(record))
        self.name = type(record).__name__  # for messages


@cache
def _type_with(*methods: str) -> type[_RecordType]:
    """numba looks a method up by the class of the type, where it would hide a field of its name."""
    kind = type("RecordType", (_RecordType,), {})
    extending.register_model(kind)(extending.models.TupleModel)
    for name in methods:
        extending.overload_method(kind, name, strict=False)(_finder_of(name))
    return kind


def _finder_of(name: str) -> Any:
    def find(record: Any, *arguments: Any) -> Any:
        method = record.instance_class._methods[name]
        return lambda record, *arguments: method(record, *arguments)

    return find


def _refuse_to_set(*_: Any) -> None:
    raise numba.TypingError("an attribute is read-only")


extending.typeof_impl.register(Record, lambda record, _: _type_with(*record._methods)(record))
extending.lower_setattr_generic(_RecordType)(_refuse_to_set)
