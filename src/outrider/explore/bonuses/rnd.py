"""Random network distillation (Burda et al. 2018)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from outrider.explore.bonuses.base import BuiltInBonus
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.nets.actor_critic import fit
from outrider.nets.convolutions import NATURE, ConvStack, is_picture
from outrider.nets.layers import Flat, Linear, Tensors, dense, join
from outrider.nets.normalizer import Normalizer
from outrider.rollout.storage import Rollout
from outrider.spaces.fields import Field
from outrider.spaces.spaces import Spaces
from outrider.types import Array, Metrics

CLIP = 5.0


class RND(BuiltInBonus):
    """The bonus is a predictor's squared error against a frozen random network, on s'.

    Both see the newest frame alone, whitened per pixel and clipped to ±5. Statistics move only in
    `observe`, so the predictor trains on exactly the inputs that were scored.
    """

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        names = {field.name for field in self.fields}
        self.frames = frames = [frame for frame in spaces.frames if frame.name in names]
        self.whiteners = nn.ModuleList(_Whitener(frame) for frame in frames)
        self.target = _Network(frames, is_predictor=False).requires_grad_(False)
        self.predictor = _Network(frames, is_predictor=True)
        self._targets = torch.empty(0)  # the target's features of each frame in the pool

    def observe(self, rollout: Rollout) -> None:
        names = [field.name for field in self.fields]
        whiteners = dict(zip(names, self._whiteners(), strict=True))
        seen = (
            ({name: whiteners[name].numbers(frames[name]) for name in names}, counts)
            for frames, counts in rollout.seen(self.slice_size, newest_only=True)
        )
        fit({name: whiteners[name].normalizer for name in names}, seen)

    def score(self, rollout: Rollout) -> Tensor:
        return torch.from_numpy(self.errors(rollout)[rollout.next_stacks[..., -1]])

    def errors(self, rollout: Rollout) -> Array:
        """Return the mean squared error on each frame of the pool."""
        pool, errors = rollout.pool, []
        if len(self._targets) < len(pool):
            self._targets = torch.empty(pool.capacity, self.target.width, device=pool.device)
        for start in range(0, len(pool), self.slice_size):
            stop = min(start + self.slice_size, len(pool))
            inputs = self._whiten(pool.frames(np.arange(start, stop)))
            self._targets[start:stop] = targets = self.target(inputs)
            errors.append((self.predictor(inputs) - targets).square().mean(1))
        return torch.cat(errors).cpu().numpy()

    def error_norms(self, rollout: Rollout) -> Array:
        """Return the length of the error vector on each frame of the pool."""
        norms: Array = np.sqrt(self.errors(rollout) * self.target.width)
        return norms

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        frames, counts = np.unique(rollout.next_stacks[..., -1].ravel()[steps], return_counts=True)
        predictions: Tensor = self.predictor(self._whiten(rollout.pool.frames(frames)))
        errors = (predictions - self._targets[rollout.to_device(frames)]).square().mean(1)
        return errors @ rollout.to_device((counts / len(steps)).astype(np.float32))

    def metrics(self) -> Metrics:
        moments = [whitener.normalizer.moments for whitener in self._whiteners()]
        return {
            "observation_mean": float(np.mean([running.mean.mean() for running in moments])),
            "observation_std": float(np.mean([running.std.mean() for running in moments])),
        }

    def _whiteners(self) -> list["_Whitener"]:
        return [layer for layer in self.whiteners if isinstance(layer, _Whitener)]

    def _whiten(self, frames: Tensors) -> list[Tensor]:
        pairs = zip(self.fields, self.whiteners, strict=True)
        return [whitener(frames[field.name]) for field, whitener in pairs]


class _Whitener(nn.Module):
    """Pictures keep their shape; all else is flattened, with categories and cells one-hot."""

    def __init__(self, frame: Field) -> None:
        super().__init__()
        flat = Flat(frame)
        self.numbers = nn.Identity() if is_picture(frame) else flat
        self.normalizer = Normalizer(frame.shape if is_picture(frame) else (flat.width,), CLIP)

    def forward(self, values: Tensor) -> Tensor:
        return self.normalizer.forward(self.numbers(values))


class _Network(nn.Module):
    """With a picture, the paper's networks. Without, 64 units and then 32."""

    def __init__(self, frames: Sequence[Field], is_predictor: bool) -> None:
        super().__init__()
        self.parts, inputs = nn.ModuleList(), 0
        for frame in frames:
            if is_picture(frame):
                convs = ConvStack(nn.Identity(), frame.shape[0], NATURE, leak=0.01)
                self.parts.append(nn.Sequential(convs, nn.Flatten()))
                inputs += convs(torch.zeros(1, *frame.shape)).numel()
            else:
                self.parts.append(nn.Identity())
                inputs += Flat(frame).width
        if any(map(is_picture, frames)):
            widths, self.width = [inputs, 512, 512] if is_predictor else [inputs], 512
        else:
            widths, self.width = [inputs, 64], 32
        self.head = dense(widths, nn.ReLU).append(Linear(widths[-1], self.width))
        if not any(map(is_picture, frames)):
            # Without biases the output is linear along each ray, so a far state would be no news.
            nn.init.normal_(self.head.get_parameter("0.bias"))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        parts = [part(x) for part, x in zip(self.parts, inputs, strict=True)]
        features: Tensor = self.head(join(parts))
        return features
