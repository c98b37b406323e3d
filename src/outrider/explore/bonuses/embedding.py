"""Learned features of observations, which several bonuses compare."""

import numpy as np
import torch
from torch import Tensor, nn

from outrider.explore.bonuses.base import BuiltInBonus
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.nets.actor_critic import Statistics
from outrider.nets.encoder import Encoder, encoder_for
from outrider.nets.layers import Linear
from outrider.rollout.storage import Rollout
from outrider.settings.learning import NetworkSettings
from outrider.spaces.spaces import Spaces
from outrider.types import Array

FEATURES, HIDDEN = 32, 128


class Embedded(BuiltInBonus):
    """φ(s), which a subclass's loss trains."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        kind = encoder_for(self.fields)
        network = NetworkSettings(
            encoder=kind, hidden=(HIDDEN,), activation="relu", normalize_observations=True
        )
        self.statistics = Statistics(self.fields, network)
        layers = Encoder(self.fields, network, engine.variant), Linear(HIDDEN, FEATURES)
        self.embedding = nn.Sequential(*layers, nn.LayerNorm(FEATURES, elementwise_affine=False))

    def observe(self, rollout: Rollout) -> None:
        self.statistics.update(rollout.seen(self.slice_size))

    def features(
        self, rollout: Rollout, steps: Array, others: Array | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return φ(s) of `steps`, and φ(s') of them or of `others`. Repeats are encoded once."""
        sides = (
            (rollout.stacks[:-1], steps),
            (rollout.next_stacks, steps if others is None else others),
        )
        both = [stacks.reshape(rollout.size, -1)[chosen] for stacks, chosen in sides]
        stacks, places = np.unique(np.concatenate(both), axis=0, return_inverse=True)
        chunks = np.split(stacks, range(self.slice_size, len(stacks), self.slice_size))
        encoded = [
            self.embedding(self.statistics(rollout.pool.observations(chunk))) for chunk in chunks
        ]
        features = torch.cat(encoded).index_select(0, rollout.to_device(places.ravel()))
        before, after = features.chunk(2)
        return before, after
