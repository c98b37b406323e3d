"""The one rule that reads an observation: what loses nothing is accepted, and all else refused."""

import math
import reprlib
from typing import Any

import numpy as np

from outrider.errors import UsageError
from outrider.spaces.fields import Field
from outrider.spaces.trees import dig
from outrider.spaces.words import MAX_TOKENS, hash_tokens
from outrider.types import Array


class MisfitError(UsageError):
    """An observation cannot be read as its space without changing its meaning."""


def part_of(observation: Any, field: Field) -> Any:
    try:
        return dig(observation, field.path)
    except (LookupError, TypeError):
        given = list(observation) if isinstance(observation, dict) else observation
        raise MisfitError(
            f"the observation does not fit its space: it lacks {field.name!r}, and has"
            f" {reprlib.repr(given)}. Give every part of the space."
        ) from None


def as_array(field: Field, values: Any) -> Array:
    """Return an array from a scalar, an array, a tensor, a text, or lists of those."""
    if field.kind == "text":
        return np.asarray(values, object)
    try:
        try:
            array = np.asarray(values)
        except (TypeError, RuntimeError):  # a tensor with a gradient, or one that NumPy cannot hold
            array = np.asarray(_listed(values))
        if array.dtype.kind in "biuf":
            return array
        if array.dtype == object:  # such as a row of a table with mixed columns
            return np.reshape([item + 0.0 for item in array.flat], array.shape).astype(float)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise misfit(field, f"it is {reprlib.repr(values)}", "numbers", "Give an array of numbers.")


def fits(field: Field, shape: tuple[int, ...]) -> bool:
    """Return whether a shape is the declared one, apart from axes of size 1."""
    return [n for n in shape if n != 1] == [n for n in field.declared if n != 1]


def read(field: Field, array: Array) -> Array:
    """Copy a batch of one leaf into the stored form.

    Floats may still be NaN, and categories beyond their space: see `Field.is_invalid`.
    """
    count = len(array)
    if (shape := array.shape[1:]) != field.declared:
        is_fitting = fits(field, shape)
        if not is_fitting and not (field.casts and math.prod(shape) == math.prod(field.declared)):
            raise wrong_shape(field, shape)
        if is_fitting or len(shape) != len(field.declared):
            array = array.reshape(count, *field.declared)
    if field.kind == "text":
        return _read_texts(field, array.tolist())
    if field.channels_last:
        array = array.swapaxes(-1, -2).swapaxes(-2, -3)
    if field.starts:
        array = array.reshape(count, -1) - field.starts
    if field.offset is not None:  # float64 would round a large integer too
        wide = np.int64 if array.dtype.kind in "iu" else float
        array = array.reshape(count, *field.shape).astype(wide) - field.offset.astype(wide)
    if array.dtype == field.dtype or field.dtype.kind == "f":
        stored = array.astype(field.dtype, order="C")
    else:
        stored = _whole_numbers(field, array)
    return stored.reshape(count, *field.shape)


def misfit(field: Field, given: str, declared: str, remedy: str) -> MisfitError:
    return MisfitError(
        f"{field.title} does not fit its space: {given}, and the space has {declared}. {remedy}"
    )


def wrong_shape(field: Field, shape: tuple[int, ...], remedy: str = "") -> MisfitError:
    remedy = remedy or "Transpose or reshape it, or correct the space."
    return misfit(field, f"it has shape {shape}", f"shape {field.declared}", remedy)


def _listed(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return [_listed(item) for item in values]
    return values.tolist() if hasattr(values, "tolist") else values


def _read_texts(field: Field, texts: list[Any]) -> Array:
    for text in texts:
        if not isinstance(text, str | bytes):
            raise misfit(field, f"it is {reprlib.repr(text)}", "text", "Give a str.")
    rule = field.split, field.shape[0], field.ignores_case
    hashes = bytearray().join(hash_tokens(text, *rule) for text in texts)
    if len(hashes) > len(texts) * field.shape[0] * field.dtype.itemsize:
        remedy = f"Raise its max_length, or keep it within {MAX_TOKENS:,} words and symbols."
        given = f"it has {max(map(len, texts)):,} characters"
        raise misfit(field, given, f"room for {field.shape[0]:,} words and symbols", remedy)
    return np.frombuffer(hashes, field.dtype).reshape(-1, *field.shape)


def _whole_numbers(field: Field, array: Array) -> Array:
    if array.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            stored = array.astype(field.dtype, order="C")
    else:
        stored = array.astype(field.dtype, order="C")
    is_same = stored.item() == array.item() if array.size == 1 else (stored == array).all()
    if is_same or field.casts:
        return stored
    place = np.argmax(stored != array)
    value = (array + (field.starts or 0)).flat[place]
    if field.kind == "category":
        raise misfit(field, f"it holds {value}", field.options, "Give one of those, or use a Box.")
    remedy = "Round and clip it, or declare a Box of float32."
    raise misfit(field, f"it holds {value}", "whole numbers from 0 to 255", remedy)
