"""The torch engine with its fast paths: CUDA graphs on a GPU, and no repeated work on a CPU."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from outrider.config.schema import Config
from outrider.fast import distinct, graphs
from outrider.learn.engine import TorchEngine
from outrider.learn.minibatches import Minibatches, MinibatchShares
from outrider.learn.phase import Epoch, Phase
from outrider.nets.actor_critic import ActorCritic, Trunk
from outrider.nets.layers import Tensors
from outrider.nets.words import Vocabulary, WordEncoder
from outrider.rollout.actors import NetworkActor
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.devices import kind_of
from outrider.system.references import is_reference

T = TypeVar("T")
SERVED_ALGORITHMS = ("ppo", "vpg")  # any other learns by plain autograd


class FastTorchEngine(TorchEngine):
    """Torch for what the kernels do not serve."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(resolved(config.speed.slice_size))
        self.spaces, self.variants = spaces, _variants(config)
        self.uses_graphs = _uses_graphs(config)

    def variant(self, plain: type[T]) -> type[T]:
        return self.variants.get(plain, plain)

    def actor(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> NetworkActor:
        if self.uses_graphs:
            return graphs.GraphedActor(network, rng, greedy)
        return super().actor(network, rng, greedy)

    def epoch(self, phase: Phase[Any]) -> Epoch:
        # A bonus's batches are step numbers on the host, which a graph would not read again.
        if self.uses_graphs and not isinstance(phase.minibatches, MinibatchShares):
            return graphs.GraphedEpoch(phase)
        return super().epoch(phase)


class Bfloat16Trunk(Trunk):
    def encode(self, observations: Tensors) -> Tensor:
        with torch.autocast(next(iter(observations.values())).device.type, torch.bfloat16):
            return super().encode(observations).float()


def _uses_graphs(config: Config) -> bool:
    # A graph would freeze whatever a user's Python decides anew at each call.
    is_built_in = config.algo in SERVED_ALGORITHMS and not is_reference(config.network.encoder)
    is_wanted = config.speed.cuda_graphs and kind_of(config.run.device) == "cuda"
    return is_wanted and is_built_in and not config.update.runs_users_code()


def _variants(config: Config) -> dict[type, type]:
    """Return the subclass that stands in for each plain class."""
    if config.run.device != "cpu":
        return {Trunk: Bfloat16Trunk} if config.speed.bfloat16 else {}
    variants: dict[type, type] = {Vocabulary: distinct.TrimmingVocabulary}
    if config.network.encoder in ("nature", "impala", "grid") and not config.update.augments():
        variants[WordEncoder] = distinct.DistinctWordEncoder
        variants[Minibatches] = distinct.DistinctMinibatches
    return variants
