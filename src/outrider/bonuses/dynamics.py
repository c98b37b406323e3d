"""Features that keep what the agent's actions change, and drop what they cannot."""

import numpy as np
import torch
from torch import Tensor, nn

from outrider.bonuses.base import BuiltInBonus
from outrider.bonuses.settings import BonusSettings
from outrider.nets.actor_critic import Statistics
from outrider.nets.encoder import Encoder, encoder_for
from outrider.nets.heads import PolicyHead
from outrider.nets.layers import Linear, dense, join
from outrider.rollout.storage import Rollout
from outrider.settings.learning import NetworkSettings, PolicySettings
from outrider.spaces.spaces import Spaces
from outrider.types import Array

FEATURES, HIDDEN = 32, 128


class InverseDynamics(BuiltInBonus):
    """φ(s), trained so that a can be told from φ(s) and φ(s') (Pathak et al. 2017)."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, chunk: int) -> None:
        super().__init__(spaces, settings, chunk)
        kind = encoder_for(self.fields)
        network = NetworkSettings(
            encoder=kind, hidden=(HIDDEN,), activation="relu", normalize_observations=True
        )
        self.statistics = Statistics(self.fields, network)
        layers = Encoder(self.fields, network), Linear(HIDDEN, FEATURES)
        self.embedding = nn.Sequential(*layers, nn.LayerNorm(FEATURES, elementwise_affine=False))
        self.inverse = dense([2 * FEATURES, HIDDEN], nn.ReLU)
        self.guess = PolicyHead(HIDDEN, spaces.actions, PolicySettings())

    def observe(self, rollout: Rollout) -> None:
        self.statistics.update(rollout.seen(self.chunk))

    def features(self, rollout: Rollout, steps: Array) -> tuple[Tensor, Tensor]:
        """φ(s) and φ(s') of these steps. Each distinct observation is encoded once."""
        sides = rollout.stacks[:-1], rollout.next_stacks
        both = [each.reshape(rollout.size, -1)[steps] for each in sides]
        stacks, places = np.unique(np.concatenate(both), axis=0, return_inverse=True)
        chunks = np.split(stacks, range(self.chunk, len(stacks), self.chunk))
        encoded = [self.embedding(self.statistics(rollout.pool.observations(e))) for e in chunks]
        features = torch.cat(encoded).index_select(0, rollout.to_device(places.ravel()))
        before, after = features.chunk(2)
        return before, after

    def inverse_loss(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        """-E[log p(a | φ(s), φ(s'))]."""
        guess = self.guess.forward(self.inverse(join([before, after])), None)
        return -guess.log_prob(actions).mean()
