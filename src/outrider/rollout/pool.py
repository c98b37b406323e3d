"""Observations live once, in the simulator's dtype, on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.nets.layers import Tensors
from outrider.spaces.fields import MASK, Field
from outrider.spaces.fingerprints import fingerprints
from outrider.system.devices import upload
from outrider.types import Array, Arrays, State


class Pool:
    """Distinct frames by number. An observation is a stack of `frame_stack` such numbers."""

    def __init__(
        self, fields: Sequence[Field], frame_stack: int, capacity: int, device: torch.device
    ) -> None:
        self.frame_stack, self.capacity, self.device = frame_stack, capacity, device
        self._numbers: dict[int, int] = {}  # by fingerprint
        self._unsent: list[tuple[str, int, Array]] = []  # frames, and where each batch belongs
        self._frames = {
            field.name: torch.empty(
                (
                    capacity,
                    field.shape[0] // (1 if field.kind == "mask" else frame_stack),
                    *field.shape[1:],
                ),
                dtype=getattr(torch, field.dtype.name),
                device=device,
            )
            for field in fields
        }
        # On the host, NumPy writes a few rows several times as fast as torch.
        self.arrays = {name: e.numpy() for name, e in self._frames.items() if e.is_cpu}

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, frames: Arrays) -> Array:
        """The number of each frame; those not yet in the pool are stored."""
        known, start = self._numbers, len(self._numbers)
        numbers = np.array([known.setdefault(key, len(known)) for key in fingerprints(frames)])
        if (end := len(known)) - start < len(numbers):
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

    def send(self, *arrays: Array) -> list[Tensor]:
        """These on the device, in one upload with the frames that were added since the last."""
        unsent, self._unsent = self._unsent, []
        sent = upload([*arrays, *(frames for _, _, frames in unsent)], self.device)
        for (name, start, _), frames in zip(unsent, sent[len(arrays) :], strict=True):
            self._frames[name][start : start + len(frames)] = frames
        return sent[: len(arrays)]

    def frames(self, numbers: Array) -> Tensors:
        """Single frames, one for each number."""
        return self._gather(*self.send(numbers))

    def observations(self, stacks: Array) -> Tensors:
        """Whole observations, one for each row of [n, frame_stack] numbers."""
        return self.stacked(*self.send(stacks))

    def stacked(self, stacks: Tensor) -> Tensors:
        """The same, for numbers that have been sent."""
        frames = self._gather(stacks.flatten())
        if self.frame_stack == 1:
            return frames
        whole = {name: each.view(len(stacks), -1, *each.shape[2:]) for name, each in frames.items()}
        if MASK in frames:  # only the newest holds
            whole[MASK] = frames[MASK][self.frame_stack - 1 :: self.frame_stack]
        return whole

    def pack(self, stacks: Array) -> State:
        """Some observations, on the host and free of this pool's numbering."""
        distinct, places = np.unique(stacks, return_inverse=True)
        frames = {name: each[distinct] for name, each in self.arrays.items()}
        frames = frames or {name: e.cpu().numpy() for name, e in self.frames(distinct).items()}
        return {"frames": frames, "stacks": places}

    def restart(self, packed: State) -> Array:
        """Empty the pool of all but the packed observations, and give their new stacks."""
        self._numbers.clear()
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
