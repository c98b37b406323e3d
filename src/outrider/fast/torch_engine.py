"""The torch engine with its fast paths: traces, and layers that skip repeated work."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from outrider.config.schema import Config
from outrider.fast import distinct, tracing
from outrider.learn.engine import TorchEngine
from outrider.learn.minibatches import Minibatches
from outrider.learn.phase import Epoch, Phase
from outrider.nets.actor_critic import ActorCritic, Trunk
from outrider.nets.convolutions import ConvStack
from outrider.nets.layers import Tensors
from outrider.nets.words import Vocabulary, WordEncoder
from outrider.rollout.actors import NetworkActor
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces

T = TypeVar("T")


class FastTorchEngine(TorchEngine):
    """Torch for what the kernels do not serve. `say` is told if a trace fails."""

    def __init__(self, config: Config, spaces: Spaces, say: Callable[[str], None]) -> None:
        super().__init__(resolved(config.speed.slice_size))
        self.spaces, self.variants = spaces, _variants(config)
        self.tracer: tracing.Tracer | None = None
        if config.speed.compile and config.run.device != "cpu":
            compiler = partial(tracing.compile_for_gpu, config.speed.cuda_graphs)
            self.tracer = tracing.Tracer(compiler, cache(say))
        elif config.speed.trace:
            self.tracer = tracing.Tracer(tracing.interpret, cache(say))

    def variant(self, plain: type[T]) -> type[T]:
        return self.variants.get(plain, plain)

    def actor(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> NetworkActor:
        if self.tracer:
            return tracing.TracedActor(network, rng, greedy, self.tracer)
        return super().actor(network, rng, greedy)

    def epoch(self, phase: Phase[Any], reads: Sequence[Tensor] = ()) -> Epoch:
        if self.tracer and isinstance(phase.minibatches, Minibatches):  # others vary in shape
            return tracing.TracedEpoch(phase, reads, self.tracer)
        return super().epoch(phase)


class Bfloat16Trunk(Trunk):
    def encode(self, observations: Tensors) -> Tensor:
        with torch.autocast(next(iter(observations.values())).device.type, torch.bfloat16):
            return super().encode(observations).float()


def _variants(config: Config) -> dict[type, type]:
    """Return the subclass that stands in for each plain class."""
    if config.run.device != "cpu":
        return {Trunk: Bfloat16Trunk} if config.speed.bfloat16 else {}
    if config.speed.trace:  # the shapes in those below depend on the data
        return {}
    variants: dict[type, type] = {Vocabulary: distinct.TrimmingVocabulary}
    if config.network.encoder in ("nature", "impala", "grid"):
        from outrider.fast.patches import SharedPatchStack  # numba is slow to import

        variants[ConvStack] = SharedPatchStack
        if not config.update.augments():
            variants[WordEncoder] = distinct.DistinctWordEncoder
            variants[Minibatches] = distinct.DistinctMinibatches
    return variants
