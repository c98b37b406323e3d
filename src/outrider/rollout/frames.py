"""The frame buffer stores each observation once, in its own dtype, on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.nets.layers import Tensors
from outrider.spaces.fields import MASK, Field
from outrider.spaces.fingerprints import fingerprints
from outrider.system.devices import upload
from outrider.types import Array, Arrays, State


class FrameBuffer:
    """Distinct frames by number. An observation is a stack of `frame_stack` such numbers."""

    def __init__(
        self, fields: Sequence[Field], frame_stack: int, capacity: int, device: torch.device
    ) -> None:
        self.frame_stack, self.capacity, self.device = frame_stack, capacity, device
        self.length = 0
        self._numbers: dict[int, int] = {}  # by fingerprint
        self._unsent: list[tuple[str, int, Array]] = []  # field, first number and frames
        self._frames: Tensors = {}
        for field in fields:
            channels = field.shape[0] // (1 if field.kind == "mask" else frame_stack)
            shape, dtype = (capacity, channels, *field.shape[1:]), getattr(torch, field.dtype.name)
            self._frames[field.name] = torch.empty(shape, dtype=dtype, device=device)
        # On the host, NumPy writes a few rows several times as fast as torch.
        self.arrays = {name: rows.numpy() for name, rows in self._frames.items() if rows.is_cpu}

    def __len__(self) -> int:
        return self.length

    def add(self, frames: Arrays) -> Array:
        """Store the frames that are new, and return the number of every frame."""
        known, start = self._numbers, self.length
        assert start == len(known)
        numbers = np.array([known.setdefault(key, len(known)) for key in fingerprints(frames)])
        self.length = end = len(known)
        if end - start < len(numbers):
            # New numbers are given in order, so each first appears where the maximum rises.
            highest = np.maximum.accumulate(np.concatenate([[start - 1], numbers]))
            frames = {name: array[highest[1:] > highest[:-1]] for name, array in frames.items()}
        if end > self.capacity:
            self._grow(end * 5 // 4, start)
        for name, array in frames.items():
            if self.arrays:
                self.arrays[name][start:end] = array
            else:
                self._unsent.append((name, start, array))
        return numbers

    def reserve(self, count: int) -> tuple[Array, Arrays]:
        """Return the numbers and the memory of more frames, to write whether or not they repeat.

        The memory holds until the next call, and `add` cannot follow.
        """
        start, self.length = self.length, self.length + count
        if self.length > self.capacity:
            self._grow(self.length * 5 // 4, start)
        rows = {name: array[start : self.length] for name, array in self.arrays.items()}
        return np.arange(start, self.length), rows

    def send(self, *arrays: Array) -> list[Tensor]:
        """Return the arrays on the device, in one upload with any frames that are not there yet."""
        unsent, self._unsent = self._unsent, []
        sent = upload([*arrays, *(frames for _, _, frames in unsent)], self.device)
        for (name, start, _), frames in zip(unsent, sent[len(arrays) :], strict=True):
            self._frames[name][start : start + len(frames)] = frames
        return sent[: len(arrays)]

    def frames(self, numbers: Array) -> Tensors:
        """Return single frames, one for each number."""
        return self._gather(*self.send(numbers))

    def observations(self, stacks: Array) -> Tensors:
        """Return whole observations, one for each row of [n, frame_stack] numbers."""
        return self.stacked(*self.send(stacks))

    def stacked(self, stacks: Tensor) -> Tensors:
        """Return whole observations, for numbers that are already on the device."""
        frames = self._gather(stacks.flatten())
        if self.frame_stack == 1:
            return frames
        whole = {name: rows.view(len(stacks), -1, *rows.shape[2:]) for name, rows in frames.items()}
        if MASK in frames:  # only the newest frame's mask holds
            whole[MASK] = frames[MASK][self.frame_stack - 1 :: self.frame_stack]
        return whole

    def pack_first(self, frames: Arrays) -> State:
        """Return the first observations of episodes as `pack` would. Each stacks a single frame."""
        count = len(next(iter(frames.values())))
        return {"frames": frames, "stacks": np.arange(count)[:, None].repeat(self.frame_stack, 1)}

    def pack(self, stacks: Array) -> State:
        """Return a copy of some observations that outlives this buffer's numbering."""
        distinct, places = np.unique(stacks, return_inverse=True)
        frames = {name: rows[distinct] for name, rows in self.arrays.items()}
        if not frames:
            frames = {name: rows.cpu().numpy() for name, rows in self.frames(distinct).items()}
        return {"frames": frames, "stacks": places}

    def restart(self, packed: State) -> Array:
        """Empty the buffer of all but the packed observations, and return their new stacks."""
        self.length, self._numbers = 0, {}
        return self.unpack(packed)

    def unpack(self, packed: State) -> Array:
        """Add the packed observations, and return their stacks."""
        stacks: Array = self.add({name: packed["frames"][name] for name in self._frames})
        return np.asarray(stacks[packed["stacks"]])

    def _gather(self, numbers: Tensor) -> Tensors:
        return {name: stored.index_select(0, numbers) for name, stored in self._frames.items()}

    def _grow(self, capacity: int, kept: int) -> None:
        self.capacity = capacity
        for name, stored in self._frames.items():
            self._frames[name] = stored.new_empty(capacity, *stored.shape[1:])
            self._frames[name][:kept] = stored[:kept]
        self.arrays = {name: self._frames[name].numpy() for name in self.arrays}


class DenseFrameBuffer(FrameBuffer):
    """Stores every frame in the order that it came, since finding equal ones needs the host."""

    def rows(self, start: int, stop: int) -> Tensors:
        """Return views of these frames, to read or to write."""
        return {name: stored[start:stop] for name, stored in self._frames.items()}

    def put(self, start: int, frames: Tensors) -> Array:
        """Replace everything from number `start` on with these frames, and return their numbers."""
        self.length = start + len(next(iter(frames.values())))
        if self.length > self.capacity:
            self._grow(self.length * 5 // 4, start)
        for name, rows in self.rows(start, self.length).items():
            rows.copy_(frames[name])
        return np.arange(start, self.length)

    def pack_first(self, frames: Arrays) -> State:
        repeated = [np.concatenate([array] * self.frame_stack) for array in frames.values()]
        return dict(zip(frames, self.send(*repeated), strict=True))

    def pack(self, stacks: Array) -> State:
        return self.frames(stacks.T.ravel())

    def restart(self, packed: State) -> Array:
        return self.put(0, packed).reshape(self.frame_stack, -1).T
